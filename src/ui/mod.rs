//! The dashboard: a read-only page on loopback that shows what the user's own credentials may see.

mod checks;
mod commands;
mod controller;
mod detail;
mod diff;
mod followers;
mod guard;
mod live;
mod pod;
mod routes;
mod steps;
mod summary;
mod watch;

use kube::{Api, Client, Resource};

pub use routes::serve;

/// The cluster that is shown.
pub struct Cluster {
    pub client: Client,
    /// What the page calls it.
    pub name: String,
    /// The one namespace whose sets are listed, if not all are.
    pub namespace: Option<String>,
    /// The arguments that aim a suggested command at this cluster.
    pub flags: Vec<String>,
    /// Words a failed call with its cause and its cure.
    pub explain: Box<dyn Fn(kube::Error) -> String + Send + Sync>,
}

impl Cluster {
    fn api<K>(&self, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }
}
