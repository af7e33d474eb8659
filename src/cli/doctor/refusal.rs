//! Why the API server refused a dry run of a pod.
//!
//! Its Status names the webhook, and the cause of a failed call, only in the message. A policy's refusal has the same
//! code and reason as RBAC's. So the words are read, and only here.

use kube::core::Status;

use crate::api::ProbeAnswer;

/// How the name of each of cmset's webhooks ends.
const WEBHOOK: &str = ".pods.cmset.dev";

#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// cmset's webhook answered a probe.
    Probe(ProbeAnswer),
    /// cmset's webhook denied the pod.
    Denied {
        cause: Option<String>,
    },
    /// cmset's webhook denied the pod, since the controller lacks a right.
    ControllerForbidden,
    /// The API server could not call cmset's webhook.
    CallFailed(CallFailure),
    NamespaceNotFound,
    /// The user may not create pods.
    UserForbidden,
    /// By a quota, a policy, validation or another webhook.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallFailure {
    /// The API server does not trust the webhook's certificate.
    Tls,
    NoReplica,
    /// As a rule a timeout, behind a firewall.
    Unreachable,
}

impl Refusal {
    pub fn parse(status: &Status) -> Self {
        let message = &status.message;
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        let is_forbidden = says(&["cannot create resource"]);
        if let Some(answer) = ProbeAnswer::from_refusal(message) {
            Self::Probe(answer)
        } else if !says(&[WEBHOOK]) {
            match status.code {
                404 => Self::NamespaceNotFound,
                _ if is_forbidden => Self::UserForbidden,
                _ => Self::Other,
            }
        } else if is_forbidden {
            Self::ControllerForbidden
        } else if says(&["denied the request"]) {
            let parts = message.split_once(&format!("{WEBHOOK}\" denied the request: "));
            Self::Denied { cause: parts.map(|(_, cause)| cause.to_owned()) }
        } else if says(&["x509", "tls:"]) {
            Self::CallFailed(CallFailure::Tls)
        } else if says(&["no endpoints", "connection refused", "not found"]) {
            Self::CallFailed(CallFailure::NoReplica)
        } else {
            Self::CallFailed(CallFailure::Unreachable)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_servers_words_tell_who_refused_and_why() {
        let denied = |cause: &str| format!(r#"admission webhook "a.pods.cmset.dev" denied the request{cause}"#);
        let failed = |cause: &str| format!(r#"failed calling webhook "a.pods.cmset.dev": {cause}"#);
        let forbidden = r#"User "u" cannot create resource "pods""#;
        for (code, message, expected) in [
            (400, denied(": no room"), Refusal::Denied { cause: Some("no room".into()) }),
            (400, denied(" without explanation"), Refusal::Denied { cause: None }),
            (400, denied(&format!(": {forbidden}")), Refusal::ControllerForbidden),
            (500, failed("x509: certificate signed by unknown authority"), Refusal::CallFailed(CallFailure::Tls)),
            (500, failed(r#"service "cmset" not found"#), Refusal::CallFailed(CallFailure::NoReplica)),
            (500, failed("context deadline exceeded"), Refusal::CallFailed(CallFailure::Unreachable)),
            (404, r#"namespaces "absent" not found"#.into(), Refusal::NamespaceNotFound),
            (403, forbidden.into(), Refusal::UserForbidden),
            (403, r#"admission webhook "policy.test" denied the request: no"#.into(), Refusal::Other),
        ] {
            assert_eq!(Refusal::parse(&Status::failure(&message, "").with_code(code)), expected, "{message}");
        }
    }
}
