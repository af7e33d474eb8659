//! Leader election, by compare-and-swap on a Lease. Every decision uses this replica's monotonic clock, never the
//! times written in the Lease.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::cache::{Cache, Guarded, named};
use super::calls::{WithTimeout, has_code};
use super::fence::Fence;
use super::key::Key;

/// Another replica takes over when the Lease has not changed for this long.
const DURATION: Duration = Duration::from_secs(15);
/// The leader stops this long after it sent its last good renewal, which is well before that.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);
/// Where others find the holder.
const ADDRESS: &str = "cmset.dev/address";

pub struct Election {
    pub client: Client,
    pub lease: Key,
    pub pod_name: String,
    pub address: String,
    pub fence: Mutex<Option<Arc<Fence>>>,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Election {
    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.lease.namespace)
    }

    /// A pod runs one controller at a time, so a Lease in its name is this process's or a dead one's.
    fn is_this_pods(&self, lease: &Lease) -> bool {
        holder(lease).and_then(|holder| holder.split_once('_')).is_some_and(|(pod, _)| pod == self.pod_name)
    }

    /// Runs for ever. `follow` is given the address of any other leader, and `lead` runs while this replica leads.
    pub async fn contend(&self, follow: impl Fn(Option<&String>), lead: impl AsyncFn(Arc<Fence>)) {
        let leases = Cache::<Lease>::default();
        let changes = leases.changes();
        let identity = format!("{}_{:08x}", self.pod_name, fastrand::u32(..));
        let elect = async {
            leases.filled().await;
            let mut seen: (Option<String>, Instant) = (None, Instant::now());
            loop {
                let lease = leases.get(&self.lease);
                let version = lease.as_ref().and_then(|lease| lease.resource_version());
                if version != seen.0 {
                    seen = (version, Instant::now());
                }
                let expiry = seen.1 + DURATION;
                let taken = lease.as_deref().filter(|lease| holder(lease).is_some() && !self.is_this_pods(lease));
                if let Some(taken) = taken.filter(|_| Instant::now() < expiry) {
                    follow(taken.annotations().get(ADDRESS));
                    drop(timeout_at(expiry, changes.take()).await);
                    continue;
                }
                follow(None);
                let sent = Instant::now();
                match self.write(&identity, lease.as_deref()).await {
                    Ok(lease) => {
                        self.hold(&identity, lease, sent, &lead).await;
                        follow(None);
                    }
                    Err(error) if has_code(&error, 409) => {}
                    Err(error) => tracing::warn!(%error, "cannot take the Lease"),
                }
                drop(timeout(RETRY, changes.take()).await);
            }
        };
        let api = Api::<Guarded<Lease>>::namespaced(self.client.clone(), &self.lease.namespace);
        tokio::join!(leases.follow(api, named(&self.lease.name), |_, _, _| {}), elect);
    }

    async fn write(&self, identity: &str, current: Option<&Lease>) -> Result<Lease, kube::Error> {
        let metadata = ObjectMeta { name: Some(self.lease.name.clone()), ..ObjectMeta::default() };
        let mut lease = current.cloned().unwrap_or(Lease { metadata, spec: None });
        lease.annotations_mut().insert(ADDRESS.into(), self.address.clone());
        let spec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        if spec.holder_identity.replace(identity.to_owned()).as_deref() != Some(identity) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = i32::try_from(DURATION.as_secs()).ok();
        match current {
            Some(_) => self.api().replace(&self.lease.name, &PostParams::default(), &lease).with_timeout().await,
            None => self.api().create(&PostParams::default(), &lease).with_timeout().await,
        }
    }

    /// Leads until the Lease is lost or cannot be renewed in time.
    async fn hold(&self, identity: &str, mut lease: Lease, sent: Instant, lead: &impl AsyncFn(Arc<Fence>)) {
        tracing::info!("leading");
        let fence = Fence::until(sent + RENEW_DEADLINE);
        *self.fence.lock() = Some(fence.clone());
        let renew = async {
            let mut pause = RENEW_EVERY;
            while fence.is_held() {
                let attempt = async {
                    sleep(pause).await;
                    let sent = Instant::now();
                    (sent, self.write(identity, Some(&lease)).await)
                };
                match timeout_at(fence.deadline(), attempt).await {
                    Ok((sent, Ok(renewed))) => {
                        fence.extend(sent + RENEW_DEADLINE);
                        (lease, pause) = (renewed, RENEW_EVERY);
                    }
                    Ok((_, Err(error))) if !has_code(&error, 409) => {
                        tracing::warn!(%error, "cannot renew the Lease");
                        pause = RETRY;
                    }
                    _ => break,
                }
            }
        };
        tokio::select! {
            () = renew => {}
            () = lead(fence.clone()) => {}
        }
        fence.release();
        tracing::warn!("no longer leading");
    }

    /// Lets the next leader start at once.
    pub async fn release(&self) {
        self.fence.lock().iter().for_each(|fence| fence.release());
        let (api, name) = (self.api(), &self.lease.name);
        let attempt = async {
            while let Some(mut lease) = api.get_opt(name).await?.filter(|lease| self.is_this_pods(lease)) {
                lease.spec.get_or_insert_default().holder_identity = None;
                match api.replace(name, &PostParams::default(), &lease).await {
                    Err(error) if has_code(&error, 409) => {}
                    done => return done.map(drop),
                }
            }
            Ok(())
        };
        if !matches!(timeout(RELEASE_TIMEOUT, attempt).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease; it will expire");
        }
    }
}
