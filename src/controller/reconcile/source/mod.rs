//! Works out what each ref of one set gives now. Collection runs in the same task, so it can never delete a
//! revision that is about to become a target.

mod blame;
mod build;
mod config_map;
mod failure;
mod gc;
mod reservation;
mod resolver;
mod stored;
mod validator_pod;
mod validators;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

pub use self::build::{Builder, build_bytes};
pub use self::gc::Collector;
use self::resolver::Resolver;
pub use self::stored::Verifier;
pub use self::validators::Validators;
use super::repository::Repository;
use super::resolved::Resolved;
use super::timing::RETRY;
use crate::api::ConfigMapSet;
use crate::controller::index::{Pods, Repositories, Sets};
use crate::inject::selects;
use crate::k8s::{Key, Listener, Registry, error_message};
use crate::rollout::MAX_PINS;

pub struct SourceReconciler {
    pub sets: Arc<Sets>,
    pub pods: Arc<Pods>,
    pub repositories: Arc<Repositories>,
    pub running: Arc<Registry<Repository>>,
    pub builder: Builder,
    pub verifier: Verifier,
    pub collector: Collector,
}

impl SourceReconciler {
    pub async fn run(&self, key: &Key, published: watch::Sender<Resolved>) {
        let revisions = &self.verifier.revisions;
        let mut listener = Listener::to(key, &[&self.sets.changed, &self.pods.pins_changed, &revisions.of_set_changed]);
        let mut resolver = Resolver::new(key, &self.builder, &self.verifier, &self.repositories, &self.running);
        while let Some(set) = self.sets.get(key) {
            if let Some(git) = &set.spec.source.git {
                listener.add(&self.running.registered, key.sibling(&git.repository));
                listener.add(&self.repositories.deleted, key.sibling(&git.repository));
            }
            if let Some(decryption) = &set.spec.decryption {
                listener.add(self.builder.credentials.changed(), key.sibling(&decryption.secret_ref.name));
            }
            // The stages are boxed, or each idle set would hold the 17 KiB that a build's future takes.
            let (pins, lost) = (pins(&self.pods, &set), Box::pin(resolver.lost(&set)).await);
            resolver.begin(&set, &pins, &lost, &mut listener);
            let resolved = Box::pin(resolve(&mut resolver, &set, pins, &published)).await;
            for commit in &lost {
                Box::pin(resolver.rebuild(&set, commit)).await;
            }
            let rebuild = resolver.finish();
            let recollect = self.collect(key, &resolved).await;
            listener.wait_at_most([rebuild, recollect].into_iter().flatten().min()).await;
        }
    }

    /// Returns when to do so again, if more is left.
    async fn collect(&self, key: &Key, resolved: &Resolved) -> Option<Duration> {
        let _permit = self.collector.writes.take(&key.namespace).await;
        let (set, building) = (self.sets.get(key)?, Resolved::revisions(&resolved.sources).collect());
        let is_unfinished = Box::pin(self.collector.collect(&set, &building)).await.unwrap_or_else(|error| {
            tracing::warn!(error = %error_message(&error), "cannot tidy the revisions of ConfigMapSet {key}");
            true
        });
        is_unfinished.then_some(RETRY * 5)
    }
}

/// Each result is published as it comes, since a validator may take minutes over the next.
async fn resolve(
    resolver: &mut Resolver<'_>,
    set: &ConfigMapSet,
    pins: BTreeSet<String>,
    published: &watch::Sender<Resolved>,
) -> Resolved {
    let publish = |resolved: &Resolved| {
        published.send_if_modified(|last| std::mem::replace(last, resolved.clone()) != *resolved);
    };
    let mut resolved = Resolved { generation: set.metadata.generation, sources: published.borrow().of(set) };
    resolved.sources.pins.retain(|sha, _| pins.contains(sha));
    resolved.sources.main = resolver.main(set).await;
    publish(&resolved);
    for version in &set.spec.versions {
        match resolver.version(set, version).await {
            Some(resolution) => resolved.sources.versions.insert(version.name.clone(), resolution),
            None => resolved.sources.versions.remove(&version.name),
        };
        publish(&resolved);
    }
    for sha in pins {
        match resolver.pin(set, &sha).await {
            Some(resolution) => resolved.sources.pins.insert(sha, resolution),
            None => resolved.sources.pins.remove(&sha),
        };
        publish(&resolved);
    }
    resolved
}

/// The commits that the set's pods pin.
fn pins(pods: &Pods, set: &ConfigMapSet) -> BTreeSet<String> {
    let key = Key::of(&set.metadata);
    let pods = pods.in_namespace(&key.namespace, |pod| pod.pin(&key.name).is_some());
    let served = pods.iter().filter(|pod| pod.injection.carries(&key.name) && selects(set, &pod.labels));
    let pinned: BTreeSet<String> = served.filter_map(|pod| pod.pin(&key.name).cloned()).collect();
    pinned.into_iter().take(MAX_PINS).collect()
}
