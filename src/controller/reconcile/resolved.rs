//! What a set's source reconciler passes to its set reconciler.

use crate::api::{ConfigMapSet, RevisionName};
use crate::rollout::Sources;

/// What the refs of one generation of the spec give.
#[derive(Clone, Default, PartialEq)]
pub struct Resolved {
    pub generation: Option<i64>,
    pub sources: Sources,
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
