//! Gives each reconciler what it uses, and runs one for each object.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

use super::budgets::Budgets;
use super::class::ClassReconciler;
use super::coverage::Coverage;
use super::history::HistoryReconciler;
use super::pod::{self, Annotator, PodReconciler, Restarter};
use super::pod_writer::PodWriter;
use super::repository::{self, Hosts, Repository, RepositoryReconciler};
use super::resolved::Resolved;
use super::set::{self, PlanInputs, SetReconciler};
use super::source::{Builder, Collector, SourceReconciler, Validators, Verifier};
use super::timing::RETRY;
use super::webhook_config::WebhookReconciler;
use crate::controller::admission::Certificates;
use crate::controller::delivery::{Activity, Contents, Owner, Owners, SessionTable};
use crate::controller::index::{Index, PodInfo, Pods, Sidecars};
use crate::controller::metrics::Metrics;
use crate::controller::settings::Settings;
use crate::k8s::{Events, FairSemaphore, Fence, Key, Registry, supervise};
use crate::store::Store;

const LONGEST_RECONNECTION: Duration = Duration::from_secs(30);
/// Fewer reloaders than this connect in no time, whatever else goes on.
const MANY_RELOADERS: usize = 200;

/// How much of each costly thing a replica does at once.
pub struct Limiters {
    builds: Arc<FairSemaphore>,
    /// Reading a stored revision back.
    loads: Arc<FairSemaphore>,
    /// A set's status, or its collection. A thousand at once would each open a connection, and crowd out the Lease.
    writes: Arc<FairSemaphore>,
    /// Few, since nothing waits for a history.
    histories: Arc<FairSemaphore>,
    annotations: Arc<Semaphore>,
    hosts: Arc<Hosts>,
    activity: Arc<Activity>,
}

impl Default for Limiters {
    fn default() -> Self {
        Self {
            // Each of these two holds a revision in memory.
            builds: FairSemaphore::new(3, 2).into(),
            loads: FairSemaphore::new(3, 2).into(),
            writes: FairSemaphore::new(24, 8).into(),
            histories: FairSemaphore::new(2, 1).into(),
            annotations: Semaphore::new(pod::CONCURRENT_WRITES).into(),
            hosts: Arc::default(),
            activity: Arc::default(),
        }
    }
}

pub struct Manager {
    pub settings: Arc<Settings>,
    pub client: Client,
    pub index: Index,
    pub sidecars: Arc<Sidecars>,
    pub certificates: Certificates,
    pub contents: Arc<Contents>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub limiters: Limiters,
}

/// What lasts only as long as the Lease is held.
struct Held {
    /// Both are fenced.
    client: Client,
    events: Events,
    sessions: Arc<SessionTable>,
    repositories: Arc<Registry<Repository>>,
    budgets: Arc<Budgets>,
    coverage: Arc<Coverage>,
    since: Instant,
}

impl Held {
    fn pod_writer(&self) -> PodWriter {
        PodWriter { client: self.client.clone(), pods: self.sessions.pods.clone(), events: self.events.clone() }
    }

    /// With many pods, the reloaders connect before every set is built again. Until then no pod could be given
    /// anything new anyway.
    async fn wait_for_most_reloaders(&self) {
        let is_awaited =
            |pod: &Arc<PodInfo>| pod.reloader_runs() && !pod.marked_lost && !self.sessions.is_connected(pod);
        while self.since.elapsed() < LONGEST_RECONNECTION
            && self.sessions.pods.all().into_iter().filter(is_awaited).count() > MANY_RELOADERS
        {
            sleep(RETRY / 2).await;
        }
    }
}

impl Manager {
    /// Runs for ever; dropping it stops every reconciler.
    pub async fn run(&self, pods: Arc<Pods>, fence: Arc<Fence>, owners: &Owners) {
        let held = Held {
            client: fence.client(&self.client),
            events: self.events.fenced(&fence),
            sessions: SessionTable::new(pods, fence, self.limiters.activity.clone()),
            repositories: Arc::default(),
            budgets: Arc::default(),
            coverage: Arc::default(),
            since: Instant::now(),
        };
        owners.set(Owner::This(held.sessions.clone()));
        let reconnected = watch::Sender::new(false);
        let of_sets = Arc::new((self.source(&held), self.set(&held), self.history(&held)));
        let each_set = |key: Key| {
            let (reconcilers, mut reconnected) = (of_sets.clone(), reconnected.subscribe());
            async move {
                let (source, set, history) = &*reconcilers;
                let (sources, resolved) = watch::channel(Resolved::default());
                let after_reconnection = async {
                    drop(reconnected.wait_for(|is_over| *is_over).await);
                    tokio::join!(source.run(&key, sources), history.run(&key));
                };
                tokio::join!(after_reconnection, set.run(&key, resolved));
            }
        };
        let (repository, class, pod) = (self.repository(&held), self.class(&held), self.pod(&held));
        let webhook = self.webhook(&held);
        tokio::join!(
            async {
                held.wait_for_most_reloaders().await;
                reconnected.send_replace(true);
            },
            webhook.run(),
            supervise(
                &self.index.repositories,
                |_| true,
                |key| {
                    let reconciler = repository.clone();
                    async move { reconciler.run(&key).await }
                }
            ),
            supervise(
                &self.index.classes,
                |_| true,
                |key| {
                    let reconciler = class.clone();
                    async move { reconciler.run(&key).await }
                }
            ),
            supervise(&self.index.sets, |set| set.metadata.deletion_timestamp.is_none(), each_set),
            supervise(
                &held.sessions.pods,
                |pod| pod.injection.is_injected(),
                |key| {
                    let reconciler = pod.clone();
                    async move { reconciler.run(&key).await }
                }
            ),
        );
    }

