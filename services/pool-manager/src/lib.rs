//! How many pods, of which template?
//!
//! The pool-manager checks each `PodPool`, works out its template and its size,
//! sends the pod-factory that target, and writes the factory's account of the
//! pool into its status. It also keeps pools' HPAs, and serves the `pool.*`
//! requests. An etcd lease picks one replica to do this. Standbys follow the
//! facts and its keys, so that they are ready to take over.

mod api;
pub mod auto;
mod pools;
mod reconcile;
mod scale;
mod status;
mod tenancy;
mod warnings;

use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use simmer_bus::Bus;
use simmer_protocol::internal::RecordAlarmRequest;
use simmer_protocol::{Call, time};
use simmer_resources::{Cluster, cluster};
use simmer_runtime::{Candidate, Context, Leader};
use tokio::sync::{Notify, watch};

use crate::pools::{News, Pools};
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
    /// Tells the saver that `pools` may have something to commit.
    unsaved: Notify,
    /// Tells waiting requests that an action or a commit has finished.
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
        unsaved: Notify::new(),
        acted: watch::Sender::new(()),
    });
    let candidate = Candidate::new(&context, &flags.store).await?;
    let bus = &context.bus;
    let (mut pools, mut templates) = (simmer_bus::follow(bus), simmer_bus::follow(bus));
    let (mut deployments, mut autoscalers) = (simmer_bus::follow(bus), simmer_bus::follow(bus));
    let following = async {
        while let Some(news) = tokio::select! {
            updates = pools.recv() => updates.map(News::Pools).inspect(|_| context.health.set("view", None)),
            updates = templates.recv() => updates.map(News::PodTemplates),
            updates = deployments.recv() => updates.map(News::Deployments),
            updates = autoscalers.recv() => updates.map(News::Autoscalers),
        } {
            manager.update(|pools| pools.see(news, time::now()));
        }
    };
    let leading = async {
        while let Some((leader, records)) = candidate.win().await {
            manager.pools().begin_term(leader.term.number(), &records, time::now());
            let outcome = leader.hold(lead(&manager, &leader, &context)).await;
            leader.resign(outcome).await;
        }
    };
    tokio::select! {
        () = following => anyhow::bail!("a stream of facts ended"),
        () = leading => Ok(()),
    }
}

async fn lead(manager: &Arc<Manager>, leader: &Leader, context: &Context) -> anyhow::Result<()> {
    let subjects = context.bus.subjects();
    let requests = leader.listen(&[subjects.api("*", "pool.>")]).await?;
    let alarms = leader.listen(&[subjects.internal(RecordAlarmRequest::VERB)]).await?;
    let answer = |request| api::answer(manager.clone(), request);
    let record = |request| warnings::answer_alarm(manager.clone(), request);
    let serving = futures::future::join(
        requests.serve(MOST_REQUESTS, context.stop.cancelled(), answer),
        alarms.serve(MOST_REQUESTS, context.stop.cancelled(), record),
    );
    // It stops only between commits, so that none is left in doubt.
    let saving = async {
        let mut serving = std::pin::pin!(serving);
        loop {
            let mut saved = std::pin::pin!(async {
                manager.unsaved.notified().await;
                reconcile::save(manager, &leader.term).await
            });
            tokio::select! {
                outcome = &mut saved => outcome?,
                _ = &mut serving => {
                    manager.pools().save_all(time::now());
                    manager.unsaved.notify_one();
                    saved.await?;
                    return reconcile::save(manager, &leader.term).await;
                }
            }
        }
    };
    tokio::select! {
        outcome = reconcile::run(manager) => outcome,
        outcome = saving => outcome,
    }
}
