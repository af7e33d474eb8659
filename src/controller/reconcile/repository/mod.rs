//! Fetches one ConfigRepository for all the sets that name it.

mod access;
mod handle;
mod hosts;
mod status;
mod subscriptions;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

pub use self::access::Access;
use self::handle::FETCH_PAUSE;
pub use self::handle::{Repository, clear_repository_cache};
pub use self::hosts::Hosts;
pub use self::status::StatusWriter;
pub use self::subscriptions::RefQuery;
use super::timing::{RETRY, backoff};
use crate::api::{ConfigRepository, SourceError};
use crate::controller::index::{Credentials, Repositories};
use crate::controller::metrics::Metrics;
use crate::controller::settings::Settings;
use crate::git::{Attempt, Remote};
use crate::k8s::{Key, Listener, Registry, error_message};

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// Another namespace can make a repository fetch no more often than this.
const FOR_OTHERS: Duration = Duration::from_secs(2);

pub struct RepositoryReconciler {
    pub settings: Arc<Settings>,
    pub repositories: Arc<Repositories>,
    pub credentials: Arc<Credentials>,
    /// Where the sets' reconcilers find each repository.
    pub running: Arc<Registry<Repository>>,
    pub hosts: Arc<Hosts>,
    pub status: StatusWriter,
    pub metrics: Arc<Metrics>,
}

/// What one fetch leaves for the next.
#[derive(Default)]
struct Attempts {
    /// In a row.
    failures: u32,
    /// Whether a push or a set has asked for it, and not the interval.
    is_asked: bool,
}

impl RepositoryReconciler {
    pub async fn run(self: Arc<Self>, key: Key) {
        let repository =
            Arc::new(Repository::new(key.clone(), &self.settings, self.hosts.clone(), self.metrics.clone()));
        let _registration = self.running.register(key.clone(), repository.clone());
        let pushed = Listener::to(&key, &[&self.repositories.pushed]);
        let pushed_elsewhere = Listener::to(&key, &[&self.repositories.pushed_elsewhere]);
        tokio::select! {
            () = self.keep_fetching(&key, &repository) => {}
            () = repository.catch_up() => {}
            () = fetch_on(pushed, &repository, Duration::ZERO) => {}
            () = fetch_on(pushed_elsewhere, &repository, FOR_OTHERS) => {}
        }
    }

    async fn keep_fetching(&self, key: &Key, repository: &Repository) {
        let mut listener = Listener::to(key, &[&self.repositories.changed]);
        let mut attempts = Attempts::default();
        while let Some(object) = self.repositories.get(key) {
            access::secrets(&object.spec).for_each(|name| listener.add(self.credentials.changed(), key.sibling(name)));
            let access = Arc::new(self.access(&object));
            self.status.name_unknown_keys(&object, &access, repository.access().as_deref());
            repository.adopt(&access);

            let (failure, pause) = tokio::select! {
                outcome = self.fetch(&object, repository, &access, &mut attempts) => outcome,
                () = self.access_changed(key, &listener, &access) => continue,
            };

            let next = Instant::now() + pause;
            let due = async {
                sleep(FETCH_PAUSE).await;
                tokio::select! {
                    () = sleep_until(next) => {}
                    () = repository.fetch_now.notified() => attempts.is_asked = true,
                    () = self.access_changed(key, &listener, &access) => {}
                }
            };
            tokio::select! {
                () = self.report(&object, failure.as_ref()) => {}
                () = due => {}
            }
        }
    }

    fn access(&self, object: &ConfigRepository) -> Access {
        Access::of(object, &self.credentials, &self.settings.allowed_git_hosts)
    }

    /// Also returns when the object is gone.
    async fn access_changed(&self, key: &Key, listener: &Listener, used: &Access) {
        while self.repositories.get(key).is_some_and(|object| self.access(&object) == *used) {
            listener.wait().await;
        }
    }

    /// Fetches unless the host is being left alone, and tells the sets. Returns any failure, and the pause until the next.
    async fn fetch(
        &self,
        object: &ConfigRepository,
        repository: &Repository,
        access: &Access,
        attempts: &mut Attempts,
    ) -> (Option<SourceError>, Duration) {
        let (wanted, is_asked) = repository.begin_fetch();
        attempts.is_asked |= is_asked;
        let (began, is_asked) = (Instant::now(), attempts.is_asked);
        let attempt = |remote: &Remote| Attempt::new(remote, None, is_asked);
        let held = access.remote.as_ref().ok().and_then(|remote| self.hosts.holds(&attempt(remote)));
        let fetched = match (&held, access.for_a_fetch()) {
            (Some((refusal, _)), _) => Err(refusal.clone()),
            (None, Err(error)) => Err(error),
            (None, Ok((remote, signers))) => repository.fetch((remote, signers, &attempt(remote)), wanted).await,
        };
        let fetched = fetched.map_err(|error| access.with_remark(error));
        let failure = fetched.as_ref().err().cloned();
        if held.is_none() {
            if !object.spec.suspend {
                self.metrics.fetched(began.elapsed(), failure.as_ref());
            }
            let failures = if failure.is_some() { attempts.failures.saturating_add(1) } else { 0 };
            *attempts = Attempts { failures, is_asked: false };
        }
        let without_fetch =
            |error: SourceError| repository.subscriptions.lock().answers_without_fetch(&error, object.spec.suspend);
        repository.publish(fetched.unwrap_or_else(without_fetch)).await;

        let interval = object.spec.interval.0;
        let pause = match held {
            // Another with the same credentials may get through meanwhile.
            Some((_, left)) => left.min(interval),
            None if access.for_a_fetch().is_err() => delay(interval, 0),
            None if failure.as_ref().is_some_and(|failure| failure.pause.is_some()) => delay(interval, 1),
            None => delay(interval, attempts.failures),
        };
        (failure, pause)
    }

    /// Tries until the status is written, and never returns.
    async fn report(&self, object: &ConfigRepository, failure: Option<&SourceError>) {
        while let Err(error) = self.status.write(object, failure).await {
            tracing::debug!(error = %error_message(&error), "cannot write the status of ConfigRepository {}", Key::of(&object.metadata));
            sleep(RETRY).await;
        }
        std::future::pending().await
    }
}

/// Fetches as soon as the fetch under way, if any, has ended; so a push during one is never missed.
async fn fetch_on(pushes: Listener, repository: &Repository, pause: Duration) {
    loop {
        pushes.wait().await;
        repository.fetch_now.notify_one();
        sleep(pause).await;
    }
}

/// A first failure is retried soon, and later ones ever more slowly. The jitter spreads repositories out.
fn delay(interval: Duration, failures: u32) -> Duration {
    let ceiling = (interval * 4).min(LONGEST_BACKOFF.max(interval));
    let base = if failures == 0 { interval } else { backoff(failures, ceiling) };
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
