//! Empties a notifier's queue at its host's pace, and says in `Ready` how that goes.

use std::collections::HashMap;
use std::time::Duration;

use kube::Resource;
use tokio::time::{Instant, sleep};

use super::queue::{Item, Queue, StatusKey, key_of};
use super::target::{Connector, Target};
use crate::api::{ConditionExt, ConditionStatus, ConditionType, ConfigNotifier, Reason};
use crate::controller::metrics::Metrics;
use crate::controller::reconcile::timing::{RETRY, backoff};
use crate::k8s::{Cache, Events, FairSemaphore, Fence, Key, Listener, condition};
use crate::notification::Undelivered;

const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// A host may ban a client that keeps failing to log in.
const AFTER_REFUSAL: Duration = Duration::from_secs(15);
/// A longer wait for the host's limits is worth telling.
const LONG_WAIT: Duration = Duration::from_secs(10);

pub struct Deliveries<'a> {
    pub key: &'a Key,
    pub queue: &'a Queue,
    pub notifiers: &'a Cache<ConfigNotifier>,
    pub connector: &'a Connector,
    pub permits: &'a FairSemaphore,
    pub fence: &'a Fence,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
}

/// With one spec and one Secret.
#[derive(Default)]
struct Attempts {
    /// In a row.
    failures: u32,
    retry_at: Option<Instant>,
    deliveries: u64,
    /// For each queued status that has failed: how often, and the number of deliveries when it first did.
    failed: HashMap<StatusKey, (u32, u64)>,
}

impl Deliveries<'_> {
    pub async fn run(&self) {
        let (mut listener, mut changes) = (Listener::to(self.key, &[&self.notifiers.changed]), self.queue.changes());
        let (mut inputs, mut target, mut attempts) = (None, None, Attempts::default());
        while let Some(notifier) = self.notifiers.get(self.key) {
            let now = self.connector.inputs(&notifier, &mut listener);
            if inputs.as_ref() != Some(&now) {
                let connected = self.connector.connect(&notifier, &now);
                self.note_settings(&notifier, connected.as_ref().err());
                (inputs, target, attempts) = (Some(now), connected.ok(), Attempts::default());
            }
            changes.mark_unchanged();
            let wait = match &target {
                Some(target) => self.attempt(&notifier, target, &mut attempts).await,
                None => None,
            };
            tokio::select! {
                () = listener.wait_at_most(wait) => {}
                _ = changes.changed() => {}
            }
        }
    }

    fn note_settings(&self, notifier: &ConfigNotifier, flaw: Option<&String>) {
        let status = self.queue.changes().borrow().clone();
        let ready = ConditionType::Ready.find(&status.conditions);
        let is_outdated = ready.is_none_or(|ready| {
            ready.reason() == Reason::InvalidNotifier || ready.observed_generation != notifier.metadata.generation
        });
        match flaw {
            Some(flaw) => self.set_ready(notifier, Reason::InvalidNotifier, flaw),
            None if is_outdated => {
                self.set_ready(notifier, Reason::Configured, "nothing has been delivered with this spec yet")
            }
            None => {}
        }
    }

    /// Delivers one, if it is time. Returns how long to wait; absent if the queue is empty.
    async fn attempt(&self, notifier: &ConfigNotifier, target: &Target, attempts: &mut Attempts) -> Option<Duration> {
        if let Some(retry_at) = attempts.retry_at.filter(|time| *time > Instant::now()) {
            return Some(retry_at.saturating_duration_since(Instant::now()));
        }
        let _permit = self.permits.take(&self.key.namespace).await;
        let next = self.queue.next(|status| attempts.failed.get(&key_of(status)).map_or(0, |it| it.0));
        if next.is_empty() {
            attempts.failed.clear();
            return None;
        }
        if !self.fence.is_held() {
            sleep(RETRY).await;
            return Some(Duration::ZERO);
        }
        let item = match self.connector.take_turn(target, next) {
            Ok(item) => item,
            Err(wait) => {
                if wait > LONG_WAIT && attempts.failures == 0 {
                    self.set_ready(notifier, Reason::RateLimited, "deliveries wait, to stay within the host's limits");
                }
                return Some(wait);
            }
        };
        let outcome = Box::pin(self.connector.send(notifier, target, &item)).await;
        let is_given_up = outcome.as_ref().is_err_and(|failure| attempts.gives_up(&item, failure));
        if outcome.is_ok() || is_given_up {
            let dropped = self.queue.change(|status| {
                item.remove_from(status);
                status.dropped += i64::from(is_given_up);
            });
            self.metrics.notified(notifier.spec.kind, "Dropped", dropped);
        }
        let (reason, message) =
            outcome.as_ref().err().map_or((Reason::Delivered, "the last delivery worked"), Undelivered::explain);
        self.metrics.notified(notifier.spec.kind, reason.as_str(), 1);
        self.set_ready(notifier, reason, message);
        attempts.note(outcome.as_ref().err().filter(|_| !is_given_up), target);
        Some(Duration::ZERO)
    }

    fn set_ready(&self, notifier: &ConfigNotifier, reason: Reason, message: &str) {
        let is_ready = matches!(reason, Reason::Configured | Reason::Delivered);
        let generation = notifier.metadata.generation.unwrap_or_default();
        self.queue.change(|status| {
            if !is_ready && ConditionType::Ready.find(&status.conditions).is_none_or(|it| it.reason() != reason) {
                self.events.warning(notifier.object_ref(&()), &reason, message);
            }
            let state = ConditionStatus::from(is_ready);
            status.conditions =
                vec![condition(&status.conditions, generation, ConditionType::Ready, state, &reason, message)];
        });
    }
}

impl Attempts {
    /// A host that takes other statuses and does not find this one has lost the commit, as after a force push.
    fn gives_up(&mut self, item: &Item, failure: &Undelivered) -> bool {
        let mut have_others_gone = false;
        if let Item::Status(status) = item {
            let (failures, deliveries) = self.failed.entry(key_of(status)).or_insert((0, self.deliveries));
            *failures += 1;
            have_others_gone = *deliveries < self.deliveries;
        }
        matches!(failure, Undelivered::Invalid(_)) || (matches!(failure, Undelivered::NotFound(_)) && have_others_gone)
    }

    fn note(&mut self, failure: Option<&Undelivered>, target: &Target) {
        self.failures = failure.map_or(0, |_| self.failures.saturating_add(1));
        self.deliveries += u64::from(failure.is_none());
        let pause = match failure {
            None => Duration::ZERO,
            Some(Undelivered::RateLimited(pause, _)) => {
                target.pause(*pause);
                backoff(self.failures, LONGEST_RETRY)
            }
            Some(Undelivered::CredentialsRefused(_)) => backoff(self.failures, LONGEST_RETRY).max(AFTER_REFUSAL),
            Some(_) => backoff(self.failures, LONGEST_RETRY),
        };
        self.retry_at = Some(Instant::now() + pause);
    }
}
