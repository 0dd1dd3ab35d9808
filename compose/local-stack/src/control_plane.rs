//! The files and command lines of the real servers.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

/// Wide open, so that the scheduler and the controllers keep up with a benchmark.
const CONTROLLER_FLAGS: [&str; 4] =
    ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=2000", "--kube-api-burst=2000"];

pub fn etcd(data: &Path, client: &str, peer: &str) -> Vec<String> {
    vec![
        format!("--data-dir={}", data.display()),
        format!("--listen-client-urls=http://{client}"),
        format!("--advertise-client-urls=http://{client}"),
        format!("--listen-peer-urls=http://{peer}"),
        format!("--initial-advertise-peer-urls=http://{peer}"),
        format!("--initial-cluster=default=http://{peer}"),
        // Without compaction the store fills up and turns read-only.
        "--auto-compaction-retention=10m".to_owned(),
        "--logger=zap".to_owned(),
    ]
}

pub fn nats(address: &str) -> Vec<String> {
    let (host, port) = address.split_once(':').unwrap_or_default();
    ["--addr", host, "--port", port].map(str::to_owned).into()
}

/// The API server's keys, and an administrator's kubeconfig.
pub struct Credentials {
    folder: PathBuf,
    pub kubeconfig: PathBuf,
}

impl Credentials {
    pub fn create(folder: &Path, address: &str) -> anyhow::Result<Self> {
        let serving =
            rcgen::generate_simple_self_signed(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        let accounts = rcgen::KeyPair::generate()?;
        let mut secret = [0; 16];
        std::io::Read::read_exact(&mut fs::File::open("/dev/urandom")?, &mut secret)?;
        let token = format!("{:032x}", u128::from_le_bytes(secret));
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "simmer", "cluster": {
                "server": format!("https://{address}"),
                "certificate-authority": folder.join("serving.crt"),
            }}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "simmer", "context": {"cluster": "simmer", "user": "admin"}}],
            "current-context": "simmer",
        });
        for (name, content) in [
            ("serving.crt", serving.cert.pem()),
            ("serving.key", serving.signing_key.serialize_pem()),
            ("accounts.key", accounts.serialize_pem()),
            ("accounts.pub", accounts.public_key_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
            ("kubeconfig", format!("{kubeconfig:#}\n")),
        ] {
            fs::write(folder.join(name), content)?;
        }
        Ok(Self { folder: folder.to_owned(), kubeconfig: folder.join("kubeconfig") })
    }

    pub fn api_server(&self, address: &str, etcd: &str) -> Vec<String> {
        let (host, port) = address.split_once(':').unwrap_or_default();
        let file =
            |flag: &str, name: &str| format!("--{flag}={}", self.folder.join(name).display());
        vec![
            format!("--etcd-servers=http://{etcd}"),
            format!("--bind-address={host}"),
            format!("--secure-port={port}"),
            // A loopback address cannot be the `kubernetes` Service's endpoint.
            format!("--advertise-address={host}"),
            "--endpoint-reconciler-type=none".to_owned(),
            "--service-cluster-ip-range=10.96.0.0/16".to_owned(),
            "--authorization-mode=RBAC".to_owned(),
            // As on most clusters.
            "--allow-privileged=true".to_owned(),
            "--service-account-issuer=https://kubernetes.default.svc".to_owned(),
            file("service-account-signing-key-file", "accounts.key"),
            file("service-account-key-file", "accounts.pub"),
            file("tls-cert-file", "serving.crt"),
            file("tls-private-key-file", "serving.key"),
            file("token-auth-file", "tokens.csv"),
        ]
    }

    /// For the controller manager and the scheduler.
    pub fn controller(&self) -> Vec<String> {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig.display());
        CONTROLLER_FLAGS.map(str::to_owned).into_iter().chain([kubeconfig]).collect()
    }
}
