//! Looks after a set's stored revisions: their owner, their marks, and their collection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::time::Instant;

use crate::api::{ConfigMapSet, ConfigMapSetStatus, ConfigRevision, RevisionName, keys};
use crate::controller::delivery::{Contents, SessionTable};
use crate::controller::index::{Chunk, Revisions};
use crate::controller::reconcile::marks::{is_owned, label, restored_marks};
use crate::controller::reconcile::snapshot::PodSnapshot;
use crate::inject::VALIDATOR_PREFIX;
use crate::k8s::{FairSemaphore, Key, WithTimeout, delete};
use crate::rollout;
use crate::store::{is_shared, shared_prefix};

/// How long a new owner puts collection off for pods that it has not heard from. After that it goes by the status.
const REPORT_TIMEOUT: Duration = Duration::from_secs(60);

/// One write, to the object of that name.
#[derive(Debug, PartialEq)]
enum Write {
    DeleteRecord(String),
    /// Also adopts it.
    MarkRecord(String, Option<&'static str>),
    DeleteChunk(String),
    AdoptChunk(String),
    /// Those of these shared ConfigMaps that no record names.
    DeleteUnnamed(Vec<String>),
}

#[derive(Debug, Default, PartialEq)]
struct Plan {
    writes: Vec<Write>,
    /// Whether something might go, once every pod has reported.
    awaits_reports: bool,
}

/// `building` has the revisions that the source gives and the status may not name yet. `retained` is given every
/// revision, newest first, and returns those to keep if it can tell.
fn plan(
    (set, status): (&ConfigMapSet, &ConfigMapSetStatus),
    stored: &Revisions,
    building: &BTreeSet<&RevisionName>,
    retained: impl FnOnce(&[RevisionName]) -> Option<BTreeSet<RevisionName>>,
) -> Plan {
    let key = Key::of(&set.metadata);
    let revisions = stored.of_set(&key);
    // Adoption rewrites a mark, so the status must have taken it in first.
    if rollout::restore(status.clone(), &restored_marks(set, &revisions)) != *status {
        return Plan::default();
    }
    let mut revisions: Vec<(RevisionName, Arc<ConfigRevision>)> =
        revisions.into_iter().filter_map(|revision| Some((revision.name_any().parse().ok()?, revision))).collect();
    // A revert makes an old revision the newest, and creation times keep only whole seconds.
    revisions
        .sort_by_key(|(name, _)| status.history.iter().position(|entry| entry.revision == *name).unwrap_or(usize::MAX));
    let names: Vec<RevisionName> = revisions.iter().map(|(name, _)| name.clone()).collect();
    let chunks = chunks_of(stored, &key);
    let shared = stored.chunks.find(&key.sibling(&shared_prefix(&key.name)), |it| is_shared(&key.name, &it.name_any()));
    let mut named = BTreeMap::<String, Vec<RevisionName>>::new();
    for (name, revision) in revisions.iter().filter(|_| !shared.is_empty()) {
        revision.spec.config_maps.iter().for_each(|chunk| named.entry(chunk.clone()).or_default().push(name.clone()));
    }
    // One that the set does not own has been restored, and its record may be on its way.
    let is_left_over = |chunk: &Chunk| !named.contains_key(&chunk.name_any()) && is_owned(&chunk.metadata, set);
    // Looking at every pod is the costly part, and is needed only if something could go.
    let has_surplus = names.len() > usize::try_from(set.spec.revision_history_limit).unwrap_or_default()
        || chunks.iter().any(|(name, _)| !names.contains(name))
        || shared.iter().any(|chunk| is_left_over(chunk));
    let retained = if has_surplus { retained(&names) } else { None };
    let is_kept = |name: &RevisionName| {
        building.contains(name) || retained.as_ref().is_none_or(|retained| retained.contains(name))
    };

    let (marks, mut writes) = (rollout::marks(status), Vec::new());
    // The old stable loses its mark before the new one gets it, so that no backup has two.
    revisions.sort_by_key(|(name, _)| marks.contains_key(name));
    for (name, revision) in &revisions {
        let mark = marks.get(name).copied().map(label);
        if !is_kept(name) {
            writes.push(Write::DeleteRecord(name.to_string()));
        } else if revision.labels().get(keys::MARK).map(String::as_str) != mark || !is_owned(&revision.metadata, set) {
            writes.push(Write::MarkRecord(name.to_string(), mark));
        }
    }
    for (name, chunk) in chunks {
        if !is_kept(&name) {
            writes.push(Write::DeleteChunk(chunk.name_any()));
        } else if !is_owned(&chunk.metadata, set) {
            writes.push(Write::AdoptChunk(chunk.name_any()));
        }
    }
    let is_named_by = |chunk: &Chunk, kept: bool| {
        named.get(&chunk.name_any()).is_some_and(|by| by.iter().any(|it| is_kept(it) == kept))
    };
    let (used, unused): (Vec<_>, Vec<_>) = shared.iter().partition(|chunk| is_named_by(chunk, true));
    writes.extend(used.iter().filter(|it| !is_owned(&it.metadata, set)).map(|it| Write::AdoptChunk(it.name_any())));
    let unused =
        unused.into_iter().filter(|chunk| retained.is_some() && (is_left_over(chunk) || is_named_by(chunk, false)));
    let unused: Vec<String> = unused.map(|chunk| chunk.name_any()).collect();
    if !unused.is_empty() {
        writes.push(Write::DeleteUnnamed(unused));
    }
    Plan { writes, awaits_reports: has_surplus && retained.is_none() }
}

/// A ConfigMap counts only if its name is one that the store gives, since anyone may copy a label.
fn chunks_of(stored: &Revisions, set: &Key) -> Vec<(RevisionName, Arc<Chunk>)> {
    let chunks = stored.chunks.find(&set.sibling(&format!("{}-", set.name)), |_| true).into_iter();
    let of_revision = |chunk: Arc<Chunk>| {
        let (revision, index) = chunk.metadata.name.as_deref()?.rsplit_once('-')?;
        let revision: RevisionName = revision.parse().ok()?;
        (revision.set() == set.name && index.parse::<u32>().is_ok()).then_some((revision, chunk))
    };
    chunks.filter_map(of_revision).collect()
}

pub struct Collector {
    pub client: Client,
    pub revisions: Arc<Revisions>,
    pub sessions: Arc<SessionTable>,
    pub contents: Arc<Contents>,
    pub writes: Arc<FairSemaphore>,
    /// When this replica took over.
    pub since: Instant,
}

impl Collector {
    /// Returns whether it had to wait for pods to report.
    pub async fn collect(&self, set: &ConfigMapSet, building: &BTreeSet<&RevisionName>) -> Result<bool, kube::Error> {
        self.remove_stray_validators(&Key::of(&set.metadata)).await?;
        let Some(status) = set.status.as_ref().filter(|status| status.observed_generation >= 0) else {
            return Ok(false);
        };
        let plan = plan((set, status), &self.revisions, building, |names| {
            let pods = PodSnapshot::take(&self.sessions, set).states();
            rollout::retained(set, &pods, names, self.since.elapsed() < REPORT_TIMEOUT)
        });
        for write in plan.writes {
            self.write(set, write).await?;
        }
        self.forget_contents(set, status, building);
        Ok(plan.awaits_reports)
    }

