//! Gives each reconciler what it uses.

use std::sync::Arc;

use kube::Client;
use tokio::sync::watch;
use tokio::time::Instant;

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
use super::set::{self, PlanInputs, Querier, SetReconciler};
use super::source::{Builder, Collector, SourceReconciler, Validators, Verifier};
use super::trust::{ServiceAddress, TrustReconciler};
use super::webhook_config::WebhookReconciler;
use crate::controller::admission::Certificates;
use crate::controller::delivery::{Contents, SessionTable, Tables};
use crate::controller::index::{Index, PodWatches, Sidecars};
use crate::controller::metrics::Metrics;
use crate::controller::ownership::Owners;
use crate::controller::settings::Settings;
use crate::k8s::{Events, Fence, Registry};
use crate::store::Store;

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
pub(super) struct Owned {
    /// Both are fenced.
    pub client: Client,
    pub events: Events,
    pub sessions: Arc<SessionTable>,
    pub repositories: Arc<Registry<Repository>>,
    pub budgets: Arc<Budgets>,
    pub coverage: Arc<Coverage>,
    pub pushes: Arc<Pushes>,
    pub fence: Arc<Fence>,
    pub since: Instant,
}

impl Owned {
    fn pod_writer(&self) -> PodWriter {
        PodWriter { client: self.client.clone(), pods: self.sessions.pods.clone(), events: self.events.clone() }
    }
}

impl Manager {
    pub(super) fn repository(&self, owned: &Owned) -> Arc<RepositoryReconciler> {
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

    pub(super) fn advance(&self, owned: &Owned) -> AdvanceReconciler {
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

    pub(super) fn notifier(&self, owned: &Owned) -> Arc<NotifierReconciler> {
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

    pub(super) fn source(&self, owned: &Owned) -> SourceReconciler {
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

    pub(super) fn set(&self, owned: &Owned) -> SetReconciler {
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
                activity: self.limiters.activity.clone(),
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

    pub(super) fn history(&self, owned: &Owned) -> HistoryReconciler {
        HistoryReconciler {
            client: owned.client.clone(),
            sets: self.index.sets.clone(),
            actions: self.actions(),
            writes: self.limiters.histories.clone(),
            activity: self.limiters.activity.clone(),
            events: owned.events.clone(),
            metrics: self.metrics.clone(),
        }
    }

    pub(super) fn pod(&self, owned: &Owned) -> Arc<PodReconciler> {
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

    pub(super) fn trust(&self, owned: &Owned) -> TrustReconciler {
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

    pub(super) fn class(&self, client: Client, events: Events) -> Arc<ClassReconciler> {
        let (sets, sidecars, pod_watches) = (self.index.sets.clone(), self.sidecars.clone(), self.pod_watches.clone());
        Arc::new(ClassReconciler { client, sets, sidecars, pod_watches, events })
    }

    pub(super) fn webhook(&self, client: Client, events: Events) -> WebhookReconciler {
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
