//! Takes and releases this replica's namespaces and the leadership, and runs the work for each while it is held.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::claim::{Observation, Step};
use super::owners::Owners;
use super::replica_pods::ReplicaPods;
use crate::api::{Reason, keys};
use crate::k8s::lease::{DURATION, Membership, holder_of};
use crate::k8s::{Events, Fence, Key, Listener, Notifier, WithTimeout, error_message, has_code};

const RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// So many of a namespace's sets get an event when its Lease cannot be written.
const MAX_EVENTS: usize = 10;
/// Writes of namespaces' Leases at once, so that they leave room for renewals.
const MAX_WRITES: usize = 8;

/// What a replica does with what it holds. Each future runs until it is dropped.
pub trait Work: Send + Sync + 'static {
    fn own(self: Arc<Self>, namespace: String, fence: Arc<Fence>) -> BoxFuture<'static, ()>;

    fn lead(self: Arc<Self>, fence: Arc<Fence>) -> BoxFuture<'static, ()>;
}

/// Takes part until `stop` returns or this replica's pod is being deleted, and then hands everything over. It returns
/// only after `stop`.
pub async fn run(client: Client, events: Events, owners: Owners, work: Arc<dyn Work>, stop: impl Future<Output = ()>) {
    let (election, pods) = (&owners.election, ReplicaPods::new(&owners.election.shared().namespace));
    let mut stop = std::pin::pin!(futures::future::maybe_done(stop));
    let as_member = async |own: Membership| {
        let (client, writes) = (own.fence.client(&client), Semaphore::new(MAX_WRITES));
        let elector = Arc::new(Elector {
            client,
            events: events.clone(),
            owners: owners.clone(),
            own,
            work: work.clone(),
            writes,
            contents_changed: Notifier::default(),
        });
        tokio::join!(elector.keep_leadership(), elector.keep_namespaces());
    };
    let end = async {
        // A forced deletion may kill the process before it gets any signal, and no kubelet would report that.
        tokio::select! {
            () = pods.deletion_of(&owners.pod_name) => {}
            () = &mut stop => {}
        }
        election.stop_writing().await;
    };
    tokio::select! {
        () = election.take_part(|member| pods.has_ended(member), as_member) => {}
        () = pods.follow(&client) => {}
        () = end => {}
    }
    election.leave().await;
    tracing::info!("left the replicas");
    stop.await;
}

struct Elector {
    client: Client,
    events: Events,
    owners: Owners,
    own: Membership,
    work: Arc<dyn Work>,
    writes: Semaphore,
    /// By a namespace's name: it may have begun or ceased to need an owner.
    contents_changed: Notifier,
}

/// The last holder of a namespace's Lease, and when that Lease was found deleted.
#[derive(Default)]
struct LastHolder(Option<(String, Option<Instant>)>);

impl LastHolder {
    /// Returns the holder of a Lease that is gone, until it would have lapsed.
    fn observe(&mut self, lease: Option<&Lease>) -> Option<&str> {
        if let Some(lease) = lease {
            self.0 = holder_of(lease).map(|holder| (holder.to_owned(), None));
            return None;
        }
        self.0.take_if(|(_, deleted)| deleted.get_or_insert_with(Instant::now).elapsed() >= DURATION);
        self.0.as_ref().map(|(holder, _)| holder.as_str())
    }
}

impl Elector {
    async fn keep_leadership(&self) {
        let (election, mut listener) = (&self.owners.election, Listener::default());
        listener.add_any(&election.changed);
        let until_leads_is = async |wanted: bool| {
            while election.leads() != wanted {
                listener.wait().await;
            }
        };
        loop {
            until_leads_is(true).await;
            tracing::info!("leading");
            let fence = self.own.fence.child();
            tokio::select! {
                () = self.work.clone().lead(fence.clone()) => {}
                () = until_leads_is(false) => {}
            }
            fence.release();
        }
    }

