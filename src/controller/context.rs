//! What every task of a replica shares: the client, the caches, and who leads.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::certificates::{self, Certificates};
use super::contents::Contents;
use super::lease::Leadership;
use super::metrics::Metrics;
use super::notify::{Notifications, Topic};
use super::pod::PodInfo;
use super::refusals::Refusals;
use super::selectors::Selectors;
use super::surroundings::Surroundings;
use super::{NAME, STREAM_PORT, Settings};
use crate::api::{ConfigMapSet, ConfigRepository, ConfigRevision, Labels, ReloaderClass, ReloaderClassSpec, keys};
use crate::inject::{Need, Rules, Sidecar, SkippedPorts, TRUST, selects};
use crate::k8s::{Cache, Events, Guarded, Key};
use crate::store::Store;

/// A labelled Secret's values. No `Debug`.
#[derive(PartialEq)]
pub struct Credential {
    pub values: BTreeMap<String, Vec<u8>>,
}

impl From<Secret> for Credential {
    fn from(secret: Secret) -> Self {
        Self { values: secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect() }
    }
}

pub type Chunk = PartialObjectMeta<ConfigMap>;

pub struct Context {
    pub settings: Settings,
    pub client: Client,
    pub store: Store,
    /// The built-in class.
    pub sidecar: Sidecar,
    pub notifications: Notifications,
    pub events: Events,
    pub certificates: Certificates,
    pub contents: Contents,
    pub refusals: Refusals,
    pub leadership: watch::Sender<Leadership>,
    pub metrics: Metrics,
    pub classes: Cache<ReloaderClass>,
    pub sets: Cache<ConfigMapSet>,
    pub repositories: Cache<ConfigRepository>,
    pub revisions: Cache<ConfigRevision>,
    pub chunks: Cache<Chunk>,
    pub pods: Cache<PodInfo>,
    pub trusts: Cache<ConfigMap>,
    pub webhooks: Cache<MutatingWebhookConfiguration>,
    pub surroundings: Surroundings,
    credentials: Cache<Credential>,
    selectors: Selectors,
    /// By namespace, what its revisions take in the cluster. Forged sizes cannot overflow it.
    stored_bytes: Mutex<HashMap<String, u128>>,
    serving: AtomicBool,
}

fn stored_size(revision: Option<&ConfigRevision>) -> u128 {
    revision.map_or(0, |revision| revision.spec.stored_size.unsigned_abs().into())
}

pub fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

impl Context {
    pub fn start(client: Client, settings: Settings, tasks: &mut JoinSet<()>) -> Arc<Self> {
        let (events, publisher) = Events::new(client.clone(), &settings.pod_name);
        let context = Arc::new(Self {
            store: Store::new(client.clone(), settings.limits),
            sidecar: Sidecar {
                image: settings.reloader_image.clone(),
                pull_policy: settings.reloader_pull_policy.clone(),
                host: settings.host(),
                port: STREAM_PORT,
                replica_port: settings.ports.stream_port,
                memory: Need::memory(&[]),
                rules: Rules::default(),
                skipped_ports: SkippedPorts::new(),
                class: ReloaderClassSpec::default(),
                expects_files: false,
            },
            settings,
            client,
            events,
            notifications: Notifications::default(),
            certificates: Certificates::default(),
            contents: Contents::default(),
            refusals: Refusals::default(),
            leadership: watch::Sender::new(Leadership::Vacant),
            metrics: Metrics::default(),
            classes: Cache::default(),
            sets: Cache::default(),
            repositories: Cache::default(),
            revisions: Cache::default(),
            chunks: Cache::default(),
            pods: Cache::default(),
            trusts: Cache::default(),
            webhooks: Cache::default(),
            credentials: Cache::default(),
            selectors: Selectors::default(),
            surroundings: Surroundings::default(),
            stored_bytes: Mutex::default(),
            serving: AtomicBool::new(false),
        });
        tasks.spawn(publisher);
        tasks.spawn(certificates::run(context.clone()));
        tasks.spawn(context.clone().follow_pods());
        tasks.spawn(context.clone().follow_the_rest());
        context
    }

    fn everywhere<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Debug>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Every pod is followed, since a set must also count those that it selects but that were never injected.
    async fn follow_pods(self: Arc<Self>) {
        let changed = |key: &Key, before: Option<&PodInfo>, after: Option<&PodInfo>| {
            self.notifications.raise(&Topic::Pod(key.clone()));
            after.inspect(|after| self.tell_failed_start(before, after));
            if before.zip(after).is_some_and(|(before, after)| after.has_only_new_views(before)) {
                return;
            }
            let relabelled = before.filter(|before| after.is_none_or(|after| after.labels != before.labels));
            for set in after.iter().chain(&relabelled).flat_map(|pod| self.selecting(&key.namespace, &pod.labels)) {
                let name = set.name_any();
                let [before, after] = [before, after].map(|pod| pod.filter(|pod| selects(&set, &pod.labels)));
                self.notifications.raise(&Topic::PodsOf(key.sibling(&name)));
                if before.and_then(|pod| pod.pin(&name)) != after.and_then(|pod| pod.pin(&name)) {
                    self.notifications.raise(&Topic::PinsOf(key.sibling(&name)));
                }
            }
        };
        self.pods.follow::<Guarded<Pod>>(self.everywhere(), Config::default(), changed).await;
    }

    /// The kubelet's own event says only that the hook failed.
    fn tell_failed_start(&self, before: Option<&PodInfo>, pod: &PodInfo) {
        let is_news = before.is_none_or(|before| before.failed_start != pod.failed_start) && !pod.terminating;
        if let Some((_, why)) = pod.failed_start.as_deref().filter(|_| is_news)
            && matches!(*self.leadership.borrow(), Leadership::Mine(_))
        {
            self.events.emit(pod.reference(), true, "NoFiles", why);
        }
    }

