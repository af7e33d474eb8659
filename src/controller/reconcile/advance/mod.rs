//! Pushes the branches that one repository's sets advance. A set's status says when, and is told how it went.

mod branches;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use self::branches::Branch;
use super::pushes::Pushes;
use super::repository::Repository;
use super::timing::{RECONNECT_GRACE, RETRY, backoff};
use crate::api::{Advanced, ConfigMapSet, Reason};
use crate::controller::index::{Repositories, Sets};
use crate::controller::metrics::Metrics;
use crate::git::{Move, Moved};
use crate::k8s::{FairSemaphore, Fence, Key, Listener, Registry};
use crate::rollout::Push;

/// Sets that become due within this time share a push.
const COALESCE: Duration = Duration::from_millis(500);
const MAX_BRANCHES_PER_PUSH: usize = 100;
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// After a refusal, no branch is pushed for so long. A host may ban a client that keeps failing.
const AFTER_REFUSAL: Duration = Duration::from_secs(7);

pub struct AdvanceReconciler {
    pub sets: Arc<Sets>,
    pub repositories: Arc<Repositories>,
    pub running: Arc<Registry<Repository>>,
    pub pushes: Arc<Pushes>,
    pub permits: Arc<FairSemaphore>,
    pub fence: Arc<Fence>,
    pub metrics: Arc<Metrics>,
    /// When this replica took over.
    pub since: Instant,
}

/// A branch whose last push failed.
struct Failing {
    failures: u32,
    retry_at: Instant,
}

impl AdvanceReconciler {
    pub async fn run(&self, key: &Key) {
        let listener = Listener::to(key, &[&self.sets.advancing_changed, &self.repositories.changed]);
        let mut failing = HashMap::<String, Failing>::new();
        // Until the sets have been planned here, their statuses are the last owner's.
        sleep_until(self.since + RECONNECT_GRACE + RETRY).await;
        loop {
            let permit = self.permits.take(&key.namespace).await;
            let due = self.due(key);
            failing.retain(|name, _| due.iter().any(|branch| branch.wanted.branch == *name));
            let batch = next_batch(due, &failing);
            if batch.is_empty() {
                drop(permit);
                let retry_at = failing.values().map(|it| it.retry_at).min();
                listener.wait_at_most(retry_at.map(|time| time.saturating_duration_since(Instant::now()))).await;
                sleep(COALESCE).await;
                continue;
            }
            let moved = Box::pin(self.push(key, &batch)).await;
            drop(permit);
            let is_refused = moved.iter().any(|moved| matches!(moved, Moved::Refused(_)));
            for (branch, moved) in batch.iter().zip(moved) {
                let (failure, name) = (branches::failure(&branch.wanted, moved), &branch.wanted.branch);
                let failures = failing.remove(name).map_or(0, |it| it.failures) + 1;
                let retry_at = Instant::now() + backoff(failures, LONGEST_RETRY);
                failing.extend(failure.as_ref().map(|_| (name.clone(), Failing { failures, retry_at })));
                self.metrics.advanced(failure.as_ref().map_or(&Reason::Advanced, |(reason, _)| reason));
                self.tell_sets(branch, failure);
            }
            sleep(if is_refused { AFTER_REFUSAL } else { COALESCE }).await;
        }
    }

    /// The branches to push. The sets of the others are told what is in the way.
    fn due(&self, key: &Key) -> Vec<Branch> {
        let advances = |set: &ConfigMapSet| {
            set.spec.advance.is_some() && set.spec.source.git.as_ref().is_some_and(|git| git.repository == key.name)
        };
        let Some(repository) = self.repositories.get(key) else { return Vec::new() };
        let mut due = branches::due(&repository, &self.sets.in_namespace(&key.namespace, advances));
        for branch in due.extract_if(.., |branch| branch.obstacle.is_some()) {
            self.tell_sets(&branch, branch.obstacle.clone());
        }
        // A set's status follows a push by a moment.
        let is_pushed = |set: &Key, wanted: &Move| {
            let push = self.pushes.get(set).filter(|push| push.failure.is_none());
            push.is_some_and(|it| (&it.advanced.branch, &it.advanced.commit) == (&wanted.branch, &wanted.commit))
        };
        due.retain(|branch| !branch.sets.iter().all(|(set, _)| is_pushed(set, &branch.wanted)));
        due
    }

    async fn push(&self, key: &Key, batch: &[Branch]) -> Vec<Moved> {
        let moves: Vec<Move> = batch.iter().map(|branch| branch.wanted.clone()).collect();
        let pushed = match self.running.get(key).filter(|_| self.fence.is_held()) {
            Some(repository) => repository.advance(&moves).await.map_err(|error| error.message),
            None => Err("the repository has not been fetched yet".into()),
        };
        pushed.unwrap_or_else(|why| vec![Moved::Failed(why); moves.len()])
    }

    fn tell_sets(&self, Branch { wanted, sets, .. }: &Branch, failure: Option<(Reason, String)>) {
        for (set, revision) in sets {
            let (branch, commit) = (wanted.branch.clone(), wanted.commit.clone());
            let advanced = Advanced { branch, commit, revision: revision.clone(), at: Timestamp::now() };
            self.pushes.set(set, Push { advanced, failure: failure.clone() });
        }
    }
}

/// A host may refuse a whole push for one branch, so each that has failed is tried alone, after the others.
fn next_batch(due: Vec<Branch>, failing: &HashMap<String, Failing>) -> Vec<Branch> {
    let retry_at = |branch: &Branch| failing.get(&branch.wanted.branch).map(|it| it.retry_at);
    let (fresh, failed): (Vec<_>, Vec<_>) = due.into_iter().partition(|branch| retry_at(branch).is_none());
    match fresh.is_empty() {
        true => failed
            .into_iter()
            .min_by_key(retry_at)
            .filter(|it| retry_at(it) <= Some(Instant::now()))
            .into_iter()
            .collect(),
        false => fresh.into_iter().take(MAX_BRANCHES_PER_PUSH).collect(),
    }
}
