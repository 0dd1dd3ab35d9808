//! What every service does: start in any order, log, serve its admin port, and trace.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::Value;

use crate::rig::{PATIENCE, Rig, Signal, acquire, eventually};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

async fn traced_claim(rig: &Rig) {
    let mut headers = async_nats::HeaderMap::new();
    headers.insert("Traceparent", TRACEPARENT);
    let payload = acquire("traced", "p").encode_to_vec().into();
    rig.nats
        .request_with_headers("simmer.v1.api.default.claim.acquire", headers, payload)
        .await
        .unwrap();
}

#[tokio::test]
async fn services_wait_for_the_servers_that_they_need() {
    let mut rig = Rig::start().await;
    rig.fill("p", 2).await;
    let held = [rig.claim("before", "p").await];
    let servers = ["nats-server", "etcd", "kube-apiserver"];
    for name in Rig::SERVICES.iter().chain(&servers) {
        rig.stop(name, Signal::KILL).await;
    }
    for service in Rig::SERVICES.iter().rev() {
        rig.launch(service);
        let process = rig.processes(service).remove(0);
        eventually("the admin port", true, async || process.get("/livez").await.is_ok()).await;
        assert!(
            process.get("/readyz").await.unwrap_err().to_string().contains("nats: not connected")
        );
    }
    // One that is still waiting can be stopped cleanly too.
    rig.stop("pod-factory", Signal::TERM).await;
    assert!(rig.processes("pod-factory")[0].last_words(1).ends_with("stopped"));
    rig.launch("pod-factory");

    servers.iter().for_each(|server| rig.launch(server));
    rig.healthy().await;
    rig.assert_held(&held).await;
    rig.labelled(&rig.claim("after", "p").await).await;

    for server in ["nats-server", "etcd"] {
        rig.restart(server, Signal::KILL).await;
        rig.labelled(&rig.claim(server, "p").await).await;
    }
    rig.assert_held(&held).await;
}

#[tokio::test]
async fn services_log_json_count_pass_the_trace_on_and_drain() {
    let rig = Rig::with("--pod-start 50ms", &[("SIMMER_LOG_FORMAT", "json")]).await;
    rig.fill("p", 1).await;
    let mut patches = rig.subscribe("simmer.v1.internal.labels.patch").await;
    traced_claim(&rig).await;
    let patch = tokio::time::timeout(PATIENCE, patches.next()).await.unwrap().unwrap();
    assert_eq!(patch.headers.unwrap().get("traceparent").unwrap().as_str(), TRACEPARENT);
    rig.client.release("traced").await.unwrap();
    rig.client.release("traced").await.unwrap();

    let metrics = rig.processes("pod-factory")[0].get("/metrics").await.unwrap();
    for line in [
        "simmer_leader 1",
        r#"simmer_claims_bound_total{start="warm"} 1"#,
        r#"simmer_claims_ended_total{state="released"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in {metrics}");
    }
    for service in Rig::SERVICES {
        let process = rig.processes(service).remove(0);
        assert!(process.get("/metrics").await.unwrap().contains("\nsimmer_leader "));
        rig.stop(service, Signal::TERM).await;
        let log: Vec<Value> = process
            .last_words(usize::MAX)
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(log.last().unwrap()["message"], "stopped");
        let endings =
            log.iter().filter(|line| line["claim"] == "traced" && line["state"] == "released");
        assert_eq!(endings.count(), usize::from(service == "pod-factory"));
    }
    let mut etcd = etcd_client::Client::connect([&rig.stack.etcd], None).await.unwrap();
    assert_eq!(etcd.get("/simmer/pod-factory/leader", None).await.unwrap().count(), 0);
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        let scopes = request
            .into_inner()
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        self.0.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(tonic::Response::new(Default::default()))
    }
}

#[tokio::test]
async fn a_claims_spans_reach_an_otlp_collector_as_one_trace() {
    let collector = Collector::default();
    let incoming =
        tonic::transport::server::TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(
        tonic::transport::Server::builder()
            .serve_with_incoming(TraceServiceServer::new(collector.clone()), incoming),
    );
    let rig = Rig::with("--pod-start 50ms", &[("SIMMER_OTLP_ENDPOINT", &endpoint)]).await;
    rig.fill("p", 1).await;
    traced_claim(&rig).await;

    eventually(
        "the chain of spans",
        "claim.acquire pod.label labels.patch".to_owned(),
        async || {
            let spans = collector.0.lock().unwrap();
            let child_of = |parent: &[u8]| {
                spans.iter().find(|span| {
                    span.parent_span_id == parent && span.trace_id[..2] == [0x0a, 0xf7]
                })
            };
            let chain =
                std::iter::successors(child_of(&0xb7ad_6b71_6920_3331_u64.to_be_bytes()), |span| {
                    child_of(&span.span_id)
                });
            chain.map(|span| span.name.as_str()).collect::<Vec<_>>().join(" ")
        },
    )
    .await;
}
