//! From a ref to a stored revision, building each commit once.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::blame::Tip;
use super::build::{BuildError, Builder, BuiltRevision, Origin};
use super::config_map::Watched;
use super::failure::Failure;
use super::reservation::Reservation;
use super::stored::{Stored, Verifier};
use crate::api::{
    Change, CommitId, ConfigMapSet, GitRef, GitSource, RevisionName, SourceError, SourceReason, Version, VersionStatus,
    is_commit_prefix,
};
use crate::controller::index::Repositories;
use crate::controller::reconcile::repository::{Access, RefQuery, Repository};
use crate::git::ReadSet;
use crate::k8s::{Key, Listener, Registry};
use crate::revision::fingerprint;
use crate::rollout::{Candidate, Resolution, expanded, remembered, settings};

const LONGEST_RETRY: Duration = Duration::from_secs(300);

struct LastBuild {
    outcome: Result<BuiltRevision, BuildError>,
    at: Instant,
    /// Whether the present pass has used it.
    used: bool,
    /// How often a server had failed this build before, in a row.
    download_failures: u32,
}

impl LastBuild {
    fn read_set(&self) -> Option<&ReadSet> {
        self.outcome.as_ref().ok()?.read_set.as_ref()
    }

    fn failure(&self) -> Option<&Failure> {
        if let Err(BuildError::Failed(failure)) = &self.outcome { Some(failure) } else { None }
    }

    fn queued_bytes(&self) -> Option<u64> {
        if let Err(BuildError::Queued(bytes)) = self.outcome { Some(bytes) } else { None }
    }

    /// How long until a failure is worth another attempt, if it ever is.
    fn retry_in(&self) -> Option<Duration> {
        let first = self.failure()?.retry_after?;
        let pause = first.saturating_mul(1 << self.download_failures.min(8)).min(LONGEST_RETRY).max(first);
        Some(pause.saturating_sub(self.at.elapsed()))
    }
}

/// Each method gives `None` while it waits for a fetch, a watch or memory.
pub struct Resolver<'a> {
    builder: &'a Builder,
    repositories: &'a Repositories,
    running: &'a Registry<Repository>,
    key: &'a Key,
    /// Absent until its task runs.
    repository: Option<Arc<Repository>>,
    /// The repository's, as of the last pass.
    access: Option<Arc<Access>>,
    config_map: Option<Watched>,
    stored: Stored<'a>,
    reservation: Reservation,
    /// What the builds were made with, beside their commit.
    inputs: String,
    /// By commit, or by the ConfigMap's version.
    builds: HashMap<String, LastBuild>,
}

fn pinned(set: &ConfigMapSet, reference: &GitRef, sha: Option<&str>) -> GitRef {
    GitRef { commit: sha.map(|sha| expanded(set, sha)), ..reference.clone() }
}

fn ref_query(set: &ConfigMapSet, reference: &GitRef) -> RefQuery {
    RefQuery::Ref(pinned(set, reference, reference.commit.as_deref()))
}

fn pin_query(set: &ConfigMapSet, git: &GitSource, sha: &str) -> RefQuery {
    RefQuery::Within(pinned(set, &git.reference, Some(sha)))
}

impl<'a> Resolver<'a> {
    pub fn new(
        key: &'a Key,
        builder: &'a Builder,
        verifier: &'a Verifier,
        repositories: &'a Repositories,
        running: &'a Registry<Repository>,
    ) -> Self {
        let stored = Stored::new(verifier, key);
        Self {
            builder,
            repositories,
            running,
            key,
            repository: None,
            access: None,
            config_map: None,
            stored,
            reservation: Reservation::new(builder.validator_memory.clone(), key.clone()),
            inputs: String::new(),
            builds: HashMap::new(),
        }
    }

