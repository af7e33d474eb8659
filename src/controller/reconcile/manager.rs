//! Gives each reconciler what it uses, and runs one for each object.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use kube::Client;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::actions::Actions;
use super::advance::AdvanceReconciler;
use super::budgets::Budgets;
use super::class::ClassReconciler;
use super::coverage::Coverage;
use super::history::HistoryReconciler;
use super::limiters::Limiters;
use super::notifier::{Connector, NotifierReconciler};
use super::pod::{Annotator, PodReconciler, Restarter, Upgrader};
use super::pod_writer::PodWriter;
use super::pushes::Pushes;
use super::repository::{self, Repository, RepositoryReconciler};
use super::resolved::Resolved;
use super::set::{self, PlanInputs, Querier, SetReconciler};
use super::source::{Builder, Collector, SourceReconciler, Validators, Verifier};
use super::timing::RETRY;
use super::trust::{ServiceAddress, TrustReconciler};
use super::webhook_config::WebhookReconciler;
use crate::controller::admission::Certificates;
use crate::controller::delivery::{Contents, SessionTable, Tables};
use crate::controller::index::{Index, PodInfo, PodWatches, Sidecars};
use crate::controller::metrics::Metrics;
use crate::controller::ownership::{Owners, Work};
use crate::controller::settings::Settings;
use crate::k8s::{Events, Fence, Key, Registry, hold_permit_at_most, supervise};
use crate::store::Store;

/// A slower list holds up no other namespace.
const LONGEST_POD_LIST: Duration = Duration::from_secs(5);
const LONGEST_RECONNECTION: Duration = Duration::from_secs(30);
/// Fewer reloaders than this connect in no time, whatever else goes on.
const MANY_RELOADERS: usize = 200;

pub struct Manager {
    pub settings: Arc<Settings>,
    pub client: Client,
    pub index: Index,
    pub owners: Owners,
    pub sidecars: Arc<Sidecars>,
    pub certificates: Certificates,
    pub contents: Arc<Contents>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub limiters: Limiters,
    pub pod_watches: Arc<PodWatches>,
    pub tables: Arc<Tables>,
    pub service_address: watch::Receiver<ServiceAddress>,
}

/// What lasts only as long as one namespace is owned.
struct Owned {
    /// Both are fenced.
    client: Client,
    events: Events,
    sessions: Arc<SessionTable>,
    repositories: Arc<Registry<Repository>>,
    budgets: Arc<Budgets>,
    coverage: Arc<Coverage>,
    pushes: Arc<Pushes>,
    fence: Arc<Fence>,
    since: Instant,
}

impl Owned {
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

impl Work for Manager {
    fn own(self: Arc<Self>, namespace: String, fence: Arc<Fence>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            // After a partition, the caches may still lack what the owner in between has done.
            self.index.current().await;
            let permit = self.limiters.pod_lists.acquire().await;
            let watch = self.pod_watches.start(Some(&namespace));
            hold_permit_at_most(permit, LONGEST_POD_LIST, watch.pods.filled()).await;
            let owned = Owned {
                client: fence.client(&self.client),
                events: self.events.fenced(&fence),
                sessions: SessionTable::new(watch.pods.clone(), fence.clone(), self.limiters.activity.clone()),
                repositories: Arc::default(),
                budgets: Arc::default(),
                coverage: Arc::default(),
                pushes: Arc::default(),
                fence,
                since: Instant::now(),
            };
            let _streams = owned.sessions.closed.drop_guard_ref();
            let _registration = self.tables.register(Key::new("", &namespace), owned.sessions.clone());
            self.reconcile_namespace(&namespace, &owned).await;
        })
    }

    fn lead(self: Arc<Self>, fence: Arc<Fence>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (client, events) = (fence.client(&self.client), self.events.fenced(&fence));
            let (webhook, class) = (self.webhook(client.clone(), events.clone()), self.class(client, events));
            tokio::join!(webhook.run(), supervise(&self.index.classes, None, |_| true, |key| class.clone().run(key)));
        })
    }
}

