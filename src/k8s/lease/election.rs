//! Joins the shared Lease, renews this replica's entry, and removes those of the dead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::observer::{DURATION, Members, Observer, RENEW_DEADLINE};
use super::record::{Holder, Member, Record, renewal, without_pod};
use crate::k8s::{Cache, Fence, Guarded, Key, Listener, Notifier, WithTimeout, error_message, has_code};

const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
/// How often the clock and the dead are looked at.
const TICK: Duration = Duration::from_millis(100);
/// Short, so that a watch that has gone silent is noticed before a Lease expires.
const WATCH_SECONDS: u32 = 8;
/// After an outage of the API server, the first to join again would otherwise take every namespace.
const FOR_OTHERS_TO_REJOIN: Duration = Duration::from_secs(3);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// This replica, while it is listed and renews in time.
#[derive(Clone)]
pub struct Membership {
    pub member: Member,
    pub fence: Arc<Fence>,
}

#[derive(PartialEq)]
enum End {
    Lapsed,
    /// RBAC lets it join and not renew, as when the chart is rolled back to 0.1.
    Forbidden,
}

pub struct Election {
    client: Client,
    shared: Key,
    pod_name: String,
    address: String,
    /// Every Lease of the namespace, by one watch. So whoever sees a Lease that a member wrote has seen it join.
    pub leases: Cache<Lease>,
    /// [`Self::members`] or [`Self::membership`] changed. A renewal changes neither.
    pub changed: Notifier,
    observer: Mutex<Observer>,
    membership: Mutex<Option<Membership>>,
    is_leaving: AtomicBool,
}

impl Election {
    pub fn new(client: Client, shared: Key, pod_name: String, address: String) -> Self {
        let (leases, changed, observer, membership, is_leaving) = Default::default();
        Self { client, shared, pod_name, address, leases, changed, observer, membership, is_leaving }
    }

