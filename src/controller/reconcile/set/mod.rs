//! Runs the planner for one set, and carries out its plan: the status first, and only then the pods.

mod calls;
mod desired_state;
mod evictions;
mod inputs;
mod pace;
mod queries;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};

use self::evictions::EvictionTracker;
pub use self::inputs::PlanInputs;
use self::pace::Pace;
pub use self::queries::Querier;
use self::queries::Queries;
pub use self::status::StatusWriter;
use super::budgets::Budgets;
use super::pod_writer::PodWriter;
use super::resolved::Resolved;
use super::snapshot::PodSnapshot;
use super::timing::{RECONNECT_GRACE, RETRY};
use crate::api::ConfigMapSet;
use crate::controller::delivery::SessionTable;
use crate::controller::index::{Credentials, PodInfo};
use crate::k8s::{Key, Listener, error_message, has_code, until};
use crate::rollout::{Answers, Plan, Sources};

pub struct SetReconciler {
    pub inputs: PlanInputs,
    pub status: StatusWriter,
    pub sessions: Arc<SessionTable>,
    pub credentials: Arc<Credentials>,
    pub querier: Arc<Querier>,
    pub pod_writer: PodWriter,
    pub budgets: Arc<Budgets>,
    /// When this replica took over.
    pub since: Instant,
}

impl SetReconciler {
    pub async fn run(&self, key: &Key, mut resolved: watch::Receiver<Resolved>) {
        let mut listener = Listener::to(key, &[&self.sessions.pods.of_set_changed]);
        self.sessions.reports(key).wake(&mut listener);
        let urgent = self.sessions.reports(key).urgent();
        self.wait_for_reloaders(key, &listener).await;
        let budget = Arc::new(Mutex::new(()));
        let _registration = self.budgets.register(key.clone(), budget.clone());
        let _push = self.inputs.pushes.entry_of(key);
        let mut evictions = EvictionTracker::default();
        let mut queries = Queries::default();
        let mut answered = queries.answers.subscribe();
        loop {
            // A trial must not pass on pods as they were before an outage.
            self.sessions.pods.current().await;
            let spending = budget.lock().await;
            let Some(set) = self.inputs.watch(key, &mut listener) else { return };
            calls::secrets(&set).for_each(|name| listener.add(self.credentials.changed(), key.sibling(&name)));
            // This plan answers what has come so far.
            urgent.is_woken();
            let began = Instant::now();
            let sources = resolved.borrow_and_update().of(&set);
            let answers = answered.borrow_and_update().clone();
            let edited = self.edited(key, &set);
            let reconciled = self.reconcile(&set, &sources, &answers, &mut evictions, &mut queries);
            let requeue_after = Box::pin(reconciled).await.unwrap_or_else(|error| {
                // A conflict means that a newer object is on its way from the watch.
                if !has_code(&error, 409) {
                    tracing::warn!(error = %error_message(&error), "cannot write the status of ConfigMapSet {key}");
                }
                Some(RETRY)
            });
            let pace = Pace::after(began.elapsed(), &set);
            drop((spending, set));
            tokio::select! {
                () = pace.next_plan(&listener, requeue_after) => {}
                () = pace::soon_after(&urgent) => {}
                () = edited => {}
                Ok(()) = resolved.changed() => {}
                Ok(()) = answered.changed() => {}
            }
        }
    }

    /// Returns when the set has another spec or other annotations. A rollback must not wait for a burst of reports.
    fn edited<'a>(&'a self, key: &'a Key, set: &ConfigMapSet) -> impl Future<Output = ()> + use<'a> {
        let (sets, generation, annotations) = (&self.inputs.sets, set.metadata.generation, set.annotations().clone());
        async move {
            let listener = Listener::to(key, &[&sets.changed]);
            while sets
                .get(key)
                .is_some_and(|it| it.metadata.generation == generation && *it.annotations() == annotations)
            {
                listener.wait().await;
            }
        }
    }

    /// Returns how long the plan holds if nothing changes.
    async fn reconcile(
        &self,
        set: &Arc<ConfigMapSet>,
        sources: &Sources,
        answers: &Answers,
        evictions: &mut EvictionTracker,
        queries: &mut Queries,
    ) -> Result<Option<Duration>, kube::Error> {
        let restored = self.inputs.restore_status(set);
        let mut snapshot = PodSnapshot::take(&self.sessions, &restored);
        self.inputs.add_node_labels(&restored, &mut snapshot);
        let plan = self.inputs.plan(&restored, sources, answers, &snapshot, &evictions.pod_states(&snapshot));
        self.status.write(set, restored.status.as_ref(), &plan).await?;
        self.send_desired_states(&restored, &snapshot, &plan);
        queries.update(&self.querier, &Key::of(&set.metadata), plan.queries);
        let retry = evictions.replace(&self.pod_writer, &snapshot, &plan.replacements).await;
        Ok([plan.look_again.map(until), retry].into_iter().flatten().min())
    }

    fn send_desired_states(&self, set: &ConfigMapSet, snapshot: &PodSnapshot, plan: &Plan) {
        let key = Key::of(&set.metadata);
        let channel = self.sessions.desired_states(&key);
        let (action, probes) = (calls::reload_action(&self.credentials, set), calls::probes(&self.credentials, set));
        for (observed, desired) in desired_state::of_pods(set, snapshot, plan, &action, &probes) {
            if let Some(stream) = observed.stream {
                channel.send(&observed.pod, stream, desired);
            }
        }
    }

    /// Waits for running reloaders to connect, so that the first plan does not count them as silent.
    async fn wait_for_reloaders(&self, key: &Key, listener: &Listener) {
        let is_awaited = |pod: &Arc<PodInfo>| pod.reloader_runs() && !self.sessions.is_connected(pod);
        let wait = async {
            let mut began = Instant::now();
            while let Some(set) = self.inputs.sets.get(key)
                && self.sessions.pods.of_set(&set).iter().any(is_awaited)
            {
                Pace::after(began.elapsed(), &set).next_plan(listener, None).await;
                began = Instant::now();
            }
        };
        drop(timeout_at(self.since + RECONNECT_GRACE, wait).await);
    }
}
