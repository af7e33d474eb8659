//! What a set's files are at any commit of the clone.

use crate::api::{ConfigMapSet, RevisionName, SourceError};
use crate::git::{Built, Checkout, Linked, Recipe, Tree};
use crate::revision::{Limits, Manifest};
use kube::ResourceExt;

pub fn build(checkout: &Checkout, tree: &Tree, set: &ConfigMapSet) -> Result<Built, SourceError> {
    checkout.build(tree, &Recipe::of(&set.spec, Linked::ALL), &Limits::default())
}

pub fn revision(set: &ConfigMapSet, built: &Built) -> RevisionName {
    RevisionName::new(&set.name_any(), &Manifest::of(&built.files).digest())
}

/// Whether two builds give the same files and schemas, or fail in the same way. Each comes with its tree.
pub fn is_same(sides: [(&Result<Built, SourceError>, &Tree); 2]) -> bool {
    let [old, new] = sides.map(|(built, tree)| {
        built
            .as_ref()
            .map(|built| (&built.files, &built.schemas))
            .map_err(|error| error.message.replace(&tree.name, ""))
    });
    old == new
}