impl Manager {
    async fn reconcile_namespace(&self, namespace: &str, owned: &Owned) {
        let reconnected = watch::Sender::new(false);
        let of_sets = Arc::new((self.source(owned), self.set(owned), self.history(owned)));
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
        let (repository, advance) = (self.repository(owned), Arc::new(self.advance(owned)));
        let each_repository = |key: Key| {
            let (repository, advance) = (repository.clone(), advance.clone());
            async move {
                tokio::select! {
                    () = repository.run(key.clone()) => {}
                    () = advance.run(&key) => {}
                }
            }
        };
        let (pod, notifier) = (self.pod(owned), self.notifier(owned));
        let reconnection = async {
            owned.wait_for_most_reloaders().await;
            reconnected.send_replace(true);
        };
        tokio::join!(
            reconnection,
            self.trust(owned).run(namespace),
            supervise(&self.index.repositories, Some(namespace), |_| true, each_repository),
            supervise(&self.index.notifiers, Some(namespace), |_| true, |key| notifier.clone().run(key)),
            supervise(&self.index.sets, Some(namespace), |set| set.metadata.deletion_timestamp.is_none(), each_set),
            supervise(&owned.sessions.pods, None, |pod| pod.injection.is_injected(), |key| pod.clone().run(key)),
        );
    }

    fn repository(&self, owned: &Owned) -> Arc<RepositoryReconciler> {
        let repositories = self.index.repositories.clone();
        Arc::new(RepositoryReconciler {
            settings: self.settings.clone(),
            repositories: repositories.clone(),
            credentials: self.index.credentials.clone(),
            running: owned.repositories.clone(),
            hosts: self.limiters.hosts.clone(),
            status: repository::StatusWriter {
                client: owned.client.clone(),
                repositories,
                events: owned.events.clone(),
            },
            metrics: self.metrics.clone(),
        })
    }

    fn advance(&self, owned: &Owned) -> AdvanceReconciler {
        AdvanceReconciler {
            sets: self.index.sets.clone(),
            repositories: self.index.repositories.clone(),
            running: owned.repositories.clone(),
            pushes: owned.pushes.clone(),
            permits: self.limiters.pushes.clone(),
            fence: owned.fence.clone(),
            metrics: self.metrics.clone(),
            since: owned.since,
        }
    }

    fn notifier(&self, owned: &Owned) -> Arc<NotifierReconciler> {
        Arc::new(NotifierReconciler {
            client: owned.client.clone(),
            notifiers: self.index.notifiers.clone(),
            sets: self.index.sets.clone(),
            actions: self.actions(),
            connector: Connector {
                repositories: self.index.repositories.clone(),
                running: owned.repositories.clone(),
                credentials: self.index.credentials.clone(),
                allowed_hosts: self.settings.allowed_http_hosts.clone(),
                paces: self.limiters.paces.clone(),
                owners: self.owners.clone(),
            },
            permits: self.limiters.deliveries.clone(),
            fence: owned.fence.clone(),
            events: owned.events.clone(),
            metrics: self.metrics.clone(),
        })
    }

    fn actions(&self) -> Actions {
        Actions { namespaces: self.index.surroundings.namespaces.clone(), certificates: self.certificates.clone() }
    }

    fn source(&self, owned: &Owned) -> SourceReconciler {
        let store = Store::new(owned.client.clone(), self.settings.limits);
        SourceReconciler {
            sets: self.index.sets.clone(),
            pods: owned.sessions.pods.clone(),
            repositories: self.index.repositories.clone(),
            running: owned.repositories.clone(),
            builder: Builder {
                client: owned.client.clone(),
                store: store.clone(),
                settings: self.settings.clone(),
                revisions: self.index.revisions.clone(),
                credentials: self.index.credentials.clone(),
                contents: self.contents.clone(),
                validators: Validators {
                    client: owned.client.clone(),
                    sets: self.index.sets.clone(),
                    sidecars: self.sidecars.clone(),
                    sessions: owned.sessions.clone(),
                },
                builds: self.limiters.builds.clone(),
                validator_memory: self.limiters.validators.clone(),
                events: owned.events.clone(),
                metrics: self.metrics.clone(),
            },
            verifier: Verifier { store, revisions: self.index.revisions.clone(), contents: self.contents.clone() },
            collector: Collector {
                client: owned.client.clone(),
                revisions: self.index.revisions.clone(),
                sessions: owned.sessions.clone(),
                contents: self.contents.clone(),
                writes: self.limiters.writes.clone(),
                since: owned.since,
            },
        }
    }

