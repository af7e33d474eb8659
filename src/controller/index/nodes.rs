//! The nodes' labels. They are watched only once a set has a step with `by`.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use tokio::sync::Notify;

use crate::api::Labels;
use crate::k8s::{Cache, Key, Notifier};

#[derive(PartialEq)]
struct NodeLabels(Arc<Labels>);

impl From<PartialObjectMeta<Node>> for NodeLabels {
    fn from(node: PartialObjectMeta<Node>) -> Self {
        Self(node.metadata.labels.unwrap_or_default().into())
    }
}

#[derive(Default)]
pub struct Nodes {
    cache: Cache<NodeLabels>,
    wanted: Notify,
    /// Also when a node comes or goes.
    pub relabelled: Notifier,
}

impl Nodes {
    pub async fn follow(&self, client: &Client) {
        self.wanted.notified().await;
        let note = |key: &Key, before: Option<&NodeLabels>, after: Option<&NodeLabels>| {
            if before != after {
                self.relabelled.notify(key);
            }
        };
        self.cache.follow(Api::<PartialObjectMeta<Node>>::all(client.clone()), Config::default(), note).await;
    }

    /// Starts the watch, if it does not run yet.
    pub fn want(&self) {
        self.wanted.notify_one();
    }

    pub fn labels(&self, node: &str) -> Option<Arc<Labels>> {
        Some(self.cache.get(&Key::cluster_scoped(node))?.0.clone())
    }
}
