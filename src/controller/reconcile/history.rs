//! Writes a set's ConfigHistory later, in batches, from the statuses that the set has had. No rollout waits for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::actions::Actions;
use crate::api::{ConfigHistory, ConfigHistorySpec, ConfigMapSet, Reason};
use crate::controller::index::Sets;
use crate::controller::metrics::Metrics;
use crate::history::Snapshot;
use crate::k8s::{Activity, Events, FairSemaphore, Key, Listener, WithTimeout, error_message, has_code};

/// What happens to a change within this time becomes one write.
const COALESCE: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// While writes fail, the oldest are lost beyond this.
const MAX_PENDING: usize = 32;

type Seen = (Arc<Snapshot>, Timestamp);

/// The statuses that have not been written into the history yet.
#[derive(Default)]
struct Pending {
    queue: Mutex<VecDeque<Seen>>,
    added: Notify,
    /// The write waits for nothing.
    urgent: Notify,
}

impl Pending {
    fn add(&self, snapshot: Arc<Snapshot>, last: Option<&Snapshot>) {
        let mut queue = self.queue.lock();
        // Whoever acts is likely to look at the history next.
        let has_acted = last.is_some_and(|last| last.actions != snapshot.actions);
        let could_be_lost = queue.len() >= MAX_PENDING / 2
            || queue.back().is_some_and(|(before, _)| snapshot.omits_a_change_of(before));
        if has_acted || could_be_lost {
            self.urgent.notify_one();
        }
        queue.push_back((snapshot, Timestamp::now()));
        let surplus = queue.len().saturating_sub(MAX_PENDING);
        queue.drain(..surplus);
        self.added.notify_one();
    }

    fn remove(&self, written: &[Seen]) {
        self.queue.lock().retain(|(it, _)| !written.iter().any(|(written, _)| Arc::ptr_eq(it, written)));
    }
}

pub struct HistoryReconciler {
    pub client: Client,
    pub sets: Arc<Sets>,
    pub actions: Actions,
    pub writes: Arc<FairSemaphore>,
    pub activity: Arc<Activity>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
}

impl HistoryReconciler {
    pub async fn run(&self, key: &Key) {
        let pending = Pending::default();
        tokio::select! {
            () = self.observe(key, &pending) => {}
            () = self.keep_writing(key, &pending) => {}
        }
    }

    async fn observe(&self, key: &Key, pending: &Pending) {
        let mut listener = Listener::to(key, &[&self.sets.changed]);
        listener.add(&self.actions.namespaces.changed, Key::cluster_scoped(&key.namespace));
        let mut last: Option<Arc<Snapshot>> = None;
        while let Some(set) = self.sets.get(key) {
            let actions = self.actions.signed(&set);
            if let Some(snapshot) = Snapshot::of(&set, actions).filter(|it| last.as_deref() != Some(it)).map(Arc::new) {
                pending.add(snapshot.clone(), last.as_deref());
                last = Some(snapshot);
            }
            listener.wait().await;
        }
    }

    async fn keep_writing(&self, key: &Key, pending: &Pending) {
        let mut pause = COALESCE;
        loop {
            pending.added.notified().await;
            let later = async {
                sleep(COALESCE).await;
                self.activity.quiet(Instant::now()).await;
            };
            tokio::select! {
                () = later => {}
                () = pending.urgent.notified() => {}
            }
            let permit = self.writes.take(&key.namespace).await;
            let seen = Vec::from(pending.queue.lock().clone());
            let Some(set) = self.sets.get(key).filter(|_| !seen.is_empty()) else { continue };
            let outcome = Box::pin(self.write(&set, &seen)).await;
            drop(permit);
            let Err(error) = outcome else {
                pending.remove(&seen);
                pause = COALESCE;
                continue;
            };
            if !has_code(&error, 409) {
                self.metrics.history_failures.inc();
                let message = format!("cannot write its ConfigHistory, and will try again: {}", error_message(&error));
                self.events.warning(set.object_ref(&()), Reason::HistoryNotWritten, &message);
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_RETRY);
            pending.added.notify_one();
        }
    }

    /// A restored record is adopted, so that it goes when its set does.
    async fn write(&self, set: &ConfigMapSet, seen: &[Seen]) -> Result<(), kube::Error> {
        let Key { namespace, name } = Key::of(&set.metadata);
        let (api, params) = (Api::<ConfigHistory>::namespaced(self.client.clone(), &namespace), PostParams::default());
        let found = api.get_opt(&name).with_timeout().await?;
        let mut record = found.clone().unwrap_or_else(|| ConfigHistory::new(&name, ConfigHistorySpec::default()));
        record.metadata.owner_references = Some(set.owner_ref(&()).into_iter().collect());
        seen.iter().for_each(|(snapshot, time)| snapshot.add_to(&mut record.spec, *time));
        match found {
            Some(found) if (&found.spec, &found.metadata) == (&record.spec, &record.metadata) => Ok(()),
            Some(_) => api.replace(&name, &params, &record).with_timeout().await.map(drop),
            None => api.create(&params, &record).with_timeout().await.map(drop),
        }
    }
}
