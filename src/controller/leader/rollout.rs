//! Runs the planner for one set, and carries out its plan: the status first, and only then the pods.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Resource, ResourceExt};
use tokio::sync::watch;
use tokio::time::Instant;

use super::evictions::EvictionTracker;
use super::source::Resolved;
use super::{RETRY, ROLL_CALL, Term, desired_state, gc};
use crate::api::{ConfigMapSet, ConfigMapSetStatus, Rejection, RevisionName};
use crate::controller::notify::{Listener, Topic, until};
use crate::controller::pod::PodInfo;
use crate::k8s::{Key, WithTimeout, has_code};
use crate::rollout::{self, Input, Sources};

const LONGEST_REST: Duration = Duration::from_millis(200);
/// About what the leader itself needs for one pod's desired state and report.
const DELIVERY: Duration = Duration::from_micros(250);
const LONGEST_DELIVERY: Duration = Duration::from_millis(1500);
const TIMER_TICK: Duration = Duration::from_millis(1);

pub async fn run(term: &Term, key: &Key, mut resolved: watch::Receiver<Resolved>) {
    let context = &term.context;
    let topics = [Topic::Set, Topic::PodsOf, Topic::RevisionsOf, Topic::SourcesOf, Topic::CoverageOf];
    let mut listener = context.notifications.listen(topics.map(|topic| topic(key.clone())));
    roll_call(term, key, &listener).await;
    let budget = Arc::new(tokio::sync::Mutex::new(()));
    let _registration = term.budgets.register(key.clone(), budget.clone());
    let mut evictions = EvictionTracker::default();
    loop {
        // A trial must not pass on pods as they were before an outage.
        context.pods.current().await;
        let spending = budget.lock().await;
        let Some(set) = context.sets.get(key) else { return };
        desired_state::secrets(&set).for_each(|secret| listener.add(Topic::Secret(key.sibling(secret))));
        listener.add(Topic::Class(set.spec.reloader_class_name.clone()));
        suspects(&set).for_each(|name| listener.add(Topic::Set(key.sibling(name))));
        if let Some(git) = &set.spec.source.git {
            listener.add(Topic::Suspension(key.sibling(&git.repository)));
        }
        let began = Instant::now();
        let sources = resolved.borrow_and_update().of(&set);
        let outcome = Box::pin(reconcile(term, set, &sources, &mut evictions)).await;
        let outlook = outcome.unwrap_or_else(|error| {
            // A conflict means that a newer object is on its way from the watch.
            if !has_code(&error, 409) {
                tracing::warn!(%error, "cannot write the status of ConfigMapSet {key}");
            }
            Outlook { requeue_after: Some(RETRY), sent: 0 }
        });
        drop(spending);
        let due = outlook.requeue_after.map(|requeue_after| Instant::now() + requeue_after);
        tokio::select! {
            () = rest(began.elapsed(), &outlook) => {}
            Ok(()) = resolved.changed() => {}
        }
        listener.wait_at_most(due.map(|due| due.saturating_duration_since(Instant::now()))).await;
    }
}

/// The other sets that may be to blame for a rejection of this one's.
fn suspects(set: &ConfigMapSet) -> impl Iterator<Item = &String> {
    let rejections = set.status.iter().flat_map(|status| &status.rejected);
    rejections.flat_map(|rejection| &rejection.suspects).map(|suspect| &suspect.set)
}

/// Each report calls for a plan, and each plan looks at every pod. Resting in proportion gathers a burst of reports
/// into a few plans and status writes, and leaves the time to their delivery.
async fn rest(worked: Duration, outlook: &Outlook) {
    let delivery = (DELIVERY * outlook.sent).min(LONGEST_DELIVERY).min(outlook.requeue_after.unwrap_or(Duration::MAX));
    match (worked * 3).min(LONGEST_REST).max(delivery) {
        rest if rest < TIMER_TICK => tokio::task::yield_now().await,
        rest => tokio::time::sleep(rest).await,
    }
}

