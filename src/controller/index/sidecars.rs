//! Which reloader a pod of some sets gets: their class's, sized for them and for their namespace.

use std::sync::Arc;

use kube::ResourceExt;

use super::revisions::Revisions;
use super::surroundings::Surroundings;
use crate::api::{ConfigMapSet, ConfigMapSetStatus, DEFAULT_CLASS, ReloaderClass, UpdateKind};
use crate::inject::{Need, SetSize, Sidecar};
use crate::k8s::{Cache, Key};
use crate::revision::{Extent, Limits, max_size};

pub struct Sidecars {
    /// The reloader of the built-in class.
    pub built_in: Sidecar,
    pub classes: Arc<Cache<ReloaderClass>>,
    pub revisions: Arc<Revisions>,
    pub surroundings: Arc<Surroundings>,
    pub limits: Limits,
}

impl Sidecars {
    /// The reloader for a new pod of these sets.
    pub fn for_new_pod(&self, sets: &[&ConfigMapSet]) -> Result<Sidecar, String> {
        Ok(self.sized_for(self.class_of(sets)?, sets))
    }

    /// `sidecar` with the memory for these sets, under the rules of their namespace.
    pub fn sized_for(&self, sidecar: Sidecar, sets: &[&ConfigMapSet]) -> Sidecar {
        let namespace = sets.first().and_then(|set| set.metadata.namespace.as_deref()).unwrap_or_default();
        Sidecar {
            memory: Need::memory(&sets.iter().map(|set| self.size_of(set)).collect::<Vec<_>>()),
            rules: self.surroundings.rules(namespace),
            skipped_ports: self.surroundings.skipped_ports(namespace),
            ..sidecar
        }
    }

    fn size_of(&self, set: &ConfigMapSet) -> SetSize {
        let revisions = self.revisions.of_set(&Key::of(&set.metadata));
        let largest = |counts: &dyn Fn(&str) -> bool| {
            let specs = revisions.iter().filter(|it| counts(&it.name_any())).map(|revision| &revision.spec);
            let extents = specs.map(|it| Extent { size: it.size.unsigned_abs(), files: it.files.unsigned_abs() });
            extents.fold(Extent::default(), Extent::max)
        };
        let in_use = set.status.as_ref().map(ConfigMapSetStatus::revisions_in_use).unwrap_or_default();
        SetSize {
            allowed: Extent::of_limits(&self.limits),
            max_size: max_size(&set.spec.source).unwrap_or_default(),
            stored: largest(&|_| true),
            in_use: largest(&|name| in_use.iter().any(|used| used.as_str() == name)),
        }
    }

    /// The reloader of the class that these sets name.
    pub fn class_of(&self, sets: &[&ConfigMapSet]) -> Result<Sidecar, String> {
        let Some(first) = sets.first() else { return Ok(self.built_in.clone()) };
        if let Some(set) = sets.iter().find(|set| !set.spec.env.is_empty() && !self.built_in.allows_variables) {
            return Err(format!(
                "ConfigMapSet {:?} has env, which this installation has turned off; remove it, or set the chart's variables to true",
                set.name_any()
            ));
        }
        let name = &first.spec.reloader_class_name;
        if let Some(other) = sets.iter().find(|set| set.spec.reloader_class_name != *name) {
            return Err(format!(
                "ConfigMapSet {:?} names the ReloaderClass {name:?} and {:?} names {:?}, \
                 but a pod has one reloader; give both the same",
                first.name_any(),
                other.name_any(),
                other.spec.reloader_class_name
            ));
        }
        let Some(class) = self.classes.get(&Key::cluster_scoped(name)) else {
            let missing =
                || format!("ReloaderClass {name:?} does not exist; create it, or change spec.reloaderClassName");
            return (name == DEFAULT_CLASS).then(|| self.built_in.clone()).ok_or_else(missing);
        };
        let mut sidecar = self.built_in.of_class(&class.spec);
        if class.spec.update_strategy.kind == UpdateKind::InPlace {
            // An image that has not been proved reaches no pod, new ones included.
            sidecar.image = class
                .status
                .as_ref()
                .and_then(|status| status.image.clone())
                .unwrap_or_else(|| self.built_in.image.clone());
        }
        Ok(sidecar)
    }
}
