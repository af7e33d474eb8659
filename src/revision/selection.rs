//! Which files of a commit make a revision.

use serde::{Deserialize, Serialize};

use crate::api::Source;

/// The settings that, with a commit, decide a revision's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub path: String,
    pub overlays: Vec<String>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub allow_empty: bool,
    /// These two are left out when unused, since stored histories hold a fingerprint of the whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merge: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_missing_overlays: bool,
}

impl Selection {
    pub fn of(source: &Source) -> Self {
        let git = source.git.clone().unwrap_or_default();
        Self {
            path: git.path,
            overlays: git.overlays,
            include: git.include,
            exclude: git.exclude,
            allow_empty: source.allow_empty,
            merge: git.merge,
            allow_missing_overlays: git.allow_missing_overlays,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selection_that_merges_nothing_is_written_as_stored_histories_have_it() {
        let released = r#"{"path":"","overlays":[],"include":[],"exclude":[],"allow_empty":false}"#;
        assert_eq!(serde_json::to_string(&Selection::default()).unwrap(), released);
    }
}
