//! News of a push, which concerns every ConfigRepository with that URL.

use std::time::Duration;

use kube::ResourceExt;
use tokio::time::sleep;

use super::{BREATHER, Repository, Term, changed};
use crate::api::{ConfigRepository, keys};
use crate::controller::notify::Topic;
use crate::git::repository_of;
use crate::k8s::Key;

/// Another namespace can make a repository fetch no more often than this.
const FOR_OTHERS: Duration = Duration::from_secs(2);

impl Term {
    /// Fetches as soon as the fetch under way, if any, has ended; so a push during one is never missed.
    pub fn fetch_now(&self, repository: &Key) {
        if let Some(repository) = self.repositories.get(repository) {
            repository.fetch_now.notify_one();
            repository.pushed.notify_one();
        }
    }
}

/// Returns when the object is gone.
pub async fn pass_on(term: &Term, key: &Key, repository: &Repository) {
    let from_others = async {
        loop {
            repository.pushed_elsewhere.notified().await;
            repository.fetch_now.notify_one();
            sleep(FOR_OTHERS).await;
        }
    };
    let to_others = async {
        loop {
            repository.pushed.notified().await;
            tell_others(term, key);
            sleep(BREATHER).await;
        }
    };
    tokio::select! {
        () = from_others => {}
        () = to_others => {}
        () = follow_annotation(term, key) => {}
    }
}

fn tell_others(term: &Term, key: &Key) {
    let repositories = &term.context.repositories;
    let Some(own) = repositories.get(key).and_then(|object| repository_of(&object.spec.url)) else { return };
    let same = repositories.all().into_iter().filter(|it| repository_of(&it.spec.url).as_ref() == Some(&own));
    let others = same.map(|object| Key::of(&object.metadata)).filter(|other| other != key);
    others.filter_map(|other| term.repositories.get(&other)).for_each(|other| other.pushed_elsewhere.notify_one());
}

/// A person sets it, and so does a replica that takes a hook and does not lead.
async fn follow_annotation(term: &Term, key: &Key) {
    let listener = term.context.notifications.listen([Topic::Repository(key.clone())]);
    let requested = |object: &ConfigRepository| object.annotations().get(keys::SYNC_REQUESTED_AT).cloned();
    while let Some(object) = term.context.repositories.get(key) {
        changed(term, key, &listener, |now| requested(now) != requested(&object)).await;
        term.fetch_now(key);
    }
}
