//! Works out what each ref of one set gives now. Collection runs in the same task, so it can never delete a
//! revision that is about to become a target.

mod blame;
mod build;
mod check;
mod check_pod;
mod config_map;
mod resolver;
mod stored;

use std::collections::BTreeSet;

pub use check::Check;
use tokio::sync::watch;

use self::resolver::Resolver;
use super::{RETRY, Term, gc};
use crate::api::{ConfigMapSet, RevisionName};
use crate::controller::notify::Topic;
use crate::inject::selects;
use crate::k8s::Key;
use crate::rollout::Sources;

/// More than the status lists would be built and never used.
const MAX_PINS: usize = 64;

/// What the refs of one generation of the spec give.
#[derive(Clone, Default, PartialEq)]
pub struct Resolved {
    generation: Option<i64>,
    sources: Sources,
}

impl Resolved {
    /// Nothing, if the spec has changed since.
    pub fn of(&self, set: &ConfigMapSet) -> Sources {
        if self.generation == set.metadata.generation { self.sources.clone() } else { Sources::default() }
    }

    pub fn revisions(sources: &Sources) -> impl Iterator<Item = &RevisionName> {
        let resolutions = sources.main.iter().chain(sources.versions.values()).chain(sources.pins.values());
        resolutions.flatten().map(|candidate| &candidate.revision)
    }
}

pub async fn run(term: &Term, key: &Key, published: watch::Sender<Resolved>) {
    let context = &term.context;
    let topics = [Topic::Set, Topic::PinsOf, Topic::RevisionsOf, Topic::OriginOf];
    let mut listener = context.notifications.listen(topics.map(|topic| topic(key.clone())));
    let mut resolver = Resolver::new(term, key);
    let publish = |resolved: &Resolved| {
        if published.send_if_modified(|last| std::mem::replace(last, resolved.clone()) != *resolved) {
            context.notifications.raise(&Topic::SourcesOf(key.clone()));
        }
    };
    while let Some(set) = context.sets.get(key) {
        if let Some(git) = &set.spec.source.git {
            listener.add(Topic::SessionGuard(key.sibling(&git.repository)));
        }
        if let Some(decryption) = &set.spec.decryption {
            listener.add(Topic::Secret(key.sibling(&decryption.secret_ref.name)));
        }
        // Each result is published as it comes, since a validator may take minutes over the next.
        let mut resolved = Resolved { generation: set.metadata.generation, sources: published.borrow().of(&set) };
        let pins = pins(term, &set);
        resolved.sources.pins.retain(|sha, _| pins.contains(sha));
        let lost = resolver.lost(&set).await;
        resolver.begin(&set, &pins, &lost);
        resolved.sources.main = resolver.main(&set).await;
        publish(&resolved);
        for version in &set.spec.versions {
            match resolver.version(&set, version).await {
                Some(resolution) => resolved.sources.versions.insert(version.name.clone(), resolution),
                None => resolved.sources.versions.remove(&version.name),
            };
            publish(&resolved);
        }
        for sha in pins {
            match resolver.pin(&set, &sha).await {
                Some(resolution) => resolved.sources.pins.insert(sha, resolution),
                None => resolved.sources.pins.remove(&sha),
            };
            publish(&resolved);
        }
        for commit in &lost {
            resolver.rebuild(&set, commit).await;
        }
        let rebuild = resolver.finish();
        let recheck = tidy(term, key, &resolved).await.then_some(RETRY * 5);
        listener.wait_at_most([rebuild, recheck].into_iter().flatten().min()).await;
    }
}

fn pins(term: &Term, set: &ConfigMapSet) -> BTreeSet<String> {
    let key = Key::of(&set.metadata);
    let pods = term.context.pods.in_namespace(&key.namespace, |pod| pod.pin(&key.name).is_some());
    let served = pods.iter().filter(|pod| pod.injection.carries(&key.name) && selects(set, &pod.labels));
    let pinned: BTreeSet<String> = served.filter_map(|pod| pod.pin(&key.name).cloned()).collect();
    pinned.into_iter().take(MAX_PINS).collect()
}

/// Returns whether there is more to do.
async fn tidy(term: &Term, key: &Key, resolved: &Resolved) -> bool {
    let _permit = term.writes.take(&key.namespace).await;
    let Some(set) = term.context.sets.get(key) else { return false };
    let tidy = async {
        gc::remove_stray_checks(term, key).await?;
        gc::tidy(term, &set, &Resolved::revisions(&resolved.sources).collect()).await
    };
    Box::pin(tidy).await.unwrap_or_else(|error| {
        tracing::warn!(%error, "cannot tidy the revisions of ConfigMapSet {key}");
        true
    })
}
