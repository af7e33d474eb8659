//! Tells a set that this replica's webhook refuses its pods, and when it no longer would.
//!
//! A workload tries again ever more rarely, at last every 1,000 s. So a refused pod is kept, and tried here on every
//! change that may cure it. Anyone who reaches the webhook can make a refusal up, so it counts only once its
//! workload has an event about it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Event;
use kube::api::{ListParams, PostParams};
use kube::core::DynamicObject;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::injection::Injector;
use crate::api::{ConfigMapSet, RefusedPods};
use crate::controller::index::{PodInfo, PodWatch, PodWatches, Pods, Sets, controller_of, workload};
use crate::k8s::{Key, WithTimeout, error_message, has_code};
use crate::rollout::clip;

const RECHECK: Duration = Duration::from_secs(1);
const MAX_WORKLOADS: usize = 128;
const MAX_IN_NAMESPACE: usize = 16;
/// A larger pod is not kept, and so its refusal ends only with a new pod, a new spec or time.
const MAX_POD_BYTES: usize = 64 << 10;
const MAX_MESSAGE: usize = 1024;
/// How long the workload's event may take.
const EVENT_DELAY: SignedDuration = SignedDuration::from_secs(5);
const SLACK: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_secs(1000);

#[derive(Clone)]
struct Refusal {
    /// As JSON, which is several times smaller.
    pod: Option<Arc<str>>,
    message: String,
    /// The sets that selected it, with the generation that each had.
    sets: BTreeMap<String, i64>,
    /// The uid of the pod's controller, and whether that has had its event.
    owner: String,
    is_confirmed: bool,
    first: Timestamp,
    last: Timestamp,
}

impl Refusal {
    /// Each pause of a workload is about as long as all before it together.
    fn until(&self) -> Timestamp {
        let pause = self.last.duration_since(self.first).saturating_mul(2).min(LONGEST_BACKOFF);
        self.last.saturating_add(pause + SLACK).unwrap_or(self.last)
    }
}

/// By namespace and workload.
#[derive(Default)]
pub struct Refusals {
    known: Mutex<BTreeMap<Key, Refusal>>,
    added: Notify,
}

impl Refusals {
    pub fn note(&self, namespace: &str, pod: &DynamicObject, sets: &[Arc<ConfigMapSet>], message: &str) {
        let (key, now) = (Key::new(namespace, &workload(&pod.metadata)), Timestamp::now());
        let owner = controller_of(&pod.metadata);
        let is_uid = |uid: &String| uid.len() <= 64 && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        let Some(owner) = owner.map(|owner| owner.uid.clone()).filter(|uid| is_uid(uid) && !sets.is_empty()) else {
            return;
        };
        let text = serde_json::to_string(pod).ok().filter(|text| text.len() <= MAX_POD_BYTES);
        let mut known = self.known.lock();
        let before = known.get(&key).map(|before| (before.first, before.is_confirmed && before.owner == owner));
        let is_full = known.len() >= MAX_WORKLOADS
            || known.keys().filter(|it| it.namespace == namespace).count() >= MAX_IN_NAMESPACE;
        if before.is_some() || !is_full {
            let sets = sets.iter().map(|set| (set.name_any(), set.metadata.generation.unwrap_or(0))).collect();
            let (pod, message, (first, is_confirmed)) =
                (text.map(Arc::from), clip(message, MAX_MESSAGE), before.unwrap_or((now, false)));
            known.insert(key, Refusal { pod, message, sets, owner, is_confirmed, first, last: now });
            self.added.notify_one();
        }
    }

    /// Unless the workload has tried again since.
    fn forget(&self, key: &Key, refusal: &Refusal) {
        self.known.lock().retain(|other, newest| other != key || newest.last != refusal.last);
    }
}

/// Writes the refusals that the webhook has noted into their sets' status.
pub struct RefusalReporter {
    pub client: Client,
    pub refusals: Arc<Refusals>,
    pub injector: Injector,
    pub sets: Arc<Sets>,
    pub pod_watches: Arc<PodWatches>,
}

impl RefusalReporter {
    /// Returns whether it counts.
    async fn confirm(&self, key: &Key, refusal: &Refusal) -> bool {
        let about = ListParams::default().fields(&format!("involvedObject.uid={},type=Warning", refusal.owner));
        let events = Api::<Event>::namespaced(self.client.clone(), &key.namespace).list(&about).with_timeout().await;
        let events = events
            .inspect_err(|error| tracing::warn!(error = %error_message(error), "cannot read the events of {key}"));
        let is_confirmed = events
            .into_iter()
            .flatten()
            .any(|event| event.message.is_some_and(|text| text.contains(".pods.cmset.dev")));
        if is_confirmed {
            let mut known = self.refusals.known.lock();
            if let Some(newest) = known.get_mut(key).filter(|it| it.owner == refusal.owner) {
                newest.is_confirmed = true;
            }
        } else if Timestamp::now().duration_since(refusal.last) > EVENT_DELAY {
            self.refusals.forget(key, refusal);
        }
        is_confirmed
    }