    async fn follow_the_rest(self: Arc<Self>) {
        let raise = |topic: Topic| self.notifications.raise(&topic);
        let set_changed = |key: &Key, before: Option<&ConfigMapSet>, after: Option<&ConfigMapSet>| {
            self.selectors.replace(key, before.map(|set| &set.spec.selector), after.map(|set| &set.spec.selector));
            raise(Topic::Set(key.clone()));
            if before.map(ResourceExt::uid) != after.map(ResourceExt::uid) {
                raise(Topic::Existence(key.clone()));
            }
            let scope = |set: &ConfigMapSet| (set.uid(), set.spec.reloader_class_name.clone());
            if before.map(scope) != after.map(scope) {
                raise(Topic::Scope);
            }
        };
        let stored_changed = |key: &Key, metadata: Option<&ObjectMeta>| {
            if let Some(set) = metadata.and_then(|metadata| metadata.labels.as_ref()?.get(keys::SET)) {
                raise(Topic::RevisionsOf(key.sibling(set)));
            }
        };
        let of_sets = || Config::default().labels(keys::SET);
        let labelled = Config::default().labels(&format!("{}=true", keys::CREDENTIAL));
        tokio::join!(
            self.surroundings.follow(&self.client, &self.settings.meshes),
            self.sets.follow::<Guarded<ConfigMapSet>>(self.everywhere(), Config::default(), set_changed),
            self.repositories.follow::<Guarded<ConfigRepository>>(
                self.everywhere(),
                Config::default(),
                |key, before, after| {
                    if before.is_some_and(|it| it.spec.suspend) != after.is_some_and(|it| it.spec.suspend) {
                        raise(Topic::Suspension(key.clone()));
                    }
                    raise(Topic::Repository(key.clone()));
                    if after.is_none() {
                        raise(Topic::SessionGuard(key.clone()));
                    }
                }
            ),
            self.classes.follow::<Guarded<ReloaderClass>>(self.everywhere(), Config::default(), |key, _, _| {
                raise(Topic::Class(key.name.clone()));
            }),
            self.revisions.follow::<Guarded<ConfigRevision>>(self.everywhere(), of_sets(), |key, before, after| {
                self.recount(&key.namespace, before, after);
                stored_changed(key, after.or(before).map(Resource::meta));
            }),
            self.chunks.follow::<Chunk>(self.everywhere(), of_sets(), |key, before, after| {
                stored_changed(key, after.or(before).map(Resource::meta));
            }),
            self.credentials
                .follow::<Guarded<Secret>>(self.everywhere(), labelled, |key, _, _| raise(Topic::Secret(key.clone()))),
            self.trusts.follow::<Guarded<ConfigMap>>(self.everywhere(), named(TRUST), |_, _, _| raise(Topic::Scope)),
            self.webhooks.follow::<Guarded<MutatingWebhookConfiguration>>(self.everywhere(), named(NAME), |_, _, _| {
                raise(Topic::Scope)
            }),
        );
    }

    fn recount(&self, namespace: &str, before: Option<&ConfigRevision>, after: Option<&ConfigRevision>) {
        let mut totals = self.stored_bytes.lock();
        let total = (totals.remove(namespace).unwrap_or(0) + stored_size(after)).saturating_sub(stored_size(before));
        totals.extend((total > 0).then(|| (namespace.to_owned(), total)));
    }

    /// What the other revisions of its namespace take in the cluster.
    pub fn stored_beside(&self, revision: &Key) -> u128 {
        let total = self.stored_bytes.lock().get(&revision.namespace).copied().unwrap_or(0);
        total.saturating_sub(stored_size(self.revisions.get(revision).as_deref()))
    }

    pub async fn warmed_up(&self) {
        tokio::join!(
            self.sets.filled(),
            self.classes.filled(),
            self.repositories.filled(),
            self.revisions.filled(),
            self.chunks.filled(),
            self.pods.filled(),
            self.credentials.filled(),
            self.trusts.filled(),
            self.webhooks.filled(),
            self.surroundings.filled(),
            self.certificates.issued(),
        );
    }

    pub fn mark_serving(&self) {
        self.serving.store(true, Ordering::Relaxed);
    }

    pub fn is_serving(&self) -> bool {
        self.serving.load(Ordering::Relaxed)
    }

    /// The controller never sees an unlabelled Secret, so it cannot tell one from none.
    pub fn credential(&self, key: &Key) -> Result<Arc<Credential>, String> {
        self.credentials.get(key).ok_or_else(|| {
            let Key { namespace, name } = key;
            format!(
                "Secret {name:?} does not exist or is not labelled for cmset; create it, and run: \
                 kubectl -n {namespace} label secret {name} {}=true",
                keys::CREDENTIAL
            )
        })
    }

    /// The sets that serve a pod with these labels, by name.
    pub fn selecting(&self, namespace: &str, labels: &Labels) -> Vec<Arc<ConfigMapSet>> {
        let names = self.selectors.candidates(namespace, labels).into_iter();
        names.filter_map(|name| self.sets.get(&Key::new(namespace, &name))).filter(|set| selects(set, labels)).collect()
    }

    /// The revisions of a set, newest first.
    pub fn revisions_of(&self, set: &Key) -> Vec<Arc<ConfigRevision>> {
        let is_own = |revision: &ConfigRevision| revision.labels().get(keys::SET) == Some(&set.name);
        let mut revisions = self.revisions.find(&set.sibling(&format!("{}-", set.name)), is_own);
        revisions.sort_by_key(|revision| std::cmp::Reverse(revision.creation_timestamp()));
        revisions
    }
}
