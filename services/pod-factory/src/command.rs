//! Requests, checked as far as that can be done without the ledger.

use simmer_model::metadata::Pairs;
use simmer_model::text::quoted;
use simmer_model::{ClaimId, Key, Millis, digest};
use simmer_protocol::call::{check_labels, check_namespace, check_pool_name};
use simmer_protocol::internal::{RemoveTargetRequest, Target};
use simmer_protocol::time::{self, DEFAULT_TIMEOUT, LONGEST_SPAN};
use simmer_protocol::v1::{
    AcquireClaimRequest, Error, ErrorCode, GetClaimRequest, ListClaimsRequest, OnEmpty,
    ReleaseClaimRequest, RenewClaimRequest, WaitFor,
};

use crate::ledger::STEP_BYTES;

const MOST_LABELS: usize = 64;

#[derive(Clone, Debug)]
pub enum Command {
    Acquire(Key, Acquire),
    Release(Key),
    Renew(Key, Option<Millis>),
    Get(Key),
    /// The claims after this key that pass the filter.
    List(Key, ListClaimsRequest),
    SetTarget(Target),
    RemoveTarget(RemoveTargetRequest),
}

#[derive(Clone, Debug)]
pub struct Acquire {
    pub pool: String,
    pub labels: Pairs,
    pub shape: u64,
    pub ttl: Option<Millis>,
    pub timeout: Millis,
    pub wait_for: WaitFor,
    pub fail_on_empty: bool,
}

impl Command {
    pub fn acquire(namespace: &str, request: AcquireClaimRequest) -> Result<Self, Error> {
        let key = claim_key(namespace, &request.id)?;
        check_pool_name("pool", &request.pool)?;
        check_claim_labels(&request.labels)?;
        let acquire = Acquire {
            shape: digest(request.labels.iter().flat_map(|(key, value)| [key.as_str(), value])),
            ttl: span("ttl", request.ttl, 0)?,
            timeout: span("timeout", request.timeout, 1)?.unwrap_or(DEFAULT_TIMEOUT),
            wait_for: request.wait_for(),
            fail_on_empty: request.on_empty() == OnEmpty::Fail,
            pool: request.pool,
            labels: request.labels,
        };
        Ok(Self::Acquire(key, acquire))
    }

    pub fn release(namespace: &str, request: ReleaseClaimRequest) -> Result<Self, Error> {
        claim_key(namespace, &request.id).map(Self::Release)
    }

    pub fn renew(namespace: &str, request: RenewClaimRequest) -> Result<Self, Error> {
        Ok(Self::Renew(claim_key(namespace, &request.id)?, span("ttl", request.ttl, 0)?))
    }

    pub fn get(namespace: &str, request: GetClaimRequest) -> Result<Self, Error> {
        claim_key(namespace, &request.id).map(Self::Get)
    }

    pub fn list(namespace: &str, mut request: ListClaimsRequest) -> Result<Self, Error> {
        if !request.pool.is_empty() {
            check_pool_name("pool", &request.pool)?;
        }
        if !request.pod.is_empty() {
            simmer_model::names::object_name(&request.pod, "pod name")
                .map_err(|why| Error::invalid("BAD_NAME", "pod", why))?;
        }
        check_claim_labels(&request.labels)?;
        if !request.page_token.is_empty() && request.page_token.parse::<ClaimId>().is_err() {
            return Err(simmer_protocol::paging::bad_token());
        }
        request.states.sort_unstable();
        request.states.dedup();
        request.states.shrink_to_fit();
        Ok(Self::List(Key::new(namespace, &request.page_token), request))
    }

    pub fn set_target(target: Target) -> Result<Self, Error> {
        check_namespace(&target.namespace)?;
        check_pool_name("pool", &target.pool)?;
        if prost::Message::encoded_len(&target) > STEP_BYTES - 4096
            || !crate::manifest::is_template(&target.template)
        {
            return Err(Error::invalid(
                "MALFORMED",
                "template",
                "the template is too large or is no pod template",
            ));
        }
        Ok(Self::SetTarget(target))
    }
}

fn claim_key(namespace: &str, id: &str) -> Result<Key, Error> {
    if id.is_empty() {
        return Err(Error::missing("id"));
    }
    let id: ClaimId = id.parse().map_err(|why| Error::invalid("BAD_ID", "id", why))?;
    Ok(Key::new(namespace, id))
}

/// Keys with a prefix belong to Simmer, Kubernetes and other controllers, which act on them.
fn check_claim_labels(labels: &Pairs) -> Result<(), Error> {
    if labels.len() > MOST_LABELS {
        let message = format!("there are {} labels, and the limit is {MOST_LABELS}", labels.len());
        return Err(Error::invalid("BAD_LABEL", "labels", message));
    }
    check_labels(labels)?;
    match labels.keys().find(|key| key.contains('/')) {
        Some(key) => Err(label_not_allowed(key, "a claim's labels take no prefix")),
        None => Ok(()),
    }
}

pub fn label_not_allowed(key: &str, why: &str) -> Error {
    let message =
        format!("the label {} is not allowed, because {why}: use another key", quoted(key));
    Error::new(ErrorCode::PermissionDenied, "LABEL_NOT_ALLOWED", message).at("labels")
}

fn span(
    field: &str,
    given: Option<time::Duration>,
    least: Millis,
) -> Result<Option<Millis>, Error> {
    match given.map(time::from_duration) {
        Some(span) if !(least..=LONGEST_SPAN).contains(&span) => {
            let lowest = if least == 0 { "0s (never) or more" } else { "more than 0s" };
            let message =
                format!("{field} ({}s) must be {lowest}, and at most a year", span as f64 / 1000.0);
            Err(Error::invalid("BAD_DURATION", field, message))
        }
        span => Ok(span),
    }
}

#[cfg(test)]
mod tests {
    use simmer_protocol::Encoding;

    use super::*;

    #[test]
    fn a_bad_acquire_is_refused_by_field() {
        let many: Vec<String> = (0..=MOST_LABELS).map(|n| format!(r#""k{n}":"""#)).collect();
        for (json, reason, field) in [
            (r#""pool":"p""#.to_owned(), "MISSING_FIELD", "id"),
            (r#""id":"a""#.to_owned(), "MISSING_FIELD", "pool"),
            (r#""id":"a/b","pool":"p""#.to_owned(), "BAD_ID", "id"),
            (r#""id":"a","pool":"P""#.to_owned(), "BAD_NAME", "pool"),
            (r#""id":"a","pool":"p","ttl":"-1s""#.to_owned(), "BAD_DURATION", "ttl"),
            (r#""id":"a","pool":"p","ttl":"99999999999s""#.to_owned(), "BAD_DURATION", "ttl"),
            (r#""id":"a","pool":"p","timeout":"0s""#.to_owned(), "BAD_DURATION", "timeout"),
            (r#""id":"a","pool":"p","labels":{"mode$$":"a"}"#.to_owned(), "BAD_LABEL", "labels"),
            (
                format!(r#""id":"a","pool":"p","labels":{{{}}}"#, many.join(",")),
                "BAD_LABEL",
                "labels",
            ),
            (
                r#""id":"a","pool":"p","labels":{"simmer.dev/pool":"a"}"#.to_owned(),
                "LABEL_NOT_ALLOWED",
                "labels",
            ),
        ] {
            let request = Encoding::Json.decode_request(format!("{{{json}}}").as_bytes()).unwrap();
            let error = Command::acquire("ns", request).unwrap_err();
            assert_eq!((error.reason.as_str(), error.field.as_str()), (reason, field), "{json}");
        }
    }
}