async fn roll_call(term: &Term, key: &Key, listener: &Listener) {
    let is_awaited = |pod: &Arc<PodInfo>| pod.reloader_runs() && !term.is_connected(pod);
    let wait = async {
        while term.context.sets.get(key).is_some_and(|set| term.pods_of(&set).iter().any(is_awaited)) {
            tokio::time::sleep(ROLL_CALL / 200).await;
            listener.wait().await;
        }
    };
    drop(tokio::time::timeout_at(term.began + ROLL_CALL, wait).await);
}

#[derive(Default)]
struct Outlook {
    /// How long the plan holds if nothing changes.
    requeue_after: Option<Duration>,
    /// How many pods it has sent a new desired state.
    sent: u32,
}

async fn reconcile(
    term: &Term,
    cached: Arc<ConfigMapSet>,
    sources: &Sources,
    evictions: &mut EvictionTracker,
) -> Result<Outlook, kube::Error> {
    let context = &term.context;
    let key = Key::of(&cached.metadata);
    let revisions = context.revisions_of(&key);
    let mut set = cached.clone();
    let restored = gc::restored_marks(&set, &revisions);
    if set.status.is_none() || !restored.is_empty() {
        let unplanned = || ConfigMapSetStatus { observed_generation: -1, ..ConfigMapSetStatus::default() };
        let status = rollout::restore(set.status.clone().unwrap_or_else(unplanned), &restored);
        Arc::make_mut(&mut set).status = Some(status);
    }
    let cached_names = revisions.iter().filter_map(|revision| revision.name_any().parse().ok());
    let stored: BTreeSet<RevisionName> = cached_names.chain(Resolved::revisions(sources).cloned()).collect();
    let snapshot = term.snapshot(&set);
    let pods = evictions.among(&snapshot);
    let gap = term.coverage.gap(&set).or_else(|| context.class_of(&[&set]).err());
    let others = pods.iter().flat_map(|pod| &pod.other_sets).chain(suspects(&set)).collect::<BTreeSet<_>>();
    let neighbours =
        others.into_iter().filter_map(|name| Some((name.clone(), context.sets.get(&key.sibling(name))?))).collect();
    let repository =
        set.spec.source.git.as_ref().and_then(|git| context.repositories.get(&key.sibling(&git.repository)));
    let mut plan = rollout::plan(&Input {
        set: &set,
        sources,
        stored: &stored,
        pods: &pods,
        not_injected: &snapshot.not_injected,
        windows: &snapshot.windows,
        injection_pending: gap.as_deref(),
        neighbours: &neighbours,
        suspended: repository.is_some_and(|repository| repository.spec.suspend),
        now: Timestamp::now(),
    });
    plan.status.controller_namespace = Some(context.settings.namespace.clone());
    if !term.is_current() {
        return Ok(Outlook::default());
    }
    if cached.status.as_ref() != Some(&plan.status) {
        let permit = term.writes.take(&key.namespace).await;
        if !term.is_current() {
            return Ok(Outlook::default());
        }
        write_status(term, &cached, plan.status.clone()).await?;
        drop(permit);
        let is_new = |rejection: &&Rejection| {
            set.status.as_ref().is_none_or(|before| before.rejection(&rejection.revision).is_none())
        };
        plan.status.rejected.iter().filter(is_new).for_each(|rejection| context.metrics.rejected(rejection.requested));
        for notice in &plan.notices {
            context.events.emit(set.object_ref(&()), notice.warning, &notice.reason, &notice.message);
        }
    }
    let sent = desired_state::send(term, &set, &snapshot, &plan);
    let retry = evictions.replace(term, &snapshot, &plan.replacements).await;
    Ok(Outlook { requeue_after: [plan.look_again.map(until), retry].into_iter().flatten().min(), sent })
}

/// A compare-and-swap, since the object carries the resourceVersion that the plan was made from.
async fn write_status(term: &Term, set: &ConfigMapSet, status: ConfigMapSetStatus) -> Result<(), kube::Error> {
    let Key { namespace, name } = Key::of(&set.metadata);
    let updated = ConfigMapSet { status: Some(status), ..set.clone() };
    let api = term.context.api::<ConfigMapSet>(&namespace);
    term.context.sets.wrote(api.replace_status(&name, &PostParams::default(), &updated).with_timeout().await?);
    Ok(())
}
