//! Fetches one ConfigRepository for all the sets that name it.

mod access;
mod hosts;
mod pushes;
mod status;
mod subscriptions;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

pub use self::access::Access;
pub use self::hosts::Hosts;
pub use self::subscriptions::RefQuery;
use self::subscriptions::{Answers, News, Subscriptions};
use super::{RETRY, Term};
use crate::api::{CommitId, ConfigRepository, GitRef, SourceError};
use crate::controller::notify::{Listener, Topic};
use crate::git::{Attempt, Boundary, Needs, ReadSet, Recipe, Remote, Signers, Worker};
use crate::k8s::Key;

/// The pause after each fetch, which turns a burst of push hooks into a few fetches.
const BREATHER: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// The pace at which sets that a commit left alone write its sha into their status.
const CATCH_UP: Duration = Duration::from_millis(20);

pub struct Repository {
    pub worker: tokio::sync::Mutex<Worker>,
    /// Builds line up here, so that a fetch waits for one of them and not for all.
    pub build_queue: tokio::sync::Mutex<()>,
    pub subscriptions: Mutex<Subscriptions>,
    /// Absent until the first fetch begins.
    access: Mutex<Option<Arc<Access>>>,
    fetch_now: Notify,
    /// By its own hook.
    pushed: Notify,
    /// By the hook of another with the same URL.
    pushed_elsewhere: Notify,
    queued: Notify,
    cache: PathBuf,
}

impl Repository {
    /// Replaces what `set` wants, and fetches if any of it is new.
    pub fn want(&self, set: &str, wants: BTreeSet<RefQuery>) {
        if self.subscriptions.lock().want(set, wants) {
            self.fetch_now.notify_one();
        }
    }

    pub fn access(&self) -> Option<Arc<Access>> {
        self.access.lock().clone()
    }

    /// Wakes every set, since a build that failed may now succeed, or the other way round.
    fn adopt(&self, access: &Arc<Access>, wake: impl Fn(&str)) {
        let Some(before) = self.access.lock().replace(access.clone()).filter(|before| before != access) else { return };
        let mut subscriptions = self.subscriptions.lock();
        if before.signers != access.signers {
            subscriptions.forget_answers();
        }
        subscriptions.sets().iter().for_each(|set| wake(set));
    }

    /// Gets what a build of the commit lacks.
    pub async fn download(
        &self,
        (term, namespace): (&Term, &str),
        worker: &mut Worker,
        commit: &CommitId,
        (recipe, needs): (&Recipe, &Needs),
    ) -> Result<(), SourceError> {
        let Some(access) = self.access() else { return Ok(()) };
        let remote = access.remote.as_ref().map_err(Clone::clone)?;
        let attempt = Attempt::new(remote, Some(needs), false);
        let outcome = term.hosts.visit(namespace, remote, &attempt, worker.download(remote, commit, recipe)).await;
        term.context.metrics.downloaded(outcome.as_ref().err());
        outcome
    }

    /// Gets more of the commit's history; returns whether any came.
    pub async fn deepen(
        &self,
        (term, namespace): (&Term, &str),
        worker: &mut Worker,
        commit: &CommitId,
        boundary: Boundary,
    ) -> bool {
        let access = self.access();
        let Some(remote) = access.as_ref().and_then(|access| access.remote.as_ref().ok()) else { return false };
        let mut has_come = false;
        let fetch = async { worker.deepen(remote, commit, boundary).await.map(|answer| has_come = answer) };
        if let Err(error) = term.hosts.visit(namespace, remote, &Attempt::new(remote, None, false), fetch).await {
            tracing::warn!(%error, "cannot fetch the history before commit {commit}");
        }
        has_come
    }