    async fn write(&self, set: &ConfigMapSet, write: Write) -> Result<(), kube::Error> {
        let (namespace, params) = (set.namespace().unwrap_or_default(), PatchParams::default());
        let records = Api::<ConfigRevision>::namespaced(self.client.clone(), &namespace);
        let chunks = Api::<Chunk>::namespaced(self.client.clone(), &namespace);
        // A restored set has a new uid, and finds its revisions by their label.
        let mut adoption = json!({"metadata": {"ownerReferences": Vec::from_iter(set.owner_ref(&()))}});
        match write {
            Write::DeleteRecord(name) => delete(&records, &name).await?,
            Write::DeleteChunk(name) => delete(&chunks, &name).await?,
            Write::DeleteUnnamed(names) => {
                // The cache may still lack a record that shares one.
                let own = ListParams::default().labels(&format!("{}={}", keys::SET, set.name_any()));
                let all = records.list(&own).with_timeout().await?;
                let named: BTreeSet<&String> = all.iter().flat_map(|record| &record.spec.config_maps).collect();
                for name in names.iter().filter(|name| !named.contains(name)) {
                    delete(&chunks, name).await?;
                }
            }
            Write::MarkRecord(name, mark) => {
                adoption["metadata"]["labels"] = json!({keys::MARK: mark});
                self.revisions
                    .records
                    .wrote(records.patch(&name, &params, &Patch::Merge(adoption)).with_timeout().await?);
            }
            Write::AdoptChunk(name) => {
                self.revisions
                    .chunks
                    .wrote(chunks.patch(&name, &params, &Patch::Merge(adoption)).with_timeout().await?);
            }
        }
        Ok(())
    }

    /// All but targets and stable revisions are read from the cluster again if a pod asks for them.
    fn forget_contents(&self, set: &ConfigMapSet, status: &ConfigMapSetStatus, building: &BTreeSet<&RevisionName>) {
        let versions = status.versions.iter().flat_map(|version| [&version.target_revision, &version.stable_revision]);
        let served: Vec<_> =
            [&status.target_revision, &status.stable_revision].into_iter().chain(versions).flatten().collect();
        self.contents.forget(&set.uid().unwrap_or_default(), |name| building.contains(name) || served.contains(&name));
    }

