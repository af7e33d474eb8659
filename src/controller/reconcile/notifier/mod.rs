//! Runs one ConfigNotifier. It only reads the sets' statuses, so no rollout can wait for it.

mod deliveries;
mod queue;
mod target;

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::sleep;

use self::deliveries::Deliveries;
use self::queue::Queue;
pub use self::target::{Connector, Paces};
use super::actions::Actions;
use super::timing::RETRY;
use crate::api::{ConfigNotifier, ConfigNotifierStatus};
use crate::controller::index::Sets;
use crate::controller::metrics::Metrics;
use crate::k8s::{Cache, Events, FairSemaphore, Fence, Key, Listener, WithTimeout, error_message, has_code};
use crate::notification::{Counts, queue_messages, queue_statuses};

/// The time between two looks at the sets.
const LOOK_PAUSE: Duration = Duration::from_millis(700);
const SAVE_PAUSE: Duration = Duration::from_millis(200);
/// After a change of the spec, older events stay unreported, or a wider one would bring up the whole past.
const LOOK_BACK: SignedDuration = SignedDuration::from_secs(5);

pub struct NotifierReconciler {
    pub client: Client,
    pub notifiers: Arc<Cache<ConfigNotifier>>,
    pub sets: Arc<Sets>,
    pub actions: Actions,
    pub connector: Connector,
    pub permits: Arc<FairSemaphore>,
    pub fence: Arc<Fence>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
}

impl NotifierReconciler {
    pub async fn run(self: Arc<Self>, key: Key) {
        let api = Api::<ConfigNotifier>::namespaced(self.client.clone(), &key.namespace);
        // The cache may still lack what the last owner has delivered.
        let stored = loop {
            match api.get(&key.name).with_timeout().await {
                Ok(notifier) => break notifier.status.unwrap_or_default(),
                Err(_) => sleep(RETRY).await,
            }
        };
        let queue = Queue::new(stored);
        let Self { notifiers, connector, permits, fence, events, metrics, .. } = &*self;
        let deliveries = Deliveries { key: &key, queue: &queue, notifiers, connector, permits, fence, events, metrics };
        tokio::select! {
            () = self.keep_looking(&key, &queue) => {}
            () = self.keep_saving(&key, &api, &queue) => {}
            () = deliveries.run() => {}
        }
    }

    async fn keep_looking(&self, key: &Key, queue: &Queue) {
        let mut listener = Listener::to(key, &[&self.notifiers.changed]);
        for notifier in [&self.sets.any_changed, &self.actions.namespaces.changed] {
            listener.add(notifier, Key::cluster_scoped(&key.namespace));
        }
        let mut counts = Counts::default();
        while let Some(notifier) = self.notifiers.get(key) {
            let dropped = queue.change(|status| self.look(&notifier, status, &mut counts));
            self.metrics.notified(notifier.spec.kind, "Dropped", dropped);
            sleep(LOOK_PAUSE).await;
            if !counts.is_unsettled {
                listener.wait().await;
            }
        }
    }

    fn look(&self, notifier: &ConfigNotifier, status: &mut ConfigNotifierStatus, counts: &mut Counts) {
        let (now, generation) = (Timestamp::now(), notifier.metadata.generation.unwrap_or_default());
        if status.observed_generation < generation {
            status.since = match status.since {
                Some(since) => now.checked_sub(LOOK_BACK).ok().max(Some(since)),
                None => Some(notifier.creation_timestamp().map_or(now, |time| time.0)),
            };
            status.observed_generation = generation;
        }
        let sets = self.sets.in_namespace(&notifier.namespace().unwrap_or_default(), |set| notifier.reports(set));
        if notifier.spec.kind.posts_statuses() {
            (status.messages, status.reported) = Default::default();
            queue_statuses(notifier.spec.kind, &sets, status, counts);
        } else {
            status.statuses.clear();
            queue_messages(notifier, &sets, |set| self.actions.signed(set), status, counts, now);
        }
    }

    async fn keep_saving(&self, key: &Key, api: &Api<ConfigNotifier>, queue: &Queue) {
        let mut changes = queue.changes();
        while let Some(notifier) = self.notifiers.get(key) {
            let status = changes.borrow_and_update().clone();
            if notifier.status.as_ref() == Some(&status) {
                drop(changes.changed().await);
                continue;
            }
            let updated = ConfigNotifier { status: Some(status), ..ConfigNotifier::clone(&notifier) };
            match api.replace_status(&key.name, &PostParams::default(), &updated).with_timeout().await {
                Ok(written) => {
                    self.notifiers.wrote(written);
                    sleep(SAVE_PAUSE).await;
                    drop(changes.changed().await);
                }
                Err(error) => {
                    if !has_code(&error, 409) {
                        tracing::warn!(error = %error_message(&error), "cannot write the status of ConfigNotifier {key}");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }
}