    pub async fn run(self) {
        // By namespace, while a confirmed refusal there stands.
        let mut watches: BTreeMap<String, Arc<PodWatch>> = BTreeMap::new();
        loop {
            let known = self.refusals.known.lock().clone();
            watches.retain(|namespace, _| known.keys().any(|key| key.namespace == *namespace));
            if known.is_empty() {
                self.refusals.added.notified().await;
                continue;
            }
            for (key, refusal) in known {
                if !refusal.is_confirmed && !self.confirm(&key, &refusal).await {
                    continue;
                }
                let watch = watches
                    .entry(key.namespace.clone())
                    .or_insert_with(|| self.pod_watches.shared(Some(&key.namespace)));
                if tokio::time::timeout(RECHECK, watch.pods.filled()).await.is_err() {
                    continue;
                }
                let (mut is_written, mut stands) = (true, false);
                let current_refusal = self.current_refusal(&watch.pods, &key, &refusal);
                for (set, generation) in
                    refusal.sets.iter().filter_map(|(name, at)| Some((self.sets.get(&key.sibling(name))?, at)))
                {
                    let is_known = refusal.pod.is_some() || set.metadata.generation == Some(*generation);
                    let message = current_refusal.as_deref().filter(|_| is_known);
                    stands |= message.is_some();
                    is_written &= self.write_status(&set, &key.name, &refusal, message).await;
                }
                if is_written && !stands {
                    self.refusals.forget(&key, &refusal);
                }
            }
            tokio::time::sleep(RECHECK).await;
        }
    }

    /// What the webhook would answer now, unless it would admit the pod, or the workload has given up or got a pod.
    fn current_refusal(&self, pods: &Pods, key: &Key, refusal: &Refusal) -> Option<String> {
        // Creation times keep only whole seconds, and a pod of the same second may have been the last to fit a quota.
        let is_newer = |pod: &PodInfo| pod.created > refusal.last && *pod.workload == key.name;
        if Timestamp::now() >= refusal.until() || !pods.in_namespace(&key.namespace, is_newer).is_empty() {
            return None;
        }
        let Some(pod) = refusal.pod.as_ref().and_then(|text| serde_json::from_str::<DynamicObject>(text).ok()) else {
            return Some(refusal.message.clone());
        };
        let sets = Some(self.sets.selecting(&key.namespace, pod.labels())).filter(|sets| !sets.is_empty())?;
        self.injector.patch_for(&key.namespace, &pod, &sets).err().map(|message| clip(&message, MAX_MESSAGE))
    }

    /// Returns whether the status is as it should be. It names one workload at a time, so two do not take turns.
    async fn write_status(&self, set: &ConfigMapSet, workload: &str, refusal: &Refusal, message: Option<&str>) -> bool {
        let mut status = set.status.clone().unwrap_or_default();
        let (generation, until) = (set.metadata.generation.unwrap_or(0), refusal.until());
        status.refused_pods = match (status.refused_pods.take(), message) {
            (None, None) => return true,
            (Some(shown), _) if shown.workload != workload => return true,
            (Some(_), None) => None,
            (Some(shown), Some(_))
                if shown.generation == generation && shown.until.duration_until(until) < SLACK / 2 =>
            {
                return true;
            }
            (shown, Some(message)) => {
                let since = shown.map_or(refusal.first, |shown| shown.since);
                Some(RefusedPods { workload: workload.into(), message: message.into(), generation, since, until })
            }
        };
        let Key { namespace, name } = Key::of(&set.metadata);
        let (api, updated) = (
            Api::<ConfigMapSet>::namespaced(self.client.clone(), &namespace),
            ConfigMapSet { status: Some(status), ..set.clone() },
        );
        let written = api.replace_status(&name, &PostParams::default(), &updated).with_timeout().await;
        if let Some(error) = written.as_ref().err().filter(|error| !has_code(error, 409)) {
            tracing::warn!(error = %error_message(error), "cannot write the status of ConfigMapSet {namespace}/{name}");
        }
        written.map(|set| self.sets.wrote(set)).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_outlasts_each_pause_of_a_workload_that_backs_off() {
        let (first, mut pause) = (Timestamp::UNIX_EPOCH, SignedDuration::from_millis(5));
        let mut refusal = Refusal {
            pod: None,
            message: String::new(),
            sets: BTreeMap::new(),
            owner: String::new(),
            is_confirmed: true,
            first,
            last: first,
        };
        assert_eq!(refusal.until(), first + SLACK);
        for _ in 0..30 {
            assert!(refusal.last + pause < refusal.until());
            (refusal.last, pause) = (refusal.last + pause, (pause * 2).min(LONGEST_BACKOFF));
        }
    }
}
