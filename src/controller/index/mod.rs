//! What a replica caches of the cluster, and who is woken when it changes. Nothing here writes.

mod credentials;
mod namespaces;
mod nodes;
mod pod;
mod pods;
mod repositories;
mod revisions;
mod selectors;
mod sets;
mod sidecars;
mod surroundings;
#[cfg(test)]
mod tests;
mod webhooks;

use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::Config;
use kube::{Api, Client};

pub use self::credentials::{Credential, Credentials};
pub use self::namespaces::NamespaceInfo;
pub use self::nodes::Nodes;
pub use self::pod::{PULL_FAILURES, PodInfo, controller_of, workload};
pub use self::pods::{PodWatch, PodWatches, Pods};
pub use self::repositories::Repositories;
pub use self::revisions::{Chunk, Revisions};
pub use self::sets::Sets;
pub use self::sidecars::Sidecars;
pub use self::surroundings::Surroundings;
pub use self::webhooks::Webhooks;
use super::settings::{MeshSettings, NAME};
use crate::api::{ConfigNotifier, ReloaderClass};
use crate::inject::{Sidecar, TRUST};
use crate::k8s::{Cache, Guarded, named};
use crate::revision::Limits;

/// Every cache but that of pods. A component is given only those that it reads.
#[derive(Clone, Default)]
pub struct Index {
    pub sets: Arc<Sets>,
    pub repositories: Arc<Repositories>,
    pub revisions: Arc<Revisions>,
    pub credentials: Arc<Credentials>,
    pub classes: Arc<Cache<ReloaderClass>>,
    /// Nothing waits for this one, so rollouts go on where its CRD or the right to read it is missing.
    pub notifiers: Arc<Cache<ConfigNotifier>>,
    pub surroundings: Arc<Surroundings>,
    pub nodes: Arc<Nodes>,
    /// Each namespace's ConfigMap with the CA.
    pub trusts: Arc<Cache<ConfigMap>>,
    pub webhooks: Arc<Cache<Webhooks>>,
}

impl Index {
    pub async fn follow(self, client: Client, meshes: MeshSettings) {
        tokio::join!(
            self.sets.follow(&client),
            self.repositories.follow(&client),
            self.revisions.follow(&client),
            self.credentials.follow(&client),
            self.surroundings.follow(&client, &meshes),
            self.nodes.follow(&client),
            self.classes.follow::<Guarded<ReloaderClass>>(Api::all(client.clone()), Config::default(), |_, _, _| {}),
            self.notifiers.follow::<Guarded<ConfigNotifier>>(Api::all(client.clone()), Config::default(), |_, _, _| {}),
            self.trusts.follow::<Guarded<ConfigMap>>(Api::all(client.clone()), named(TRUST), |_, _, _| {}),
            self.webhooks.follow::<Guarded<MutatingWebhookConfiguration>>(
                Api::all(client.clone()),
                named(NAME),
                |_, _, _| {}
            ),
        );
    }

    /// `built_in` is the reloader of the built-in class.
    pub fn sidecars(&self, built_in: Sidecar, limits: Limits) -> Arc<Sidecars> {
        let Self { classes, revisions, surroundings, .. } = self.clone();
        Arc::new(Sidecars { built_in, classes, revisions, surroundings, limits })
    }

    /// Waits until the caches of cmset's own objects, and of namespaces, are not behind. Secrets are left out: they
    /// can stay unreadable, as while their key service is down, and a rollback must not wait for that.
    pub async fn current(&self) {
        tokio::join!(
            self.sets.current(),
            self.repositories.current(),
            self.revisions.records.current(),
            self.revisions.chunks.current(),
            self.surroundings.namespaces.current(),
        );
    }

    pub async fn filled(&self) {
        tokio::join!(
            self.sets.filled(),
            self.repositories.filled(),
            self.revisions.filled(),
            self.credentials.filled(),
            self.surroundings.filled(),
            self.classes.filled(),
            self.trusts.filled(),
            self.webhooks.filled(),
        );
    }
}
