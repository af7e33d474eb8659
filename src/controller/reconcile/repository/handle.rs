//! One repository's git worker, and the answers that its fetches give to the sets.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::access::Access;
use super::hosts::Hosts;
use super::subscriptions::{Answers, News, RefQuery, Subscriptions};
use crate::api::{CommitId, GitRef, SourceError, SourceReason};
use crate::controller::metrics::Metrics;
use crate::controller::settings::Settings;
use crate::git::{Attempt, Boundary, Move, Moved, Needs, ReadSet, Recipe, Remote, Signers, Worker};
use crate::k8s::{Key, Notifier};

/// The pause after each fetch, which turns a burst of push hooks into a few fetches.
pub const FETCH_PAUSE: Duration = Duration::from_millis(250);
/// The pace at which sets that a commit left alone write its sha into their status.
const CATCH_UP: Duration = Duration::from_millis(20);

/// What a repository's reconciler shares with those of its sets.
pub struct Repository {
    pub worker: tokio::sync::Mutex<Worker>,
    /// For pushes and the host's API. It has a cache and a process of its own, so that no rollout waits for those.
    writer: tokio::sync::Mutex<Worker>,
    /// Builds line up here, so that a fetch waits for one of them and not for all.
    pub build_queue: tokio::sync::Mutex<()>,
    pub subscriptions: Mutex<Subscriptions>,
    /// Absent until the first fetch begins.
    access: Mutex<Option<Arc<Access>>>,
    /// By set: what it wants has a new answer.
    pub answered: Notifier,
    pub(super) fetch_now: Notify,
    key: Key,
    hosts: Arc<Hosts>,
    metrics: Arc<Metrics>,
    queued: Notify,
    cache: PathBuf,
}

impl Repository {
    pub(super) fn new(key: Key, settings: &Settings, hosts: Arc<Hosts>, metrics: Arc<Metrics>) -> Self {
        let cache = caches(&settings.cache_dir).join(format!("{:016x}", fastrand::u64(..)));
        let worker =
            |cache: PathBuf| Worker::new(cache, settings.limits).through(settings.git_socket.clone(), &key.namespace);
        Self {
            worker: worker(cache.clone()).into(),
            writer: worker(cache.join("writer")).into(),
            build_queue: tokio::sync::Mutex::default(),
            subscriptions: Mutex::default(),
            access: Mutex::default(),
            answered: Notifier::default(),
            fetch_now: Notify::new(),
            key,
            hosts,
            metrics,
            queued: Notify::new(),
            cache,
        }
    }

    fn wake(&self, set: &str) {
        self.answered.notify(&self.key.sibling(set));
    }

    /// Replaces what `set` wants, and fetches if any of it is new.
    pub fn want(&self, set: &str, wants: BTreeSet<RefQuery>) {
        let mut subscriptions = self.subscriptions.lock();
        if subscriptions.want(set, wants) {
            self.fetch_now.notify_one();
        }
    }

    /// What a fetch that begins now is for, and whether anyone has asked for it. Both are taken under one lock:
    /// a request left pending for a ref that this fetch brings would cause a second.
    pub(super) fn begin_fetch(&self) -> (BTreeSet<RefQuery>, bool) {
        let subscriptions = self.subscriptions.lock();
        let is_asked = self.fetch_now.notified().now_or_never().is_some();
        (subscriptions.wanted(), is_asked)
    }

    pub fn access(&self) -> Option<Arc<Access>> {
        self.access.lock().clone()
    }

    /// Wakes every set, since a build that failed may now succeed, or the other way round.
    pub(super) fn adopt(&self, access: &Arc<Access>) {
        let Some(before) = self.access.lock().replace(access.clone()).filter(|before| before != access) else { return };
        let mut subscriptions = self.subscriptions.lock();
        if before.signers != access.signers {
            subscriptions.forget_answers();
        }
        subscriptions.sets().iter().for_each(|set| self.wake(set));
    }

    /// Gets what a build of the commit lacks.
    pub async fn download(
        &self,
        worker: &mut Worker,
        commit: &CommitId,
        recipe: &Recipe,
        needs: &Needs,
    ) -> Result<(), SourceError> {
        let Some(access) = self.access() else { return Ok(()) };
        let remote = access.remote.as_ref().map_err(Clone::clone)?;
        let attempt = Attempt::new(remote, Some(needs), false);
        let outcome =
            self.hosts.visit(&self.key.namespace, remote, &attempt, worker.download(remote, commit, recipe)).await;
        self.metrics.downloaded(outcome.as_ref().err());
        outcome
    }

    /// Gets more of the commit's history; returns whether any came.
    pub async fn deepen(&self, worker: &mut Worker, commit: &CommitId, boundary: Boundary) -> bool {
        let access = self.access();
        let Some(remote) = access.as_ref().and_then(|access| access.remote.as_ref().ok()) else { return false };
        let mut has_come = false;
        let fetch = async { worker.deepen(remote, commit, boundary).await.map(|answer| has_come = answer) };
        if let Err(error) =
            self.hosts.visit(&self.key.namespace, remote, &Attempt::new(remote, None, false), fetch).await
        {
            tracing::warn!(%error, "cannot fetch the history before commit {commit}");
        }
        has_come
    }

    pub async fn advance(&self, moves: &[Move]) -> Result<Vec<Moved>, SourceError> {
        let remote = self.remote_for_writer()?;
        self.writer.lock().await.advance(&remote, moves).await
    }

