//! Why a request gets no page.

use http::StatusCode;
use onceward::Error;

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn forbidden(message: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    /// Another tenant's things get this too, so that nobody learns that they exist.
    pub(crate) fn not_found() -> Self {
        let message = "Nothing that you may see is stored under this name. It may have expired.";
        Self::new(StatusCode::NOT_FOUND, message)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        if let Error::Invalid { .. } | Error::TooLarge { .. } = error {
            return Self::invalid(error.to_string());
        }
        // The cause can name hosts and roles, which not every user may know.
        tracing::warn!(error = %format_args!("{error:#}"), "a page of the dashboard failed");
        if error.is_retryable() {
            return Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "The database did not answer. Try again.",
            );
        }
        let what = match error {
            Error::Setup(_) => {
                "This store may need `onceward migrate`, or its role may lack a right."
            }
            _ => "The database refused this.",
        };
        let message = format!("{what} `onceward doctor`, or the service's log, says why.");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl From<askama::Error> for Refusal {
    fn from(_: askama::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "The page could not be written.")
    }
}
