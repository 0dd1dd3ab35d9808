//! Puts one kind's stream on the bus, and serves its snapshots.

use std::fmt::Debug;

use serde::de::DeserializeOwned;
use simmer_bus::HEARTBEAT;
use simmer_protocol::facts::Fact;
use simmer_protocol::internal::{SnapshotReply, SnapshotRequest};
use simmer_runtime::Context;
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

use crate::source::Source;
use crate::stream::{Seen, Stream};

pub async fn publish<K, F>(context: &Context, sources: Vec<Source<K, F>>) -> anyhow::Result<()>
where
    K: Clone + Debug + DeserializeOwned,
    F: Fact,
{
    let stream = Stream::new(sources.iter().map(|source| source.scope.clone()));
    let (sink, seen) = mpsc::channel(1024);
    let watching =
        futures::future::join_all(sources.into_iter().map(|source| source.run(sink.clone())));
    tokio::select! {
        _ = watching => Ok(()),
        outcome = serve(context, stream, seen) => outcome,
        () = context.stop.cancelled() => Ok(()),
    }
}

async fn serve<F: Fact>(
    Context { bus, health, instance, .. }: &Context,
    mut stream: Stream<F>,
    mut seen: mpsc::Receiver<(String, Seen<F>)>,
) -> anyhow::Result<()> {
    health.set(F::KIND, stream.problem());
    let subject = bus.subjects().facts(F::KIND, instance);
    let mut snapshots = bus.listen(&[bus.subjects().snapshot(F::KIND, instance)]).await?;
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some((scope, first)) = seen.recv() => {
                let was_healthy = stream.is_healthy();
                stream.see(&scope, first);
                while stream.has_room() && let Ok((scope, next)) = seen.try_recv() {
                    stream.see(&scope, next);
                }
                health.set(F::KIND, stream.problem());
                if stream.has_changes() || stream.is_healthy() != was_healthy {
                    bus.publish(subject.clone(), &stream.batch()).await;
                }
            }
            Some(request) = snapshots.next() => {
                let after = request.decode_internal::<SnapshotRequest>().map(|r| r.after);
                let page = after.map(|after| stream.page(after.map(|identity| identity.key())));
                request.responder.send::<SnapshotReply>(page).await;
            }
            _ = heartbeat.tick() => bus.publish(subject.clone(), &stream.batch()).await,
        }
    }
}
