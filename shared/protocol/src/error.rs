//! Ways to make an [`Error`].

use std::fmt::{self, Display};

use simmer_model::text::clipped;

use crate::internal::Cause;
use crate::v1::{Error, ErrorCode};

/// Messages quote Kubernetes, which can quote a whole object.
const LONGEST_MESSAGE: usize = 1024;

impl Error {
    /// An error that is retryable if its code usually is.
    pub fn new(code: ErrorCode, reason: &str, message: impl Display) -> Self {
        use ErrorCode::{Aborted, ResourceExhausted, Unavailable};
        Self {
            code: code.into(),
            reason: reason.to_owned(),
            field: String::new(),
            retryable: matches!(code, Unavailable | ResourceExhausted | Aborted),
            message: clipped(&message.to_string(), LONGEST_MESSAGE),
        }
    }

    /// Names the request field at fault.
    pub fn at(self, field: &str) -> Self {
        Self { field: clipped(field, 200), ..self }
    }

    pub fn invalid(reason: &str, field: &str, message: impl Display) -> Self {
        Self::new(ErrorCode::InvalidArgument, reason, message).at(field)
    }

    pub fn missing(field: &str) -> Self {
        Self::invalid("MISSING_FIELD", field, format_args!("{field} is required"))
    }

    pub fn unavailable(reason: &str, message: impl Display) -> Self {
        Self::new(ErrorCode::Unavailable, reason, message)
    }

    pub fn overloaded() -> Self {
        let message = "too many requests are in progress: slow down and try again";
        Self::new(ErrorCode::ResourceExhausted, "OVERLOADED", message)
    }

    /// The error as others than the caller may see it: one about overrides can quote them.
    pub fn without_overrides(self) -> Self {
        if !self.field.starts_with("overrides") {
            return self;
        }
        let message = "the overrides were refused: send a reply subject to learn why".to_owned();
        Self { field: "overrides".to_owned(), message, ..self }
    }

    pub fn pool_not_found(pool: &simmer_model::Key) -> Self {
        let message = format!("there is no pool {} in namespace {}", pool.name, pool.namespace);
        Self::new(ErrorCode::NotFound, "POOL_NOT_FOUND", message)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.reason)
    }
}

impl std::error::Error for Error {}

impl Cause {
    pub fn new(reason: &str, message: impl Display) -> Self {
        Self { reason: reason.to_owned(), message: clipped(&message.to_string(), LONGEST_MESSAGE) }
    }
}
