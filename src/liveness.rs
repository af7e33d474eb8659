//! Whether the controller runs, as its Lease shows. A status stays as it was when nobody is left to write it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};
use serde::Serialize;

use crate::k8s::WithTimeout;

/// As long as the Lease lasts.
const STALE_SECONDS: u64 = 15;
/// Longer than a leader waits between renewals.
const SECOND_LOOK: Duration = Duration::from_secs(3);

pub const DOWN_REASON: &str = "ControllerDown";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum Liveness {
    Running,
    Down,
    /// The user may not read the Lease, or no status says where it is.
    #[default]
    Unknown,
}

/// In place of what a set's status says.
pub fn down_message(reason: &str, message: &str) -> String {
    format!(
        "the controller is not running, so pods keep their files and nothing else happens. It last said {reason}: {message}"
    )
}

pub async fn look(client: &Client, namespace: &str) -> Liveness {
    let leases = Api::<Lease>::namespaced(client.clone(), namespace);
    let renewed = |spec: LeaseSpec| spec.holder_identity.filter(|holder| !holder.is_empty()).and(spec.renew_time);
    let read = async || Some(leases.get_opt("cmset").with_timeout().await.ok()?.and_then(|lease| renewed(lease.spec?)));
    let Some(first) = read().await else { return Liveness::Unknown };
    if first.as_ref().is_some_and(|time| time.0.as_second().abs_diff(Timestamp::now().as_second()) < STALE_SECONDS) {
        return Liveness::Running;
    }
    // This machine's clock may be wrong, or a new leader about to take over.
    tokio::time::sleep(SECOND_LOOK).await;
    match read().await {
        Some(second) if second.is_some() && second != first => Liveness::Running,
        Some(_) => Liveness::Down,
        None => Liveness::Unknown,
    }
}
