# Every target fetches the tools that it lacks into ~/.cache/simmer, and needs no root.

CARGO ?= cargo
TOOLS = $(CARGO) run --quiet --locked --package simmer-tools --
SERVERS = etcd nats-server kube-apiserver kube-controller-manager kube-scheduler kubectl
# etcd-client's build script runs protoc.
WITH_PROTOC = PROTOC="$$($(TOOLS) protoc)" && export PROTOC &&
SIMMER = $(WITH_PROTOC) $(CARGO) run --release --locked --package simmer --

.PHONY: demo test lint bench install crds
.NOTPARALLEL:

demo:
	@$(SIMMER) demo

# Each end-to-end test runs a control plane of its own, which takes about a core.
test: lint
	$(TOOLS) $(SERVERS)
	$(WITH_PROTOC) $(CARGO) test --locked --workspace --no-fail-fast

lint:
	$(CARGO) fmt --all --check
	BUF="$$($(TOOLS) buf)" && "$$BUF" lint proto && "$$BUF" format --diff --exit-code proto
	$(WITH_PROTOC) $(CARGO) clippy --locked --workspace --all-targets -- --deny warnings

bench:
	@$(SIMMER) bench

install:
	$(WITH_PROTOC) $(CARGO) install --locked --path services/cli

crds:
	WRITE_CRDS=1 $(CARGO) test --locked --package simmer-resources the_shipped_crd
