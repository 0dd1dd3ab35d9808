//! The first signal drains, and the second aborts.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::Context;

/// Under Kubernetes' default grace period of 30 s.
const LONGEST_DRAIN: Duration = Duration::from_secs(15);

/// SIGTERM, SIGINT and SIGHUP.
pub struct Signals([Signal; 3]);

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt, hangup] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
    }

    /// Starts the drain at the first signal. Returns, with why, if it must be cut short.
    pub(crate) async fn drain(&mut self, context: &Context) -> &'static str {
        self.next().await;
        tracing::info!("draining");
        context.stop.cancel();
        match tokio::time::timeout(LONGEST_DRAIN, self.next()).await {
            Ok(()) => "a second signal cut the drain short",
            Err(_) => "the drain took too long",
        }
    }
}
