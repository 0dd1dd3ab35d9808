//! The calling side of a request.

use std::time::Duration;

use async_nats::{Message, RequestErrorKind, StatusCode, Subscriber};
use futures::StreamExt;
use simmer_protocol::Reply;
use simmer_protocol::call::{Call, Output};
use simmer_protocol::v1::{Error, ErrorCode};

use crate::{Bus, Trace, closed};

/// The reason of an error that means: nobody got the request.
pub const NO_RESPONDERS: &str = "NO_RESPONDERS";
/// The reason of an error that means: the request may or may not be carried out.
pub const NO_ANSWER: &str = "NO_ANSWER";

impl Bus {
    /// Sends `request` once and waits for its reply.
    pub async fn call<C: Call>(
        &self,
        namespace: &str,
        request: &C,
        trace: &Trace,
        timeout: Duration,
    ) -> Result<Output<C>, Error> {
        let subject = self.subjects().of::<C>(namespace);
        self.request::<C::Reply>(&subject, request.encode_to_vec(), trace, timeout).await
    }

    pub async fn request<R: Reply>(
        &self,
        subject: &str,
        payload: Vec<u8>,
        trace: &Trace,
        timeout: Duration,
    ) -> Result<R::Value, Error> {
        let request = async_nats::Request::new()
            .payload(payload.into())
            .headers(trace.headers())
            .timeout(None);
        // This time-out, unlike the library's, also covers a full outgoing queue.
        match tokio::time::timeout(timeout, self.0.nats.send_request(subject.to_owned(), request))
            .await
        {
            Ok(Ok(message)) => read::<R>(message),
            Ok(Err(why)) if why.kind() == RequestErrorKind::NoResponders => {
                Err(no_responders(subject))
            }
            Ok(Err(why)) => Err(closed(why)),
            Err(_) => Err(Error::unavailable(
                NO_ANSWER,
                format_args!("no answer on {subject} in {timeout:.1?}"),
            )),
        }
    }

    /// Opens a reply subject for any number of requests on `subject`.
    pub async fn inbox(&self, subject: String) -> Result<Inbox, Error> {
        let name = self.0.nats.new_inbox();
        let replies = self.0.nats.subscribe(name.clone()).await.map_err(closed)?;
        Ok(Inbox { bus: self.clone(), subject, name, replies })
    }
}

/// One reply subject, for a request that is resent or that many answer.
#[derive(Debug)]
pub struct Inbox {
    bus: Bus,
    subject: String,
    name: String,
    replies: Subscriber,
}

impl Inbox {
    pub async fn send(&self, payload: Vec<u8>, trace: &Trace) -> Result<(), Error> {
        let (subject, reply) = (self.subject.clone(), self.name.clone());
        let nats = &self.bus.0.nats;
        nats.publish_with_reply_and_headers(subject, reply, trace.headers(), payload.into())
            .await
            .map_err(closed)
    }

    pub async fn reply<R: Reply>(&mut self) -> Result<R::Value, Error> {
        match self.replies.next().await {
            Some(message) if message.status == Some(StatusCode::NO_RESPONDERS) => {
                Err(no_responders(&self.subject))
            }
            Some(message) => read::<R>(message),
            None => Err(closed("the connection is closed")),
        }
    }
}

fn read<R: Reply>(message: Message) -> Result<R::Value, Error> {
    let reply = R::decode(message.payload);
    reply.map_err(|why| Error::new(ErrorCode::Internal, "BAD_REPLY", why))?.into_result()
}

fn no_responders(subject: &str) -> Error {
    Error::unavailable(NO_RESPONDERS, format_args!("no service is listening on {subject}"))
}