    /// Wakes the sets that the answers change, and queues the others, which would only get in their way.
    async fn publish(&self, answers: Answers, wake: impl Fn(&str)) {
        let News { urgent, doubtful } = self.subscriptions.lock().publish(answers);
        // This may be cancelled at any await, so each set is woken or queued before the first.
        urgent.iter().for_each(|set| wake(set));
        doubtful.values().flatten().for_each(|(set, _)| self.subscriptions.lock().enqueue(set));
        self.queued.notify_one();
        for (commit, sets) in doubtful {
            let (sets, read_sets): (Vec<String>, Vec<ReadSet>) = sets.into_iter().unzip();
            let verdicts = self.worker.lock().await.compare(&commit, read_sets).await;
            sets.iter().zip(verdicts).filter(|(_, is_unchanged)| !is_unchanged).for_each(|(set, _)| wake(set));
        }
    }

    async fn catch_up(&self, wake: impl Fn(&str)) {
        loop {
            self.queued.notified().await;
            sleep(BREATHER).await;
            let next = || self.subscriptions.lock().dequeue();
            while let Some(set) = next() {
                wake(&set);
                sleep(CATCH_UP).await;
            }
        }
    }

    /// Looking for a commit takes the whole history, which may be too much. That must not stop the sets that follow a ref.
    async fn fetch(
        &self,
        term: &Term,
        key: &Key,
        remote: (&Remote, Option<&Signers>, &Attempt),
        wake: impl Fn(&str),
    ) -> Result<Answers, SourceError> {
        let wanted = self.subscriptions.lock().wanted();
        let (sought, sure): (BTreeSet<RefQuery>, BTreeSet<RefQuery>) =
            wanted.iter().cloned().partition(|want| self.subscriptions.lock().is_sought(want));
        if sought.is_empty() || sure.is_empty() {
            return self.fetch_only(term, key, remote, wanted).await;
        }
        let mut answers = self.fetch_only(term, key, remote, sure).await?;
        answers.extend(sought.iter().filter_map(|want| Some((want.clone(), self.subscriptions.lock().answer(want)?))));
        self.publish(answers.clone(), wake).await;
        Ok(self.fetch_only(term, key, remote, wanted).await.unwrap_or_else(|error| {
            answers.extend(sought.into_iter().map(|want| (want, Err(error.clone()))));
            answers
        }))
    }

