//! Sending one request until it is answered.

use std::time::Duration;

use futures::FutureExt;
use simmer_bus::{Inbox, NO_ANSWER, Trace};
use simmer_protocol::call::{Call, Output};
use simmer_protocol::v1::{Error, ErrorCode};
use tokio::time::{Instant, sleep_until};

use crate::Client;

/// A leader that steps down can drop a request that was on its way to it.
const FIRST_RESEND: Duration = Duration::from_millis(300);
const RESEND: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// `wait` is how long Simmer may rightly stay silent. An error that says
/// "unavailable" is retried until such errors have lasted for the client's patience.
pub(crate) async fn until_answered<C: Call>(
    client: &Client,
    request: &C,
    wait: Duration,
) -> Result<Output<C>, Error> {
    let Client { bus, namespace, patience } = client;
    let patience = (*patience).min(Duration::from_secs(u32::MAX.into()));
    let (started, trace) = (Instant::now(), Trace::current());
    let give_up = started + wait + patience;
    // The first reply subject stays open, so the answer to any of the sends counts.
    let mut first =
        std::pin::pin!(bus.call(namespace, request, &trace, wait + patience + RESEND).fuse());
    let mut inbox: Option<Inbox> = None;
    let mut resend_at = started + FIRST_RESEND;
    let mut outage: Option<Outage> = None;
    loop {
        let reply = tokio::select! {
            biased;
            reply = &mut first => Some(reply),
            Some(reply) = async { Some(inbox.as_mut()?.reply::<C::Reply>().await) } => Some(reply),
            () = sleep_until(resend_at.min(give_up)) => None,
        };
        let now = Instant::now();
        match reply {
            Some(Err(error)) if is_passing(&error) => {
                let outage =
                    outage.get_or_insert(Outage { since: now, last: now, pause: FIRST_PAUSE });
                if now >= give_up.min(outage.since + patience) {
                    return Err(error);
                }
                resend_at = now + outage.note(now);
            }
            Some(reply) => return reply,
            None if now >= give_up => {
                let message =
                    format!("Simmer gave no answer to {} in {:.1?}", C::VERB, now - started);
                return Err(Error::unavailable(NO_ANSWER, message));
            }
            None => {
                // Silence after a resend means that a leader has taken it.
                outage.take_if(|outage| now - outage.last >= RESEND);
                resend_at = now + RESEND;
                let resend = async {
                    if inbox.is_none() {
                        inbox = Some(bus.inbox(bus.subjects().of::<C>(namespace)).await?);
                    }
                    match &inbox {
                        Some(inbox) => inbox.send(request.encode_to_vec(), &trace).await,
                        None => Ok(()),
                    }
                };
                tokio::time::timeout_at(resend_at, resend).await.unwrap_or(Ok(()))?;
            }
        }
    }
}

fn is_passing(error: &Error) -> bool {
    error.retryable && matches!(error.code(), ErrorCode::Unavailable | ErrorCode::Aborted)
}

/// An unbroken run of "unavailable" errors.
struct Outage {
    since: Instant,
    last: Instant,
    pause: Duration,
}

impl Outage {
    /// Counts one more, and returns how long to pause.
    fn note(&mut self, now: Instant) -> Duration {
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.last = now;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        pause
    }
}
