//! What a pod was injected with, read from its spec. No annotation is trusted for this.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Container, PodSpec};

use super::pod_spec::containers;
use super::resources::{self, PodResources};
use super::variables::{self, CURRENT_FOLDER, EnvSecret};
use super::{RELOADER, SETS_DIR};
use crate::api::{ConfigMapSetSpec, Mount, Resources, Strategy, keys};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Injection {
    sets: BTreeMap<String, SetVolume>,
    pub has_gate: bool,
    /// Those of the other containers.
    pub(super) pod_resources: Box<PodResources>,
    /// The reloader's, as asked for.
    pub resources: Resources,
    /// The containers that the reloader can signal.
    signalable: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct SetVolume {
    name: String,
    mounts: Vec<Mount>,
    secrets: Vec<EnvSecret>,
}

pub(super) fn declared_uid(spec: &PodSpec, container: &Container) -> Option<i64> {
    let own = container.security_context.as_ref().and_then(|context| context.run_as_user);
    own.or(spec.security_context.as_ref().and_then(|context| context.run_as_user))
}

/// The app's mounts of a volume.
pub(super) fn mounts_of(spec: &PodSpec, volume: &str) -> Vec<Mount> {
    let mut found = Vec::new();
    for container in containers(spec).filter(|container| container.name != RELOADER) {
        found.extend(container.volume_mounts.iter().flatten().filter(|mount| mount.name == volume).map(|mount| {
            Mount {
                name: container.name.clone(),
                mount_path: mount.mount_path.clone(),
                sub_path: mount.sub_path.clone().or(mount.sub_path_expr.clone()).filter(|path| !path.is_empty()),
            }
        }));
    }
    found
}

/// The container that a set's signal is for.
pub(super) fn signalled<'a>(set: &'a ConfigMapSetSpec, mounts: &'a [Mount]) -> Option<&'a str> {
    let named = set.load.signal.as_ref()?.container.as_deref();
    named.or(mounts.first().map(|mount| mount.name.as_str()))
}

/// The first of these mounts that would never show a new revision.
pub(super) fn frozen_mount(strategy: Strategy, mounts: &[Mount]) -> Option<&Mount> {
    mounts.iter().find(|mount| !strategy.starts_afresh() && mount.sub_path.is_some())
}

impl Injection {
    pub fn of(spec: &PodSpec) -> Self {
        let Some(reloader) = spec.init_containers.iter().flatten().find(|container| container.name == RELOADER) else {
            return Self::default();
        };
        let sets = reloader.volume_mounts.iter().flatten().filter_map(|mount| {
            let set = mount.mount_path.strip_prefix(SETS_DIR)?;
            let (mounts, secrets) = (mounts_of(spec, &mount.name), variables::of_pod(spec, set));
            Some((set.to_owned(), SetVolume { name: mount.name.clone(), mounts, secrets }))
        });
        let uid = declared_uid(spec, reloader).filter(|_| spec.share_process_namespace == Some(true));
        let signalable = containers(spec).filter(|container| uid.is_some() && declared_uid(spec, container) == uid);
        Self {
            sets: sets.collect(),
            pod_resources: PodResources::of(spec).into(),
            resources: resources::read(reloader.resources.as_ref()),
            has_gate: spec.readiness_gates.iter().flatten().any(|gate| gate.condition_type == keys::IN_SERVICE),
            signalable: signalable.map(|container| container.name.clone()).collect(),
        }
    }

    pub fn is_injected(&self) -> bool {
        !self.sets.is_empty()
    }

    pub fn sets(&self) -> impl Iterator<Item = &str> {
        self.sets.keys().map(String::as_str)
    }

    /// Each set's name and its volume's.
    pub(super) fn volumes(&self) -> Vec<(&str, String)> {
        self.sets.iter().map(|(set, volume)| (set.as_str(), volume.name.clone())).collect()
    }

    pub fn carries(&self, set: &str) -> bool {
        self.sets.contains_key(set)
    }

    /// The Secrets that hold the variables of `set`.
    pub fn secrets(&self, set: &str) -> &[EnvSecret] {
        self.sets.get(set).map_or(&[], |volume| &volume.secrets)
    }

    pub fn all_secrets(&self) -> impl Iterator<Item = &EnvSecret> {
        self.sets.values().flat_map(|volume| &volume.secrets)
    }

    /// The names of the app's containers that mount `set`, or take its variables.
    pub fn consumers(&self, set: &str) -> BTreeSet<&str> {
        let mounting = self.sets.get(set).into_iter().flat_map(|volume| &volume.mounts).map(|mount| &mount.name);
        mounting.chain(self.secrets(set).iter().flat_map(|secret| &secret.containers)).map(String::as_str).collect()
    }

    /// Those that mount a `subPath` of it.
    pub fn mounting_part(&self, set: &str) -> impl Iterator<Item = &str> {
        let mounts = self.sets.get(set).into_iter().flat_map(|volume| &volume.mounts);
        mounts.filter(|mount| mount.sub_path.is_some()).map(|mount| mount.name.as_str())
    }

    /// Whether a `subPath` mount would stay on its folder for good. `restarts` is whether the app can be restarted.
    pub fn is_bound_to_folder(&self, name: &str, strategy: Strategy, restarts: bool) -> bool {
        let strategy = if strategy == Strategy::RestartAppContainers && !restarts { Strategy::None } else { strategy };
        self.sets.get(name).is_some_and(|volume| frozen_mount(strategy, &volume.mounts).is_some())
    }

    /// Whether the reloader can signal any of the app's containers.
    pub(super) fn signals(&self) -> bool {
        self.signalable.iter().any(|container| container != RELOADER)
    }

    pub fn can_signal(&self, name: &str, set: &ConfigMapSetSpec) -> bool {
        let container = self.sets.get(name).and_then(|volume| signalled(set, &volume.mounts));
        container.is_some_and(|container| self.signalable.contains(container))
    }

    /// Why a pod that was injected like this does not fit the set as it is now.
    pub fn misfit(&self, name: &str, set: &ConfigMapSetSpec) -> Option<String> {
        let Some(volume) = self.sets.get(name) else { return Some("it has no volume for the set".into()) };
        let bound =
            |mount: &Mount| Mount { sub_path: mount.sub_path.clone().or(Some(CURRENT_FOLDER.into())), ..mount.clone() };
        let same_mounts = match &set.replace_volume {
            Some(replaced) => *replaced == volume.name,
            None => {
                volume.mounts.len() == set.containers.len()
                    && set
                        .containers
                        .iter()
                        .all(|mount| volume.mounts.contains(mount) || volume.mounts.contains(&bound(mount)))
            }
        };
        if !same_mounts {
            Some("its mounts are not the set's".into())
        } else if !volume.secrets.iter().map(|secret| &secret.entry).eq(&set.env) {
            Some("its variables are not those of the set's env".into())
        } else if let Some(mount) = frozen_mount(set.load.strategy, &volume.mounts) {
            Some(format!("its subPath mount at {} never updates", mount.mount_path))
        } else if set.load.strategy == Strategy::Signal && !self.can_signal(name, set) {
            Some("its reloader cannot signal the app".into())
        } else if set.load.drain.is_some() && !self.has_gate {
            Some("it has no readiness gate for load.drain".into())
        } else {
            None
        }
    }
}