    /// The commits of revisions that pods may have to go back to, and that are no longer whole in the cluster.
    pub async fn lost(&mut self, set: &ConfigMapSet) -> Vec<RefQuery> {
        let Some((status, git)) = set.status.as_ref().zip(set.spec.source.git.as_ref()) else { return Vec::new() };
        let in_history = |revision: &RevisionName| {
            let mut entries = status.history.iter().filter(|entry| entry.settings == settings(set));
            let change = &entries.find(|entry| entry.revision == *revision)?.change;
            Some(pinned(set, &git.reference, Some(change.tip.as_ref().or(change.commit.as_ref())?.as_str())))
        };
        let of_version = |version: &VersionStatus| {
            let reference = set.spec.versions.iter().find(|it| it.name == version.name)?.reference.as_ref()?;
            Some(pinned(set, reference, Some(version.progress.stable_commit.as_ref()?.as_str())))
        };
        let main = [&status.stable_revision, &status.progress.previous_revision].into_iter().flatten();
        let versions = status.versions.iter().filter_map(|version| {
            let revision = version.stable_revision.as_ref()?;
            Some((revision, in_history(revision).or_else(|| of_version(version))?))
        });
        let fallbacks = main.filter_map(|revision| Some((revision, in_history(revision)?))).chain(versions);
        let mut lost = Vec::new();
        for (revision, reference) in Vec::from_iter(fallbacks) {
            if !self.stored.is_intact(revision).await {
                lost.push(RefQuery::Lost(reference));
            }
        }
        lost
    }

    pub async fn rebuild(&mut self, set: &ConfigMapSet, lost: &RefQuery) {
        if let Some(git) = &set.spec.source.git {
            self.commit(set, git, None, lost.clone(), None).await;
        }
    }

    /// Starts a pass, and asks for everything that it needs in one fetch. The listener is woken by the answers.
    pub fn begin(&mut self, set: &ConfigMapSet, pins: &BTreeSet<String>, lost: &[RefQuery], listener: &mut Listener) {
        let source = &set.spec.source;
        let repository = source.git.as_ref().and_then(|git| self.running.get(&self.key.sibling(&git.repository)));
        repository.iter().for_each(|repository| listener.add(&repository.answered, self.key.clone()));
        let access = repository.as_ref().and_then(|repository| repository.access()).or(self.access.clone());
        if std::mem::replace(&mut self.access, access.clone()) != access {
            self.builds.retain(|_, build| build.retry_in().is_none());
        }
        let inputs = fingerprint(&(
            settings(set),
            &set.spec.source.max_size,
            (&set.spec.validate, &set.spec.env, set.spec.is_mounted(), set.spec.sops_globs()),
            self.builder.credentials.identities(set),
            access.map(|access| access.linked).unwrap_or_default(),
        ));
        if std::mem::replace(&mut self.inputs, inputs.clone()) != inputs {
            self.builds.clear();
            self.stored.forget_keys();
        }
        listener.add(&self.reservation.granted, self.key.clone());
        if self.reservation.is_granted() {
            self.builds.retain(|_, build| build.queued_bytes().is_none());
        }
        self.builds.values_mut().for_each(|build| build.used = false);

        if let Some(left) =
            self.repository.take().filter(|old| repository.as_ref().is_none_or(|new| !Arc::ptr_eq(old, new)))
        {
            left.want(&self.key.name, BTreeSet::new());
        }
        if let (Some(git), Some(repository)) = (&source.git, &repository) {
            let refs =
                set.spec.versions.iter().filter_map(|version| version.reference.as_ref()).chain([&git.reference]);
            let pins = pins.iter().filter(|sha| is_commit_prefix(sha)).map(|sha| pin_query(set, git, sha));
            repository.want(
                &self.key.name,
                refs.map(|reference| ref_query(set, reference)).chain(pins).chain(lost.iter().cloned()).collect(),
            );
        }
        self.repository = repository;
        let name = source.config_map.as_ref().map(|source| source.name.as_str());
        if self.config_map.as_ref().map(Watched::name) != name {
            self.config_map = name.map(|name| Watched::start(&self.builder.client, self.key.sibling(name), listener));
        }
    }