    pub fn shared(&self) -> &Key {
        &self.shared
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.shared.namespace)
    }

    fn observed<T>(&self, read: impl FnOnce(&Observer, Instant) -> T) -> T {
        let mut observer = self.observer.lock();
        let lease = self.leases.get(&self.shared);
        let now = Instant::now();
        observer.observe(lease.as_deref(), now);
        read(&observer, now)
    }

    pub fn members(&self) -> Members {
        self.observed(Observer::members)
    }

    pub fn renewed_at(&self, identity: &str) -> Option<Instant> {
        self.observed(|observer, _| observer.renewed_at(identity))
    }

    pub fn membership(&self) -> Option<Membership> {
        self.membership.lock().clone().filter(|membership| membership.fence.is_held())
    }

    pub fn leads(&self) -> bool {
        self.membership().is_some_and(|own| self.members().holder == Holder::Member(own.member))
    }

    /// Follows the Leases for ever.
    pub async fn follow(&self) {
        let announce = async {
            let (listener, mut last) = (Listener::to(&self.shared, &[&self.leases.changed]), Members::default());
            loop {
                let members = self.members();
                if members != last {
                    last = members;
                    self.changed.notify_all();
                }
                listener.wait_at_most(Some(RETRY)).await;
            }
        };
        let api = Api::<Guarded<Lease>>::namespaced(self.client.clone(), &self.shared.namespace);
        tokio::join!(self.leases.follow(api, Config::default().timeout(WATCH_SECONDS), |_, _, _| {}), announce);
    }

    /// Runs `work` while this replica is a member, and joins again whenever it has lapsed. `has_ended` says of
    /// another member that its process is known to be gone.
    pub async fn take_part(&self, has_ended: impl Fn(&Member) -> bool, work: impl AsyncFn(Membership)) {
        self.leases.filled().await;
        let mut delay = Duration::ZERO;
        loop {
            let own = self.join(&has_ended).await;
            tracing::info!(identity = own.member.identity, "joined the replicas");
            *self.membership.lock() = Some(own.clone());
            self.changed.notify_all();
            let renew = async {
                let end = self.keep_renewing(&own).await;
                if end == End::Forbidden {
                    own.fence.close().await;
                }
                // The work is still waiting for its last answers.
                if self.is_leaving.load(Ordering::Relaxed) {
                    std::future::pending::<()>().await;
                }
                end
            };
            let work = async {
                sleep(delay).await;
                work(own.clone()).await;
            };
            let end = tokio::select! {
                end = renew => end,
                () = self.remove_the_dead(&own.member, &has_ended) => End::Lapsed,
                () = work => End::Lapsed,
            };
            own.fence.release();
            self.changed.notify_all();
            tracing::warn!("lost its place in the Lease; no longer leading, or owning any namespace");
            if end == End::Forbidden {
                tracing::error!("may not patch Lease {}; give the controller the chart's Role", self.shared);
                self.leave().await;
                sleep(DURATION * 2).await;
            }
            delay = FOR_OTHERS_TO_REJOIN;
        }
    }

    async fn join(&self, has_ended: impl Fn(&Member) -> bool) -> Membership {
        let listener = Listener::to(&self.shared, &[&self.leases.changed]);
        loop {
            let identity = format!("{}_{:08x}", self.pod_name, fastrand::u32(..));
            let member = Member { identity, address: self.address.clone(), joined: Timestamp::now() };
            let sent = Instant::now();
            let next = self.observed(|it, now| it.next_lease(&member, true, &has_ended, (now, Timestamp::now())));
            let Some(lease) = next else {
                listener.wait_at_most(Some(TICK)).await;
                continue;
            };
            match self.write_shared(lease).await {
                Ok(()) => return Membership { member, fence: Fence::until(sent + RENEW_DEADLINE) },
                // The watch may be backing off.
                Err(error) if has_code(&error, 409) => {
                    if let Ok(newer) = self.api().get(&self.shared.name).with_timeout().await {
                        self.leases.wrote(newer);
                    }
                    listener.wait_at_most(Some(TICK)).await;
                }
                Err(error) => {
                    tracing::warn!(error = %error_message(&error), "cannot join the Lease");
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn write_shared(&self, mut lease: Lease) -> Result<(), kube::Error> {
        lease.metadata.name = Some(self.shared.name.clone());
        self.write(&lease).await
    }

    /// Creates a Lease, or replaces the version that it names.
    pub async fn write(&self, lease: &Lease) -> Result<(), kube::Error> {
        let (name, params) = (lease.metadata.name.as_deref().unwrap_or_default(), PostParams::default());
        self.leases.wrote(match lease.metadata.resource_version {
            Some(_) => self.api().replace(name, &params, lease).with_timeout().await?,
            None => self.api().create(&params, lease).with_timeout().await?,
        });
        Ok(())
    }

    /// Returns when this replica has been removed, or could not renew in time.
    async fn keep_renewing(&self, own: &Membership) -> End {
        let mut pause = RENEW_EVERY;
        // An API server that has just started forbids everything for a moment, so one such answer proves nothing.
        let mut is_always_forbidden = None;
        while own.fence.is_held() {
            let attempt = async {
                sleep(pause).await;
                let (sent, patch) = (Instant::now(), renewal(&own.member, self.leads(), Timestamp::now()));
                let patch = Patch::Json::<()>(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
                Ok((sent, self.api().patch(&self.shared.name, &PatchParams::default(), &patch).await?))
            };
            match timeout_at(own.fence.deadline(), attempt).await {
                Ok(Ok((sent, renewed))) if !matches!(Record::of(&renewed).holder, Holder::Alone(_)) => {
                    own.fence.extend(sent + RENEW_DEADLINE);
                    self.leases.wrote(renewed);
                    (pause, is_always_forbidden) = (RENEW_EVERY, None);
                }
                // The patch's test fails with 422.
                Ok(Err(error)) if !has_code(&error, 422) && !has_code(&error, 404) => {
                    tracing::warn!(error = %error_message(&error), "cannot renew the Lease");
                    pause = RETRY;
                    *is_always_forbidden.get_or_insert(true) &= has_code(&error, 403);
                }
                Ok(_) => return End::Lapsed,
                Err(_) => break,
            }
        }
        if is_always_forbidden == Some(true) { End::Forbidden } else { End::Lapsed }
    }

    async fn remove_the_dead(&self, me: &Member, has_ended: impl Fn(&Member) -> bool) {
        loop {
            sleep(TICK).await;
            let next = self.observed(|it, now| it.next_lease(me, false, &has_ended, (now, Timestamp::now())));
            if let Some(lease) = next
                && let Err(error) = self.write_shared(lease).await
                && !has_code(&error, 409)
            {
                tracing::warn!(error = %error_message(&error), "cannot remove a dead replica from the Lease");
                sleep(RETRY).await;
            }
        }
    }

    /// Refuses new writes, and waits for those under way. Work must go on meanwhile.
    pub async fn stop_writing(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
        let own = self.membership.lock().clone();
        if let Some(own) = own {
            own.fence.close().await;
        }
    }

    /// Lets the others take over at once. All work must have ended.
    pub async fn leave(&self) {
        if let Some(own) = self.membership.lock().take() {
            own.fence.release();
        }
        self.changed.notify_all();
        let attempt = async {
            while let Some(lease) = self.api().get_opt(&self.shared.name).await?
                && let Some(left) = without_pod(&lease, &self.pod_name, Timestamp::now())
            {
                match self.write(&left).await {
                    Err(error) if has_code(&error, 409) => {}
                    done => return done,
                }
            }
            Ok(())
        };
        if !matches!(timeout(LEAVE_TIMEOUT, attempt).await, Ok(Ok(()))) {
            tracing::warn!("cannot leave the Lease; this replica's place in it will expire");
        }
    }
}
