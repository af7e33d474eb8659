//! The outcome of one check, and calls whose refusal is an outcome too.

use kube::core::Status;
use serde::Serialize;

use crate::cli::cluster::Cluster;
use crate::cli::terminal::{Style, printable};
use crate::revision::one_line;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// It could not be checked, as a rule for want of a right.
    Skipped,
    /// Worth knowing, and not in the way.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub result: Verdict,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
}

impl Finding {
    fn new(check: &'static str, result: Verdict, message: &str, cure: Option<String>) -> Self {
        Self { check, result, message: one_line(message, 1000), cure }
    }

    pub fn ok(check: &'static str, message: impl AsRef<str>) -> Self {
        Self::new(check, Verdict::Ok, message.as_ref(), None)
    }

    pub fn skipped(check: &'static str, message: impl AsRef<str>) -> Self {
        Self::new(check, Verdict::Skipped, message.as_ref(), None)
    }

    pub fn warning(check: &'static str, message: impl AsRef<str>, cure: impl Into<String>) -> Self {
        Self::new(check, Verdict::Warning, message.as_ref(), Some(cure.into()))
    }

    pub fn problem(check: &'static str, message: impl AsRef<str>, cure: impl Into<String>) -> Self {
        Self::new(check, Verdict::Problem, message.as_ref(), Some(cure.into()))
    }

    /// cmset's own messages end with their cure, after a semicolon. Any other gets `otherwise`.
    pub fn explained(check: &'static str, message: &str, otherwise: &str) -> Self {
        let (message, cure) = message.rsplit_once("; ").unwrap_or((message, otherwise));
        Self::problem(check, message, one_line(cure, 500))
    }

    pub fn failure(check: &'static str, error: &anyhow::Error) -> Self {
        Self::explained(check, &format!("{error:#}"), "check --context and the network, and try again")
    }

    /// For a call that gave no answer to the check.
    pub fn unanswered(check: &'static str, error: ApiError) -> Self {
        match error {
            ApiError::Refused(status) if status.code == 403 => Self::skipped(check, &status.message),
            ApiError::Refused(status) => Self::problem(check, &status.message, "cure that, and run this again"),
            ApiError::Failed(error) => Self::failure(check, &error),
        }
    }

    pub fn line(&self) -> String {
        let (style, word) = match self.result {
            Verdict::Ok => (Style::Green, "ok"),
            Verdict::Skipped => (Style::Faint, "skipped"),
            Verdict::Warning => (Style::Yellow, "warning"),
            Verdict::Problem => (Style::Red, "PROBLEM"),
        };
        let cure = self.cure.as_ref().map(|cure| format!("; {cure}")).unwrap_or_default();
        let text = printable(&format!("{}{cure}", self.message));
        format!("{}  {:<10}  {text}\n", style.paint(&format!("{word:<7}")), self.check)
    }
}

/// Why a call to the API server gave no object.
pub enum ApiError {
    /// The API server's answer.
    Refused(Box<Status>),
    Failed(anyhow::Error),
}

impl ApiError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 404)
    }
}

/// A call within a deadline that outlasts the API server's own for a webhook.
pub async fn call_api<T>(cluster: &Cluster, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    use crate::k8s::WithTimeout;
    call.with_timeout().await.map_err(|error| match error {
        kube::Error::Api(status) if status.code != 401 => ApiError::Refused(status),
        other => ApiError::Failed(cluster.explain(other)),
    })
}