    pub async fn app_token(&self) -> Result<String, SourceError> {
        let remote = self.remote_for_writer()?;
        self.writer.lock().await.app_token(&remote).await
    }

    /// The writer leaves a host alone that fetches must leave alone. Its own failures hold up no fetch.
    fn remote_for_writer(&self) -> Result<Remote, SourceError> {
        let access = self.access().ok_or_else(|| SourceReason::FetchFailed.because("nothing has been fetched yet"))?;
        let remote = access.remote.clone()?;
        self.hosts.holds(&Attempt::new(&remote, None, false)).map_or(Ok(remote), |(refusal, _)| Err(refusal))
    }

    /// Wakes the sets that the answers change, and queues the others, which would only get in their way.
    pub(super) async fn publish(&self, answers: Answers) {
        let News { urgent, doubtful } = self.subscriptions.lock().publish(answers);
        // This may be cancelled at any await, so each set is woken or queued before the first.
        urgent.iter().for_each(|set| self.wake(set));
        doubtful.values().flatten().for_each(|(set, _)| self.subscriptions.lock().enqueue(set));
        self.queued.notify_one();
        for (commit, sets) in doubtful {
            let (sets, read_sets): (Vec<String>, Vec<ReadSet>) = sets.into_iter().unzip();
            let verdicts = self.worker.lock().await.compare(&commit, read_sets).await;
            sets.iter().zip(verdicts).filter(|(_, is_unchanged)| !is_unchanged).for_each(|(set, _)| self.wake(set));
        }
    }

    /// Wakes the queued sets, one at a time.
    pub(super) async fn catch_up(&self) {
        loop {
            self.queued.notified().await;
            sleep(FETCH_PAUSE).await;
            let next = || self.subscriptions.lock().dequeue();
            while let Some(set) = next() {
                self.wake(&set);
                sleep(CATCH_UP).await;
            }
        }
    }

    /// Looking for a commit takes the whole history, which may be too much. That must not stop the sets that follow a ref.
    pub(super) async fn fetch(
        &self,
        remote: (&Remote, Option<&Signers>, &Attempt),
        wanted: BTreeSet<RefQuery>,
    ) -> Result<Answers, SourceError> {
        let (sought, sure): (BTreeSet<RefQuery>, BTreeSet<RefQuery>) =
            wanted.iter().cloned().partition(|want| self.subscriptions.lock().is_sought(want));
        if sought.is_empty() || sure.is_empty() {
            return self.fetch_only(remote, wanted).await;
        }
        let mut answers = self.fetch_only(remote, sure).await?;
        answers.extend(sought.iter().filter_map(|want| Some((want.clone(), self.subscriptions.lock().answer(want)?))));
        self.publish(answers.clone()).await;
        Ok(self.fetch_only(remote, wanted).await.unwrap_or_else(|error| {
            answers.extend(sought.into_iter().map(|want| (want, Err(error.clone()))));
            answers
        }))
    }

    async fn fetch_only(
        &self,
        (remote, signers, attempt): (&Remote, Option<&Signers>, &Attempt),
        wanted: BTreeSet<RefQuery>,
    ) -> Result<Answers, SourceError> {
        let mut worker = self.worker.lock().await;
        let refs: Vec<GitRef> =
            wanted.iter().map(RefQuery::reference).collect::<BTreeSet<_>>().into_iter().cloned().collect();
        self.hosts.visit(&self.key.namespace, remote, attempt, worker.fetch(remote, &refs)).await?;
        let mut answers = Answers::new();
        for want in wanted {
            let answer = match &want {
                RefQuery::Ref(reference) => worker.resolve(reference, signers).await,
                RefQuery::Within(reference) => worker.resolve_within(reference, signers).await,
                RefQuery::Lost(reference) => worker.resolve(reference, None).await,
            };
            answers.insert(want, answer);
        }
        Ok(answers)
    }
}

impl Drop for Repository {
    fn drop(&mut self) {
        let cache = std::mem::take(&mut self.cache);
        // The worker is killed with this value, and may write for a moment more.
        std::thread::spawn(move || {
            std::thread::sleep(FETCH_PAUSE);
            drop(std::fs::remove_dir_all(cache));
        });
    }
}

fn caches(cache_dir: &Path) -> PathBuf {
    cache_dir.join("repositories")
}

/// Removes what an earlier process left, and proves that the folder can be written.
pub fn clear_repository_cache(cache_dir: &Path) -> anyhow::Result<()> {
    let folder = caches(cache_dir);
    drop(std::fs::remove_dir_all(&folder));
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot write {}; set --cache-dir", folder.display()))
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::controller::samples;

    #[test]
    fn a_ref_that_is_wanted_as_a_fetch_begins_is_fetched_once() {
        let repository =
            Repository::new(Key::new("shop", "config"), &samples::settings(), Arc::default(), Arc::default());
        let (main, start) = (RefQuery::Ref(GitRef::default()), Barrier::new(2));
        for _ in 0..5000 {
            repository.want("web", BTreeSet::new());
            let (wanted, _) = std::thread::scope(|scope| {
                scope.spawn(|| {
                    start.wait();
                    repository.want("web", [main.clone()].into());
                });
                start.wait();
                repository.begin_fetch()
            });
            let (_, is_asked_again) = repository.begin_fetch();
            assert_eq!(is_asked_again, !wanted.contains(&main));
        }
    }
}