    /// Deletes validators' pods that nothing waits for, such as an earlier owner's.
    async fn remove_stray_validators(&self, set: &Key) -> Result<(), kube::Error> {
        for pod in self.sessions.pods.find(&set.sibling(VALIDATOR_PREFIX), |pod| !pod.terminating) {
            if pod.labels.get(keys::VALIDATES) == Some(&set.name) && self.sessions.candidates.get(&pod.key).is_none() {
                delete(&Api::<Pod>::namespaced(self.client.clone(), &set.namespace), &pod.key.name).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::controller::samples::{metadata, object, revision, set};

    fn part(digit: char) -> String {
        format!("web-part-{}", digit.to_string().repeat(32))
    }

    /// The revisions `a`, `b` and `c` of a set that keeps two, and whose stable one is `b`.
    fn stored(owner: &str, marked: char) -> (ConfigMapSet, Revisions) {
        let status = json!({"observedGeneration": 1, "stableRevision": revision('b'), "targetRevision": revision('b')});
        let (web, stored) = (set(json!({"spec": {"revisionHistoryLimit": 2}, "status": status})), Revisions::default());
        for digit in ['a', 'b', 'c'] {
            let owner =
                json!({"apiVersion": "cmset.dev/v1alpha1", "kind": "ConfigMapSet", "name": "web", "uid": owner});
            let labels = json!({keys::SET: "web", keys::MARK: (digit == marked).then_some("stable")});
            let own = json!({"metadata": {"labels": labels, "ownerReferences": [owner]}});
            let digest = format!("sha256:{}", digit.to_string().repeat(64));
            let spec = json!({"digest": digest, "files": 1, "size": 1, "storedSize": 1, "configMaps": [part(digit), part('e')]});
            let record: Value = json!({"metadata": metadata(revision(digit).as_str()), "spec": spec});
            stored.records.insert(object::<ConfigRevision>(record, own.clone()));
            stored
                .chunks
                .insert(object::<Chunk>(json!({"metadata": metadata(&format!("{}-0", revision(digit)))}), own));
        }
        (web, stored)
    }

    fn planned((set, stored): &(ConfigMapSet, Revisions), building: &str, retained: Option<&str>) -> Plan {
        let building: Vec<_> = building.chars().map(revision).collect();
        let retained = retained.map(|digits| digits.chars().map(revision).collect());
        plan((set, set.status.as_ref().unwrap()), stored, &building.iter().collect(), |_| retained)
    }

    #[test]
    fn a_revision_goes_only_if_nothing_builds_or_retains_it_and_every_pod_has_reported() {
        let cluster = stored("uid-web", 'b');
        cluster.1.chunks.insert(object::<Chunk>(json!({"metadata": metadata("web-users-own")}), json!({})));
        let deletions =
            [Write::DeleteRecord(revision('a').to_string()), Write::DeleteChunk(format!("{}-0", revision('a')))];

        assert_eq!(planned(&cluster, "c", Some("b")), Plan { writes: deletions.into(), awaits_reports: false });
        assert_eq!(planned(&cluster, "", None), Plan { writes: Vec::new(), awaits_reports: true });
    }

    #[test]
    fn a_shared_config_map_goes_only_with_the_last_revision_that_names_it() {
        let cluster = stored("uid-web", 'b');
        let owners = cluster.1.records.all()[0].metadata.owner_references.clone();
        for name in "abcef".chars().map(part).chain(["web-part-of-the-users".into()]) {
            let owned = json!({"metadata": {"ownerReferences": owners}});
            cluster.1.chunks.insert(object::<Chunk>(json!({"metadata": metadata(&name)}), owned));
        }
        // Restored ahead of its record.
        cluster.1.chunks.insert(object::<Chunk>(json!({"metadata": metadata(&part('d'))}), json!({})));
        let last = |retained| planned(&cluster, "c", retained).writes.pop();
        assert_eq!(last(Some("b")), Some(Write::DeleteUnnamed(vec![part('a'), part('f')])));
        assert_eq!(last(None), None);
    }

    #[test]
    fn the_old_stable_revision_loses_its_mark_before_the_new_one_gets_it() {
        let marks =
            [('c', None), ('b', Some("stable"))].map(|(digit, it)| Write::MarkRecord(revision(digit).to_string(), it));
        assert_eq!(planned(&stored("uid-web", 'c'), "", Some("abc")).writes, marks);
    }

    #[test]
    fn a_restored_set_adopts_its_records_and_their_content() {
        let writes = planned(&stored("before the restore", 'b'), "", Some("abc")).writes;
        let chunks = writes.iter().filter(|write| matches!(write, Write::AdoptChunk(_))).count();
        assert_eq!((writes.len(), chunks), (6, 3), "{writes:?}");
    }
}
