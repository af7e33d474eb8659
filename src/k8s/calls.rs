//! Calls to the API server: a timeout, which kube's client does not set, and what their errors say.

use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(15);

pub trait WithTimeout<T>: Future<Output = Result<T, kube::Error>> + Sized {
    fn with_timeout(self) -> impl Future<Output = Result<T, kube::Error>> {
        async {
            let late = |_| kube::Error::Service(format!("no answer in {}s", DEADLINE.as_secs()).into());
            tokio::time::timeout(DEADLINE, self).await.map_err(late)?
        }
    }
}

impl<T, F: Future<Output = Result<T, kube::Error>>> WithTimeout<T> for F {}

/// Whether the API server answered with this HTTP status.
pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// The API server's own message, where kube would print its whole answer.
pub fn error_message(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
