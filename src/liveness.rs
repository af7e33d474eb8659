//! Whether the controller runs and which replica owns a namespace, as the Leases show. A status cannot tell: it stays
//! as it was when nobody is left to write it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use crate::api::keys;
use crate::k8s::WithTimeout;
use crate::k8s::lease::{Holder, Record, holder_of};

/// As long as the Lease lasts.
const STALE_SECONDS: u64 = 15;
/// Longer than a leader waits between renewals.
const SECOND_LOOK: Duration = Duration::from_secs(3);

const USUAL_NAMESPACE: &str = "cmset-system";
/// For more namespaces than this, the Leases are listed if the user may.
const CONCURRENT_READS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum Liveness {
    Running,
    /// No replica leads, or none owns the namespace.
    Down,
    /// The user may not read the Lease, or no status says where it is.
    #[default]
    Unknown,
}

/// In place of what a set's status says.
pub fn down_message(reason: &str, message: &str) -> String {
    format!(
        "the controller is not running for this namespace, so pods keep their files and nothing else happens. It last said {reason}: {message}"
    )
}

async fn leader(client: &Client, namespace: &str) -> Liveness {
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

/// How one namespace is served.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub liveness: Liveness,
    /// The pod of the replica that owns it.
    pub owner: Option<String>,
}

/// For each of the `namespaces`. The Leases are in the controller's, which any set's status names once it has one.
pub async fn look(
    client: &Client,
    controller: Option<&str>,
    namespaces: BTreeSet<String>,
) -> BTreeMap<String, Service> {
    let namespace = controller.unwrap_or(USUAL_NAMESPACE);
    let leases = Api::<Lease>::namespaced(client.clone(), namespace);
    if controller.is_none() && (namespaces.is_empty() || leases.get("cmset").with_timeout().await.is_err()) {
        return BTreeMap::new();
    }
    let liveness = leader(client, namespace).await;
    if liveness != Liveness::Running {
        return namespaces.into_iter().map(|namespace| (namespace, Service { liveness, owner: None })).collect();
    }
    let mut services = owners(&leases, namespaces).await;
    let unowned = services.iter().filter(|(_, service)| service.liveness == Liveness::Down);
    let unowned: BTreeSet<String> = unowned.map(|(namespace, _)| namespace.clone()).collect();
    if !unowned.is_empty() {
        // Another replica may be about to take them over.
        tokio::time::sleep(SECOND_LOOK).await;
        services.extend(owners(&leases, unowned).await);
    }
    services
}

async fn owners(leases: &Api<Lease>, namespaces: BTreeSet<String>) -> BTreeMap<String, Service> {
    let listed = match namespaces.len() > CONCURRENT_READS {
        true => leases.list(&ListParams::default()).with_timeout().await.ok(),
        false => None,
    };
    let listed: &Option<BTreeMap<String, Lease>> =
        &listed.map(|all| all.into_iter().map(|it| (it.name_any(), it)).collect());
    let read = |namespace: String| async move {
        let name = keys::namespace_lease(&namespace);
        let lease = match listed {
            Some(listed) => Some(listed.get(&name).cloned()),
            None => leases.get_opt(&name).with_timeout().await.ok(),
        };
        (namespace, lease)
    };
    let found: Vec<_> = futures::stream::iter(namespaces).map(read).buffer_unordered(CONCURRENT_READS).collect().await;
    // Read last, so that it lists whoever has written the others.
    let shared = leases.get("cmset").with_timeout().await.ok().map(|lease| Record::of(&lease));
    found.into_iter().map(|(namespace, lease)| (namespace, service(shared.as_ref(), lease))).collect()
}

/// Each is absent if it could not be read.
fn service(shared: Option<&Record>, lease: Option<Option<Lease>>) -> Service {
    let owner = match (shared, lease) {
        (Some(Record { holder: Holder::Alone(leader), .. }), _) => Some(leader),
        (Some(shared), Some(lease)) => lease.as_ref().and_then(holder_of).and_then(|identity| shared.member(identity)),
        _ => return Service { liveness: Liveness::Running, owner: None },
    };
    let liveness = if owner.is_some() { Liveness::Running } else { Liveness::Down };
    Service { liveness, owner: owner.map(|owner| owner.pod().to_owned()) }
}
