//! Calls to the API server: a timeout, which kube's client does not set, and what their errors say.

use std::time::Duration;

use kube::api::DeleteParams;
use kube::{Api, Resource};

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

/// Whether a quota, a policy or the API server's own rules refused the request, and so would again.
pub fn is_refusal(error: &kube::Error) -> bool {
    [400, 403, 422].into_iter().any(|code| has_code(error, code))
}

/// A ResourceQuota answers 403 as RBAC does, and only the API server's words tell the two apart.
pub fn is_over_quota(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403 && status.message.contains("quota"))
}

pub trait Object: Resource + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned {}

impl<K: Resource + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned> Object for K {}

/// An object that is gone already is no error.
pub async fn delete<K: Object>(api: &Api<K>, name: &str) -> Result<(), kube::Error> {
    match api.delete(name, &DeleteParams::default()).with_timeout().await {
        Err(error) if !has_code(&error, 404) => Err(error),
        _ => Ok(()),
    }
}
