//! How many pods, of which template?
//!
//! The pool-manager checks each `PodPool`, sends the pod-factory its target, and
//! writes the factory's account of the pool into its status. It also serves the
//! `pool.*` requests. An etcd lease picks one replica to do this. Standbys
//! follow the pool facts, so that they are ready to take over.

mod api;
mod pools;
mod reconcile;
mod status;
mod tenancy;
mod warnings;

use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use simmer_bus::Bus;
use simmer_protocol::internal::{PoolFact, RecordAlarmRequest};
use simmer_protocol::{Call, time};
use simmer_resources::{Cluster, cluster};
use simmer_runtime::{Candidate, Context, Leader};
use tokio::sync::{Notify, watch};

use crate::pools::Pools;
use crate::tenancy::Tenancy;

const MOST_REQUESTS: usize = 128;

/// Checks PodPools, sets their targets and writes their status
#[derive(Clone, Debug, clap::Parser)]
#[command(version)]
pub struct Flags {
    #[command(flatten)]
    tenancy: Tenancy,

    #[command(flatten)]
    cluster: cluster::Flags,

    #[command(flatten)]
    store: simmer_store::Flags,

    #[command(flatten)]
    runtime: simmer_runtime::Flags,
}

pub fn main(flags: Flags) -> ExitCode {
    simmer_runtime::run("pool-manager", &flags.runtime, async |context| run(&flags, context).await)
}

/// What the service's tasks share.
struct Manager {
    bus: Bus,
    cluster: Cluster,
    tenancy: Tenancy,
    pools: Mutex<Pools>,
    /// Tells the reconciler that `pools` may have new work.
    changed: Notify,
    /// Tells waiting requests that the reconciler has finished an action.
    acted: watch::Sender<()>,
}

impl Manager {
    fn pools(&self) -> MutexGuard<'_, Pools> {
        self.pools.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update<T>(&self, change: impl FnOnce(&mut Pools) -> T) -> T {
        self.changed.notify_one();
        change(&mut self.pools())
    }
}

async fn run(flags: &Flags, context: Context) -> anyhow::Result<()> {
    context.health.set("view", Some("no snapshot from a watcher yet"));
    let manager = Arc::new(Manager {
        bus: context.bus.clone(),
        cluster: flags.cluster.connect().await?,
        tenancy: flags.tenancy.clone(),
        pools: Mutex::default(),
        changed: Notify::new(),
        acted: watch::Sender::new(()),
    });
    let candidate = Candidate::new(&context, &flags.store).await?;
    let mut facts = simmer_bus::follow::<PoolFact>(&context.bus);
    let following = async {
        while let Some(updates) = facts.recv().await {
            manager.update(|pools| {
                updates.into_iter().for_each(|update| pools.see(update, time::now()))
            });
            context.health.set("view", None);
        }
    };
    let leading = async {
        while let Some((leader, _)) = candidate.win().await {
            let outcome = leader.hold(lead(&manager, &leader, &context)).await;
            leader.resign(outcome).await;
        }
    };
    tokio::select! {
        () = following => anyhow::bail!("the stream of pool facts ended"),
        () = leading => Ok(()),
    }
}

async fn lead(manager: &Arc<Manager>, leader: &Leader, context: &Context) -> anyhow::Result<()> {
    manager.pools().begin_term(leader.term.number(), time::now());
    let subjects = context.bus.subjects();
    let requests = leader.listen(&[subjects.api("*", "pool.>")]).await?;
    let alarms = leader.listen(&[subjects.internal(RecordAlarmRequest::VERB)]).await?;
    let answer = |request| api::answer(manager.clone(), request);
    let record = |request| warnings::answer_alarm(manager.clone(), request);
    let serving = futures::future::join(
        requests.serve(MOST_REQUESTS, context.stop.cancelled(), answer),
        alarms.serve(MOST_REQUESTS, context.stop.cancelled(), record),
    );
    tokio::select! {
        outcome = reconcile::run(manager) => outcome,
        _ = serving => Ok(()),
    }
}