    /// Runs a task for each namespace that needs an owner or has a Lease.
    async fn keep_namespaces(self: &Arc<Self>) {
        let Owners { sets, repositories, notifiers, trusts, election, .. } = &self.owners;
        let (sets, repositories, trusts) = (sets.changes(None), repositories.changes(None), trusts.changes(None));
        let (notifiers, leases) = (notifiers.changes(None), election.leases.changes(None));
        let mut tasks: JoinSet<()> = JoinSet::new();
        let mut running: HashMap<String, tokio::task::Id> = HashMap::new();
        loop {
            let namespaces: Vec<String> = tokio::select! {
                keys = sets.take() => keys.into_iter().map(|key| key.namespace).collect(),
                keys = repositories.take() => keys.into_iter().map(|key| key.namespace).collect(),
                keys = notifiers.take() => keys.into_iter().map(|key| key.namespace).collect(),
                keys = trusts.take() => keys.into_iter().map(|key| key.namespace).collect(),
                keys = leases.take() => {
                    keys.iter().filter_map(|key| key.name.strip_prefix(keys::NAMESPACE_LEASE)).map(str::to_owned).collect()
                }
                Some(ended) = tasks.join_next_with_id() => {
                    if ended.is_err() {
                        sleep(RETRY).await;
                    }
                    let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
                    running.extract_if(|_, task| *task == id).map(|(namespace, _)| namespace).collect()
                }
            };
            for namespace in namespaces {
                if running.contains_key(&namespace) {
                    self.contents_changed.notify(&Key::cluster_scoped(&namespace));
                } else if self.owners.is_needed(&namespace) || self.owners.lease(&namespace).is_some() {
                    running.insert(namespace.clone(), tasks.spawn(self.clone().keep_namespace(namespace)).id());
                }
            }
        }
    }

    /// Returns when the namespace needs no owner and has no Lease.
    async fn keep_namespace(self: Arc<Self>, namespace: String) {
        let (mut listener, mut last_holder) = (self.owners.listen(&namespace), LastHolder::default());
        listener.add(&self.contents_changed, Key::cluster_scoped(&namespace));
        let mut pause = RETRY;
        loop {
            let lease = self.owners.lease(&namespace);
            let seen = Observation {
                namespace: &namespace,
                me: &self.own.member,
                members: &self.owners.election.members(),
                lease: lease.as_deref(),
                deleted_from: last_holder.observe(lease.as_deref()),
                is_needed: self.owners.is_needed(&namespace),
            };
            if !seen.is_needed && lease.is_none() {
                return;
            }
            let step = seen.step();
            match self.write(step, &seen).await {
                Ok(()) if step == Step::Take => {
                    pause = RETRY;
                    self.own(&namespace, &listener).await;
                }
                Ok(()) if step == Step::Wait && seen.deleted_from.is_none() => listener.wait().await,
                Err(error) if !has_code(&error, 409) && !has_code(&error, 404) => {
                    self.report(&namespace, &error);
                    sleep(pause).await;
                    pause = LONGEST_RETRY.min(pause * 2);
                }
                _ => listener.wait_at_most(Some(RETRY)).await,
            }
        }
    }

    /// A tenant can read its sets' events, and not the controller's log.
    fn report(&self, namespace: &str, error: &kube::Error) {
        let message = format!("cannot write Lease {}: {}", keys::namespace_lease(namespace), error_message(error));
        let sets = self.owners.sets.in_namespace(namespace, |_| true);
        if sets.is_empty() {
            tracing::warn!("{message}");
        }
        sets.iter()
            .take(MAX_EVENTS)
            .for_each(|set| self.events.warning(set.object_ref(&()), Reason::NoOwner, &message));
    }

    async fn write(&self, step: Step, seen: &Observation<'_>) -> Result<(), kube::Error> {
        if step == Step::Wait {
            return Ok(());
        }
        let (election, _permit) = (&self.owners.election, self.writes.acquire().await);
        let lease = seen.held_by((step == Step::Take).then_some(seen.me), Timestamp::now());
        if step != Step::Delete {
            return election.write(&lease).await;
        }
        let unchanged = Preconditions { uid: lease.uid(), resource_version: lease.resource_version() };
        let api = Api::<Lease>::namespaced(self.client.clone(), &election.shared().namespace);
        api.delete(&lease.name_any(), &DeleteParams::default().preconditions(unchanged)).with_timeout().await.map(drop)
    }

    /// Works on the namespace until another replica should, and until its last write has been answered.
    async fn own(&self, namespace: &str, listener: &Listener) {
        tracing::info!(namespace, "owning a namespace");
        let fence = self.own.fence.child();
        let goes_on = || {
            let lease = self.owners.lease(namespace);
            let (members, is_needed) = (&self.owners.election.members(), self.owners.is_needed(namespace));
            Observation {
                namespace,
                me: &self.own.member,
                members,
                lease: lease.as_deref(),
                deleted_from: None,
                is_needed,
            }
            .goes_on()
        };
        let hand_over = async {
            // The watch shows a new Lease a moment after it is created.
            let shown = async {
                while self.owners.lease(namespace).is_none() {
                    listener.wait().await;
                }
            };
            drop(tokio::time::timeout(RETRY * 5, shown).await);
            while goes_on() {
                listener.wait().await;
            }
            fence.close().await;
        };
        tokio::select! {
            () = self.work.clone().own(namespace.to_owned(), fence.clone()) => {}
            () = hand_over => {}
        }
        fence.release();
        tracing::info!(namespace, "no longer owning a namespace");
    }
}
