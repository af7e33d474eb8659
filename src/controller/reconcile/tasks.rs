//! Runs one reconciler for each object, while its namespace is owned or this replica leads.

use super::manager::{Manager, Owned};
use super::resolved::Resolved;
use super::timing::RETRY;
use crate::controller::delivery::SessionTable;
use crate::controller::index::PodInfo;
use crate::controller::ownership::Work;
use crate::k8s::{Fence, Key, hold_permit_at_most, supervise};
use futures::future::BoxFuture;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// A slower list holds up no other namespace.
const LONGEST_POD_LIST: Duration = Duration::from_secs(5);
const LONGEST_RECONNECTION: Duration = Duration::from_secs(30);
/// Fewer reloaders than this connect in no time, whatever else goes on.
const MANY_RELOADERS: usize = 200;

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
            let _registration = self.tables.register(Key::cluster_scoped(&namespace), owned.sessions.clone());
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
}

impl Owned {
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
