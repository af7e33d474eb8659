//! The other sets of the cluster, among which are those that follow a set's branch.

use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Config;

use super::Cluster;
use super::watch::{Optional, Watch, by_namespace_and_name};
use crate::api::{ConfigMapSet, ConfigRepository};
use crate::git::repository_of;
use crate::promotion::{Place, Promotion, trace};

pub struct Followers {
    sets: Optional<ConfigMapSet>,
    urls: Optional<String>,
    /// The namespace to make do with, if the user may not watch them all.
    fallback: Option<String>,
}

impl Followers {
    /// Nothing is asked of the cluster before the first `advance`.
    pub fn new(cluster: &Cluster, own_namespace: &str) -> Self {
        Self { fallback: Some(own_namespace.to_owned()), ..Self::within(cluster, None) }
    }

    fn within(cluster: &Cluster, namespace: Option<&str>) -> Self {
        let set = |set: DeserializeGuard<ConfigMapSet>| set.0.ok();
        let url = |repository: DeserializeGuard<ConfigRepository>| repository_of(&repository.0.ok()?.spec.url);
        Self {
            sets: Watch::new(cluster.api(namespace), Config::default(), by_namespace_and_name, set).into(),
            urls: Watch::new(cluster.api(namespace), Config::default(), by_namespace_and_name, url).into(),
            fallback: None,
        }
    }

    pub async fn advance(&mut self, cluster: &Cluster) -> Result<(), String> {
        if let Some(namespace) = self.fallback.take_if(|_| self.sets.refused.is_some()) {
            *self = Self::within(cluster, Some(&namespace));
        }
        tokio::select! {
            outcome = self.sets.advance(cluster) => outcome,
            outcome = self.urls.advance(cluster) => outcome,
        }
    }

    pub fn promotion(&self, set: &ConfigMapSet) -> Option<Promotion> {
        let (sets, urls) = self.sets.watch.items.as_ref().zip(self.urls.watch.items.as_ref())?;
        let place = |set| {
            let key =
                |set: &ConfigMapSet| Some(format!("{}/{}", set.namespace()?, set.spec.source.git.as_ref()?.repository));
            Place { context: None, set, repository: key(set).and_then(|key| urls.get(&key).cloned()) }
        };
        set.spec.advance.as_ref().and_then(|_| trace(&place(set), None, &Vec::from_iter(sets.values().map(place))))
    }
}