    fn set(&self, owned: &Owned) -> SetReconciler {
        SetReconciler {
            inputs: PlanInputs {
                sets: self.index.sets.clone(),
                repositories: self.index.repositories.clone(),
                revisions: self.index.revisions.clone(),
                sidecars: self.sidecars.clone(),
                namespaces: self.index.surroundings.namespaces.clone(),
                nodes: self.index.nodes.clone(),
                coverage: owned.coverage.clone(),
                pushes: owned.pushes.clone(),
                controller_namespace: self.settings.namespace.clone(),
            },
            status: set::StatusWriter {
                client: owned.client.clone(),
                sets: self.index.sets.clone(),
                writes: self.limiters.writes.clone(),
                events: owned.events.clone(),
                metrics: self.metrics.clone(),
            },
            sessions: owned.sessions.clone(),
            credentials: self.index.credentials.clone(),
            querier: Arc::new(Querier {
                credentials: self.index.credentials.clone(),
                allowed_hosts: self.settings.allowed_http_hosts.clone(),
                permits: self.limiters.queries.clone(),
                metrics: self.metrics.clone(),
            }),
            pod_writer: owned.pod_writer(),
            budgets: owned.budgets.clone(),
            since: owned.since,
        }
    }

    fn history(&self, owned: &Owned) -> HistoryReconciler {
        HistoryReconciler {
            client: owned.client.clone(),
            sets: self.index.sets.clone(),
            actions: self.actions(),
            writes: self.limiters.histories.clone(),
            events: owned.events.clone(),
            metrics: self.metrics.clone(),
        }
    }

    fn pod(&self, owned: &Owned) -> Arc<PodReconciler> {
        Arc::new(PodReconciler {
            sessions: owned.sessions.clone(),
            restarter: Restarter {
                sets: self.index.sets.clone(),
                sessions: owned.sessions.clone(),
                writer: owned.pod_writer(),
                upgrader: Upgrader {
                    sets: self.index.sets.clone(),
                    sidecars: self.sidecars.clone(),
                    sessions: owned.sessions.clone(),
                    budgets: owned.budgets.clone(),
                    writer: owned.pod_writer(),
                },
                since: owned.since,
            },
            annotator: Annotator {
                client: owned.client.clone(),
                sessions: owned.sessions.clone(),
                writes: self.limiters.annotations.clone(),
                activity: self.limiters.activity.clone(),
                revision_label: self.settings.revision_label,
            },
        })
    }

    fn trust(&self, owned: &Owned) -> TrustReconciler {
        TrustReconciler {
            client: owned.client.clone(),
            sets: self.index.sets.clone(),
            trusts: self.index.trusts.clone(),
            webhooks: self.index.webhooks.clone(),
            certificates: self.certificates.clone(),
            writes: self.limiters.writes.clone(),
            address: self.service_address.clone(),
            coverage: owned.coverage.clone(),
        }
    }

    fn class(&self, client: Client, events: Events) -> Arc<ClassReconciler> {
        let (sets, sidecars, pod_watches) = (self.index.sets.clone(), self.sidecars.clone(), self.pod_watches.clone());
        Arc::new(ClassReconciler { client, sets, sidecars, pod_watches, events })
    }

    fn webhook(&self, client: Client, events: Events) -> WebhookReconciler {
        WebhookReconciler {
            client,
            settings: self.settings.clone(),
            sets: self.index.sets.clone(),
            trusts: self.index.trusts.clone(),
            webhooks: self.index.webhooks.clone(),
            certificates: self.certificates.clone(),
            events,
        }
    }
}