    /// Ends a pass; returns when a failed build is worth another attempt.
    pub fn finish(&mut self) -> Option<Duration> {
        // During an outage none is used, and the builds that succeeded will be wanted again after it.
        let is_outage = !self.builds.values().any(|build| build.used);
        self.builds.retain(|_, build| build.used || (is_outage && build.outcome.is_ok()));
        self.stored.forget_collected();
        self.reservation.want(self.builds.values().filter_map(LastBuild::queued_bytes).max());
        if let Some(repository) = &self.repository {
            let read_sets =
                self.builds.iter().filter_map(|(commit, build)| Some((commit.clone(), build.read_set()?.clone())));
            repository.subscriptions.lock().built(&self.key.name, read_sets.collect());
        }
        self.builds.values().filter_map(LastBuild::retry_in).min()
    }

    pub async fn main(&mut self, set: &ConfigMapSet) -> Option<Resolution> {
        match &set.spec.source.git {
            Some(git) => self.follow(set, git, &git.reference, "").await,
            None => self.current_config_map(set).await,
        }
    }

    /// The main version's `name` is empty.
    async fn follow(
        &mut self,
        set: &ConfigMapSet,
        git: &GitSource,
        reference: &GitRef,
        name: &str,
    ) -> Option<Resolution> {
        let mut versions = set.status.iter().flat_map(|status| status.all_versions());
        let known = versions.find(|version| version.name == name).unwrap_or_default();
        let resolution =
            self.commit(set, git, reference.commit.as_deref(), ref_query(set, reference), Some(&known)).await;
        // An outage of the git host leaves the set Ready, and must not hide a key that opens nothing.
        if let (Some(Err(error)), Some(target)) = (&resolution, &known.target_revision)
            && error.reason == SourceReason::FetchFailed
            && let Err(error) = self.stored.opens(set, target).await
        {
            return Some(Err(error));
        }
        resolution
    }

    pub async fn version(&mut self, set: &ConfigMapSet, version: &Version) -> Option<Resolution> {
        if let (Some(git), Some(reference)) = (&set.spec.source.git, &version.reference) {
            return self.follow(set, git, reference, &version.name).await;
        }
        let revision = version.revision.as_ref()?;
        if revision.set() != self.key.name || !self.stored.is_intact(revision).await {
            let hint = format!("kubectl -n {} get cmrev -l cmset.dev/set={}", self.key.namespace, self.key.name);
            return Some(Err(
                SourceReason::RefNotFound.because(format!("this set has no revision {revision}; see: {hint}"))
            ));
        }
        let opens = self.stored.opens(set, revision).await;
        Some(opens.map(|()| anonymous(set, revision.clone(), String::new(), Timestamp::UNIX_EPOCH)))
    }

    pub async fn pin(&mut self, set: &ConfigMapSet, sha: &str) -> Option<Resolution> {
        let refusal = match &set.spec.source.git {
            Some(git) if is_commit_prefix(sha) => {
                return self.commit(set, git, Some(sha), pin_query(set, git, sha), None).await;
            }
            Some(_) => "a pin is a commit sha of 7 to 40 hex digits",
            None => "a ConfigMap source has no commits to pin",
        };
        Some(Err(SourceReason::RefNotFound.because(refusal)))
    }

    /// `known` is what the status says of the version that follows this ref, if any does.
    async fn commit(
        &mut self,
        set: &ConfigMapSet,
        git: &GitSource,
        sha: Option<&str>,
        want: RefQuery,
        known: Option<&VersionStatus>,
    ) -> Option<Resolution> {
        if let Some(candidate) = sha.and_then(|sha| remembered(set, sha))
            && self.stored.is_intact(&candidate.revision).await
        {
            return Some(self.stored.opens(set, &candidate.revision).await.map(|()| candidate));
        }
        if self.repositories.get(&self.key.sibling(&git.repository)).is_none() {
            let message =
                format!("ConfigRepository {:?} is not in namespace {}; create it", git.repository, self.key.namespace);
            return Some(Err(SourceReason::RepositoryNotFound.because(message)));
        }
        let repository = self.repository.clone()?;
        let answer = repository.subscriptions.lock().answer(&want);
        let commit = match answer? {
            Ok(commit) => commit,
            Err(error) => return Some(Err(error)),
        };
        let tip = Tip { repository: &repository, commit: &commit.id, known };
        let made = match self.built(set, commit.id.as_str(), Origin::Commit(tip)).await? {
            Ok(made) => made,
            Err(error) => return Some(Err(error)),
        };
        // A build may serve several refs and later commits, and the change that gave it need not be this one's.
        let BuiltRevision { revision, mut change, .. } = made;
        let is_target = known.is_none_or(|known| known.target_revision.as_ref() == Some(&revision));
        let is_own = change.as_ref().is_some_and(|change| change.matches(commit.id.as_str()).is_some());
        if !is_target && !is_own {
            change = tip.change(set, &mut *repository.worker.lock().await).await;
        }
        let change = change.unwrap_or_else(|| Change { approximate: true, ..commit.clone().change() });
        Some(Ok(Candidate { revision, commit: Some(commit.id), change, settings: settings(set) }))
    }

