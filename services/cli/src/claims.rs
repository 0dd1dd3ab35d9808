//! `simmer claim`, `renew`, `release` and `claims`.

use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use serde_json::json;
use simmer_client::v1::{
    self, AcquireClaimRequest, Claim, ClaimState, ErrorCode, ListClaimsRequest, RenewClaimRequest,
};
use simmer_model::metadata::Pairs;
use simmer_protocol::encoding::to_json;
use simmer_protocol::time;
use simmer_runtime::Signals;

use crate::exit::{self, Shown};
use crate::{Global, output};

#[derive(Debug, clap::Args)]
pub struct Acquire {
    pool: String,

    /// The claim's id; the same id again returns the same claim [default: a random one]
    #[arg(long)]
    id: Option<String>,

    /// A label for the pod
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    labels: Vec<(String, String)>,

    /// How long the claim lasts unless renewed; 0s is for ever [default: the pool's claimTtl, else 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ttl: Option<time::Duration>,

    /// How long to wait for a pod [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<time::Duration>,

    /// When to answer
    #[arg(long, value_name = "STAGE", default_value = "ready")]
    wait_for: WaitFor,

    /// What to do if no pod is warm
    #[arg(long, value_name = "ACTION", default_value = "create")]
    on_empty: OnEmpty,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum WaitFor {
    Ready = v1::WaitFor::Ready as isize,
    Labeled = v1::WaitFor::Labeled as isize,
    Created = v1::WaitFor::Created as isize,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum OnEmpty {
    Create = v1::OnEmpty::Create as isize,
    Fail = v1::OnEmpty::Fail as isize,
}

#[derive(Debug, clap::Args)]
pub struct Renew {
    #[arg(required = true)]
    ids: Vec<String>,

    /// A new TTL; 0s is for ever
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ttl: Option<time::Duration>,
}

#[derive(Debug, clap::Args)]
pub struct Release {
    #[arg(required = true)]
    ids: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct List {
    #[arg(conflicts_with_all = ["pool", "states", "pod", "labels", "all"])]
    id: Option<String>,

    /// Only claims in this pool
    #[arg(long)]
    pool: Option<String>,

    /// Only claims in these states, such as bound or lost [default: those that have not ended]
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', value_parser = state)]
    states: Vec<ClaimState>,

    /// Only the claim on this pod
    #[arg(long)]
    pod: Option<String>,

    /// Only claims with this label
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    labels: Vec<(String, String)>,

    /// Also claims that ended in the last 10 minutes
    #[arg(short, long, conflicts_with = "states")]
    all: bool,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("write it as KEY=VALUE")
}

fn distinct(labels: Vec<(String, String)>) -> Result<Pairs, v1::Error> {
    let all: Pairs = labels.iter().cloned().collect();
    match labels.iter().find(|(key, value)| all.get(key) != Some(value)) {
        Some((key, _)) => Err(v1::Error::invalid(
            "BAD_LABEL",
            "labels",
            format_args!("the label {key:?} is given two values"),
        )),
        None => Ok(all),
    }
}

fn duration(text: &str) -> anyhow::Result<time::Duration> {
    Ok(humantime::parse_duration(text)?.try_into()?)
}

fn state(word: &str) -> Result<ClaimState, String> {
    let known = || (1..).map_while(|number| ClaimState::try_from(number).ok());
    known().find(|state| state.word().eq_ignore_ascii_case(word)).ok_or_else(|| {
        format!("choose from {}", known().map(ClaimState::word).collect::<Vec<_>>().join(", "))
    })
}

impl Acquire {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let client = global.client().await?;
        let (given, id) = (self.id.is_some(), self.id.unwrap_or_else(simmer_client::new_claim_id));
        let request = AcquireClaimRequest {
            id: id.clone(),
            pool: self.pool,
            labels: distinct(self.labels)?,
            ttl: self.ttl,
            timeout: self.timeout,
            wait_for: self.wait_for as i32,
            on_empty: self.on_empty as i32,
        };
        let mut signals = Signals::listen()?;
        let claim = tokio::select! {
            claim = client.acquire(request) => claim,
            () = signals.next() => {
                // An id that was given may be held by someone else, or be tried again.
                anyhow::ensure!(!given, "interrupted: claim {id} stays until it is released or expires");
                let released = client.with_patience(Duration::from_secs(2)).release(&id).await;
                released.with_context(|| format!("interrupted, and cannot release claim {id}"))?;
                anyhow::bail!("interrupted: claim {id} is released");
            }
        };
        let claim = match claim {
            Err(error) if error.code() == ErrorCode::Unavailable => {
                return Err(error).context(format!("claim {id} may or may not exist"));
            }
            claim => claim?,
        };
        global.output.show(&claim, || table(std::slice::from_ref(&claim)))
    }
}

impl Renew {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let client = global.client().await?;
        exit::each(self.ids, global.output, async |id| {
            let claim = client.call(&RenewClaimRequest { id: id.clone(), ttl: self.ttl }).await?;
            if claim.state().is_live() {
                return global.output.show(&claim, || format!("claim {id} renewed\n"));
            }
            global.output.show(&claim, String::new)?;
            Err(Shown(
                ErrorCode::FailedPrecondition,
                format!("claim {id} has ended: {}", claim.message),
            )
            .into())
        })
        .await
    }
}

impl Release {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let client = global.client().await?;
        exit::each(self.ids, global.output, async |id| {
            let claim = client.release(&id).await?;
            global.output.show(&claim, || match claim.state() {
                ClaimState::Released if claim.pool.is_empty() => {
                    format!("claim {id} was not known, and its id is now used up\n")
                }
                ClaimState::Released => format!("claim {id} released\n"),
                state => format!("claim {id} had already ended as {}\n", state.word()),
            })
        })
        .await
    }
}

impl List {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let client = global.client().await?;
        if let Some(id) = &self.id {
            let claim = client.claim(id).await?;
            return global.output.show(&claim, || table(std::slice::from_ref(&claim)));
        }
        let states =
            if self.states.is_empty() && !self.all { ClaimState::LIVE.into() } else { self.states };
        let filter = ListClaimsRequest {
            pool: self.pool.unwrap_or_default(),
            states: states.into_iter().map(Into::into).collect(),
            pod: self.pod.unwrap_or_default(),
            labels: distinct(self.labels)?,
            page_size: 1000,
            page_token: String::new(),
        };
        let claims = client.claims(filter).await?;
        let json = json!({"claims": claims.iter().map(to_json).collect::<Result<Vec<_>, _>>()?});
        global.output.show_json(&json, || table(&claims))
    }
}

pub fn table(claims: &[Claim]) -> String {
    let rows = claims.iter().map(|claim| {
        let pod = claim.pod.clone().unwrap_or_default();
        let start = match claim.bound_at {
            Some(_) if claim.warm => "warm",
            Some(_) => "cold",
            None => "",
        };
        let note = match claim.expires_at {
            Some(at) => {
                format!("expires in {}", output::span(time::from_timestamp(at) - time::now()))
            }
            None => claim.message.clone(),
        };
        let (id, pool, age) = (claim.id.clone(), claim.pool.clone(), output::age(claim.created_at));
        [id, pool, claim.state().word(), start.to_owned(), pod.name, pod.ip, pod.node, age, note]
    });
    output::table(["ID", "POOL", "STATE", "START", "POD", "IP", "NODE", "AGE", "NOTE"], rows)
}
