//! What others have set that a reloader must fit: a namespace's LimitRanges and quotas, and the ports that skip a mesh.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, LimitRange, Namespace, ResourceQuota};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};

use super::namespaces::NamespaceInfo;
use crate::controller::settings::MeshSettings;
use crate::inject::{Mesh, Rules, SkippedPorts};
use crate::k8s::{Cache, Guarded, Key, named};

/// All that is kept of a mesh's settings.
#[derive(Default)]
struct Skipped(SkippedPorts);

impl From<ConfigMap> for Skipped {
    fn from(settings: ConfigMap) -> Self {
        let values = settings.data.as_ref().and_then(|data| data.get("values"));
        let ports = |mesh: Mesh| Some((mesh, mesh.installed_ports(&settings.name_any(), values?)?));
        Self(Mesh::ALL.into_iter().filter_map(ports).collect())
    }
}

#[derive(Default)]
pub struct Surroundings {
    limit_ranges: Cache<LimitRange>,
    quotas: Cache<ResourceQuota>,
    pub namespaces: Arc<Cache<NamespaceInfo>>,
    istio: Cache<Skipped>,
    linkerd: Cache<Skipped>,
}

impl Surroundings {
    pub async fn follow(&self, client: &Client, meshes: &MeshSettings) {
        let settings = |namespace: &str| Api::<Guarded<ConfigMap>>::namespaced(client.clone(), namespace);
        tokio::join!(
            self.limit_ranges.follow::<Guarded<LimitRange>>(Api::all(client.clone()), Config::default(), |_, _, _| {}),
            self.quotas.follow::<Guarded<ResourceQuota>>(Api::all(client.clone()), Config::default(), |_, _, _| {}),
            self.namespaces.follow::<Guarded<Namespace>>(Api::all(client.clone()), Config::default(), |_, _, _| {}),
            self.istio.follow(settings(&meshes.istio_namespace), Config::default(), |_, _, _| {}),
            self.linkerd.follow(settings(&meshes.linkerd_namespace), named("linkerd-config"), |_, _, _| {}),
        );
    }

    pub async fn filled(&self) {
        tokio::join!(
            self.limit_ranges.filled(),
            self.quotas.filled(),
            self.namespaces.filled(),
            self.istio.filled(),
            self.linkerd.filled(),
        );
    }

    pub fn rules(&self, namespace: &str) -> Rules {
        Rules {
            limit_ranges: self.limit_ranges.in_namespace(namespace, |_| true),
            quotas: self.quotas.in_namespace(namespace, |_| true),
        }
    }

    /// What a pod of the namespace skips if it has no list of its own.
    pub fn skipped_ports(&self, namespace: &str) -> SkippedPorts {
        let of_namespace = self.namespaces.get(&Key::cluster_scoped(namespace)).unwrap_or_default();
        let ports = |mesh: Mesh, settings: &Cache<Skipped>| {
            let installed: Vec<String> = settings.all().iter().filter_map(|it| it.0.get(&mesh).cloned()).collect();
            (mesh, of_namespace.skipped_ports.get(&mesh).cloned().unwrap_or_else(|| installed.join(",")))
        };
        [ports(Mesh::Istio, &self.istio), ports(Mesh::Linkerd, &self.linkerd)].into()
    }
}