    async fn fetch_only(
        &self,
        term: &Term,
        key: &Key,
        (remote, signers, attempt): (&Remote, Option<&Signers>, &Attempt),
        wanted: BTreeSet<RefQuery>,
    ) -> Result<Answers, SourceError> {
        let mut worker = self.worker.lock().await;
        let refs: Vec<GitRef> =
            wanted.iter().map(RefQuery::reference).collect::<BTreeSet<_>>().into_iter().cloned().collect();
        term.hosts.visit(&key.namespace, remote, attempt, worker.fetch(remote, &refs)).await?;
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
            std::thread::sleep(BREATHER);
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

/// Returns when the object is gone, or `differs` for it.
async fn changed(term: &Term, key: &Key, listener: &Listener, differs: impl Fn(&ConfigRepository) -> bool) {
    while term.context.repositories.get(key).is_some_and(|object| !differs(&object)) {
        listener.wait().await;
    }
}

pub async fn run(term: Arc<Term>, key: Key) {
    let context = &term.context;
    let cache = caches(&context.settings.cache_dir).join(format!("{:016x}", fastrand::u64(..)));
    let repository = Arc::new(Repository {
        worker: Worker::new(cache.clone(), context.settings.limits).into(),
        build_queue: tokio::sync::Mutex::default(),
        subscriptions: Mutex::default(),
        queued: Notify::new(),
        access: Mutex::default(),
        fetch_now: Notify::new(),
        pushed: Notify::new(),
        pushed_elsewhere: Notify::new(),
        cache,
    });
    let _registration = term.repositories.register(key.clone(), repository.clone());
    context.notifications.raise(&Topic::SessionGuard(key.clone()));
    let wake = |set: &str| context.notifications.raise(&Topic::OriginOf(key.sibling(set)));
    tokio::select! {
        () = keep_fetching(&term, &key, &repository, wake) => {}
        () = repository.catch_up(wake) => {}
        () = pushes::pass_on(&term, &key, &repository) => {}
    }
}

async fn keep_fetching(term: &Term, key: &Key, repository: &Repository, wake: impl Fn(&str)) {
    let context = &term.context;
    let mut listener = context.notifications.listen([Topic::Repository(key.clone())]);
    let (mut failures, mut is_asked): (u32, bool) = (0, false);
    while let Some(object) = context.repositories.get(key) {
        access::secrets(&object.spec).for_each(|secret| listener.add(Topic::Secret(key.sibling(secret))));
        let used = Arc::new(Access::of(context, &object));
        status::name_unknown_keys(term, &object, &used, repository.access().as_deref());
        repository.adopt(&used, &wake);
        let differs = |now: &ConfigRepository| Access::of(context, now) != *used;

        let began = Instant::now();
        let attempt = |remote: &Remote| Attempt::new(remote, None, is_asked);
        let held = used.remote.as_ref().ok().and_then(|remote| term.hosts.holds(&attempt(remote)));
        let fetch = async {
            held.clone().map_or(Ok(()), |(refusal, _)| Err(refusal))?;
            let (remote, signers) = used.for_a_fetch()?;
            repository.fetch(term, key, (remote, signers, &attempt(remote)), &wake).await
        };
        let fetched = tokio::select! {
            fetched = fetch => fetched.map_err(|error| used.with_remark(error)),
            () = changed(term, key, &listener, differs) => continue,
        };
        let failure = fetched.as_ref().err().cloned();
        if held.is_none() {
            if !object.spec.suspend {
                context.metrics.fetched(began.elapsed(), failure.as_ref());
            }
            failures = if failure.is_some() { failures.saturating_add(1) } else { 0 };
            is_asked = false;
        }
        let without_fetch =
            |error: SourceError| repository.subscriptions.lock().answers_without_fetch(&error, object.spec.suspend);
        repository.publish(fetched.unwrap_or_else(without_fetch), &wake).await;

        let interval = object.spec.interval.0;
        let pause = match held {
            // Another with the same credentials may get through meanwhile.
            Some((_, left)) => left.min(interval),
            None if used.for_a_fetch().is_err() => delay(interval, 0),
            None => delay(interval, if failure.as_ref().is_some_and(|it| it.pause.is_some()) { 1 } else { failures }),
        };
        let next = Instant::now() + pause;
        let rest = async {
            while let Err(error) = status::report(term, &object, failure.as_ref()).await {
                tracing::debug!(%error, "cannot write the status of ConfigRepository {key}");
                sleep(RETRY).await;
            }
            std::future::pending::<()>().await;
        };
        let due = async {
            sleep(BREATHER).await;
            tokio::select! {
                () = sleep_until(next) => {}
                () = repository.fetch_now.notified() => is_asked = true,
                () = changed(term, key, &listener, differs) => {}
            }
        };
        tokio::select! {
            () = rest => {}
            () = due => {}
        }
    }
}

/// A first failure is retried soon, and later ones ever more slowly. The jitter spreads repositories out.
fn delay(interval: Duration, failures: u32) -> Duration {
    let ceiling = (interval * 4).min(LONGEST_BACKOFF.max(interval));
    let base = if failures == 0 { interval } else { Duration::from_secs(1 << (failures - 1).min(20)).min(ceiling) };
    base.mul_f64(0.9 + 0.1 * fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_start_soon_and_back_off_to_a_ceiling() {
        for (interval, failures, seconds) in
            [(30, 0, 30.0), (30, 1, 1.0), (30, 4, 8.0), (30, 99, 120.0), (200, 99, 300.0), (3600, 99, 3600.0)]
        {
            let delay = delay(Duration::from_secs(interval), failures).as_secs_f64();
            assert!((0.9 * seconds..=seconds).contains(&delay), "{interval}s, {failures} failures: {delay}");
        }
    }
}
