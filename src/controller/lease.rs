//! Leader election, by compare-and-swap on a Lease. Every decision uses this replica's monotonic clock, never the
//! times written in the Lease.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::NAME;
use super::context::{Context, named};
use super::leader::{self, Term};
use crate::k8s::{Cache, Guarded, Key, WithTimeout, has_code};

/// Another replica takes over when the Lease has not changed for this long.
const DURATION: Duration = Duration::from_secs(15);
/// The leader stops this long after it sent its last good renewal, which is well before that.
const AUTHORITY: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);
/// Where reloaders find the holder.
const ADDRESS: &str = "cmset.dev/address";

#[derive(Clone)]
pub enum Leadership {
    Vacant,
    Other { address: String },
    Mine(Arc<Term>),
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// A pod runs one controller at a time, so a Lease in its name is this process's or a dead one's.
fn is_this_pods(context: &Context, lease: &Lease) -> bool {
    holder(lease).and_then(|holder| holder.split_once('_')).is_some_and(|(pod, _)| pod == context.settings.pod_name)
}

/// Follows or leads, for ever.
pub async fn contend(context: &Arc<Context>) {
    let key = Key::new(&context.settings.namespace, NAME);
    let leases = Cache::<Lease>::default();
    let changes = leases.changes();
    let identity = format!("{}_{:08x}", context.settings.pod_name, fastrand::u32(..));
    let elect = async {
        leases.filled().await;
        let mut seen: (Option<String>, Instant) = (None, Instant::now());
        loop {
            let lease = leases.get(&key);
            let version = lease.as_ref().and_then(|lease| lease.resource_version());
            if version != seen.0 {
                seen = (version, Instant::now());
            }
            let expiry = seen.1 + DURATION;
            let taken = lease.as_deref().filter(|lease| holder(lease).is_some() && !is_this_pods(context, lease));
            if let Some(taken) = taken.filter(|_| Instant::now() < expiry) {
                follow(context, taken.annotations().get(ADDRESS));
                drop(timeout_at(expiry, changes.take()).await);
                continue;
            }
            follow(context, None);
            let sent = Instant::now();
            match write(context, &identity, lease.as_deref()).await {
                Ok(lease) => hold(context, &identity, lease, sent).await,
                Err(error) if has_code(&error, 409) => {}
                Err(error) => tracing::warn!(%error, "cannot take the Lease"),
            }
            drop(timeout(RETRY, changes.take()).await);
        }
    };
    tokio::join!(leases.follow::<Guarded<Lease>>(context.api(&key.namespace), named(NAME), |_, _, _| {}), elect);
}

/// Streams watch the leadership and end when it changes, so the same news must not be told twice.
fn follow(context: &Context, leader: Option<&String>) {
    context.leadership.send_if_modified(|known| match (&*known, leader) {
        (Leadership::Vacant, None) => false,
        (Leadership::Other { address }, Some(leader)) if address == leader => false,
        _ => {
            *known = leader.map_or(Leadership::Vacant, |address| Leadership::Other { address: address.clone() });
            true
        }
    });
}

async fn write(context: &Context, identity: &str, current: Option<&Lease>) -> Result<Lease, kube::Error> {
    let api: Api<Lease> = context.api(&context.settings.namespace);
    let fresh = || Lease { metadata: ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() }, spec: None };
    let mut lease = current.cloned().unwrap_or_else(fresh);
    lease.annotations_mut().insert(
        ADDRESS.into(),
        SocketAddr::new(context.settings.pod_ip, context.settings.ports.stream_port).to_string(),
    );
    let spec = lease.spec.get_or_insert_default();
    let now = Some(MicroTime(Timestamp::now()));
    if spec.holder_identity.replace(identity.to_owned()).as_deref() != Some(identity) {
        spec.acquire_time.clone_from(&now);
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    spec.renew_time = now;
    spec.lease_duration_seconds = i32::try_from(DURATION.as_secs()).ok();
    match current {
        Some(_) => api.replace(NAME, &PostParams::default(), &lease).with_timeout().await,
        None => api.create(&PostParams::default(), &lease).with_timeout().await,
    }
}

/// Leads until the Lease is lost or cannot be renewed in time.
async fn hold(context: &Arc<Context>, identity: &str, mut lease: Lease, sent: Instant) {
    tracing::info!("leading");
    let term = Arc::new(Term::new(context.clone(), sent + AUTHORITY));
    context.leadership.send_replace(Leadership::Mine(term.clone()));
    let renew = async {
        let mut pause = RENEW_EVERY;
        while term.is_current() {
            let attempt = async {
                sleep(pause).await;
                let sent = Instant::now();
                (sent, write(context, identity, Some(&lease)).await)
            };
            match timeout_at(term.deadline(), attempt).await {
                Ok((sent, Ok(renewed))) => {
                    term.extend(sent + AUTHORITY);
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
        () = leader::lead(term.clone()) => {}
    }
    step_down(context);
    tracing::warn!("no longer leading");
}

fn step_down(context: &Context) {
    if let Leadership::Mine(term) = context.leadership.send_replace(Leadership::Vacant) {
        term.end();
    }
}

/// Lets the next leader start at once.
pub async fn release(context: &Context) {
    step_down(context);
    let api: Api<Lease> = context.api(&context.settings.namespace);
    let attempt = async {
        while let Some(mut lease) = api.get_opt(NAME).await?.filter(|lease| is_this_pods(context, lease)) {
            lease.spec.get_or_insert_default().holder_identity = None;
            match api.replace(NAME, &PostParams::default(), &lease).await {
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