    fn repository(&self, held: &Held) -> Arc<RepositoryReconciler> {
        let repositories = self.index.repositories.clone();
        Arc::new(RepositoryReconciler {
            settings: self.settings.clone(),
            repositories: repositories.clone(),
            credentials: self.index.credentials.clone(),
            running: held.repositories.clone(),
            hosts: self.limiters.hosts.clone(),
            status: repository::StatusWriter { client: held.client.clone(), repositories, events: held.events.clone() },
            metrics: self.metrics.clone(),
        })
    }

    fn source(&self, held: &Held) -> SourceReconciler {
        SourceReconciler {
            sets: self.index.sets.clone(),
            pods: held.sessions.pods.clone(),
            repositories: self.index.repositories.clone(),
            running: held.repositories.clone(),
            builder: Builder {
                client: held.client.clone(),
                settings: self.settings.clone(),
                revisions: self.index.revisions.clone(),
                credentials: self.index.credentials.clone(),
                contents: self.contents.clone(),
                validators: Validators {
                    client: held.client.clone(),
                    sets: self.index.sets.clone(),
                    sidecars: self.sidecars.clone(),
                    sessions: held.sessions.clone(),
                },
                builds: self.limiters.builds.clone(),
                metrics: self.metrics.clone(),
            },
            verifier: Verifier {
                store: Store::new(held.client.clone(), self.settings.limits),
                revisions: self.index.revisions.clone(),
                contents: self.contents.clone(),
                loads: self.limiters.loads.clone(),
            },
            collector: Collector {
                client: held.client.clone(),
                revisions: self.index.revisions.clone(),
                sessions: held.sessions.clone(),
                contents: self.contents.clone(),
                writes: self.limiters.writes.clone(),
                since: held.since,
            },
        }
    }

    fn set(&self, held: &Held) -> SetReconciler {
        SetReconciler {
            inputs: PlanInputs {
                sets: self.index.sets.clone(),
                repositories: self.index.repositories.clone(),
                revisions: self.index.revisions.clone(),
                sidecars: self.sidecars.clone(),
                coverage: held.coverage.clone(),
                controller_namespace: self.settings.namespace.clone(),
            },
            status: set::StatusWriter {
                client: held.client.clone(),
                sets: self.index.sets.clone(),
                writes: self.limiters.writes.clone(),
                events: held.events.clone(),
                metrics: self.metrics.clone(),
            },
            sessions: held.sessions.clone(),
            credentials: self.index.credentials.clone(),
            pod_writer: held.pod_writer(),
            budgets: held.budgets.clone(),
            since: held.since,
        }
    }

    fn history(&self, held: &Held) -> HistoryReconciler {
        HistoryReconciler {
            client: held.client.clone(),
            sets: self.index.sets.clone(),
            certificates: self.certificates.clone(),
            writes: self.limiters.histories.clone(),
            events: held.events.clone(),
            metrics: self.metrics.clone(),
        }
    }

    fn pod(&self, held: &Held) -> Arc<PodReconciler> {
        Arc::new(PodReconciler {
            sessions: held.sessions.clone(),
            restarter: Restarter {
                sets: self.index.sets.clone(),
                sessions: held.sessions.clone(),
                writer: held.pod_writer(),
                since: held.since,
            },
            annotator: Annotator {
                client: held.client.clone(),
                sessions: held.sessions.clone(),
                writes: self.limiters.annotations.clone(),
                activity: self.limiters.activity.clone(),
                revision_label: self.settings.revision_label,
            },
        })
    }

    fn class(&self, held: &Held) -> Arc<ClassReconciler> {
        Arc::new(ClassReconciler {
            client: held.client.clone(),
            sets: self.index.sets.clone(),
            sidecars: self.sidecars.clone(),
            sessions: held.sessions.clone(),
            budgets: held.budgets.clone(),
            pod_writer: held.pod_writer(),
            events: held.events.clone(),
            since: held.since,
        })
    }

    fn webhook(&self, held: &Held) -> WebhookReconciler {
        WebhookReconciler {
            client: held.client.clone(),
            settings: self.settings.clone(),
            sets: self.index.sets.clone(),
            trusts: self.index.trusts.clone(),
            webhooks: self.index.webhooks.clone(),
            certificates: self.certificates.clone(),
            coverage: held.coverage.clone(),
        }
    }
}