    async fn current_config_map(&mut self, set: &ConfigMapSet) -> Option<Resolution> {
        let found = match self.config_map.as_ref()?.current()? {
            Ok(found) => found,
            Err(error) => return Some(Err(error)),
        };
        let built = self.built(set, &found.version, Origin::ConfigMap(&found)).await?;
        let subject = format!("ConfigMap {} changed", set.spec.source.config_map.as_ref()?.name);
        Some(built.map(|made| anonymous(set, made.revision, subject, found.seen)))
    }

    async fn built(
        &mut self,
        set: &ConfigMapSet,
        id: &str,
        origin: Origin<'_>,
    ) -> Option<Result<BuiltRevision, SourceError>> {
        let mut build = self.builds.remove(id);
        let is_download_failure = |build: &LastBuild| build.failure().is_some_and(|failure| failure.is_download);
        let due = build.take_if(|build| build.retry_in() == Some(Duration::ZERO));
        let download_failures =
            due.filter(is_download_failure).map_or(0, |build| build.download_failures.saturating_add(1));
        if let (None, Origin::Commit(tip)) = (&build, &origin) {
            build = self.unchanged_by(tip.repository, tip.commit).await;
        }
        if let Some(LastBuild { outcome: Ok(BuiltRevision { revision, .. }), .. }) = &build
            && !self.stored.is_intact(revision).await
        {
            tracing::warn!("rebuilding revision {revision} of ConfigMapSet {}", set.name_any());
            build = None;
        }
        let build = match build {
            Some(build) => LastBuild { used: true, ..build },
            None => LastBuild {
                outcome: Box::pin(self.builder.build(set, origin, &mut self.stored, &mut self.reservation)).await,
                at: Instant::now(),
                used: true,
                download_failures,
            },
        };
        let outcome = match build.outcome.clone() {
            Ok(made) => Some(Ok(made)),
            Err(BuildError::Failed(failure)) => Some(Err(failure.error)),
            Err(BuildError::Queued(_)) => None,
        };
        self.builds.insert(id.to_owned(), build);
        outcome
    }

    /// An earlier build of which this commit has changed nothing.
    async fn unchanged_by(&self, repository: &Repository, commit: &CommitId) -> Option<LastBuild> {
        let earlier =
            self.builds.values().filter_map(|build| Some((build.outcome.as_ref().ok()?, build.read_set()?.clone())));
        let (made, read_sets): (Vec<&BuiltRevision>, Vec<ReadSet>) = earlier.unzip();
        if made.is_empty() {
            return None;
        }
        let verdicts = repository.worker.lock().await.compare(commit, read_sets).await;
        let (made, _) = made.into_iter().zip(verdicts).find(|(_, holds)| *holds)?;
        Some(LastBuild { outcome: Ok(made.clone()), at: Instant::now(), used: true, download_failures: 0 })
    }
}

impl Drop for Resolver<'_> {
    fn drop(&mut self) {
        if let Some(repository) = &self.repository {
            repository.want(&self.key.name, BTreeSet::new());
        }
    }
}

fn anonymous(set: &ConfigMapSet, revision: RevisionName, subject: String, time: Timestamp) -> Candidate {
    Candidate { revision, commit: None, change: Change { subject, time, ..Change::default() }, settings: settings(set) }
}
