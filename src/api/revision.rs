//! ConfigRevision: the immutable record of one content.

use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use super::{CommitId, Digest};

/// What the revision holds and where it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "cmset.dev",
    version = "v1alpha1",
    kind = "ConfigRevision",
    doc = "One immutable content of a ConfigMapSet, made by the controller.",
    shortname = "cmrev",
    category = "cmset",
    namespaced,
    printcolumn(name = "Set", type_ = "string", json_path = r".metadata.labels.cmset\.dev/set"),
    printcolumn(name = "Commit", type_ = "string", json_path = ".spec.commit"),
    printcolumn(name = "Files", type_ = "integer", json_path = ".spec.files"),
    printcolumn(name = "Size", type_ = "integer", json_path = ".spec.size"),
    printcolumn(name = "Mark", type_ = "string", json_path = r".metadata.labels.cmset\.dev/mark"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("self == oldSelf").message("a revision is immutable; push a commit to make another"))]
#[serde(rename_all = "camelCase")]
pub struct ConfigRevisionSpec {
    /// The identity of the files.
    #[schemars(length(max = 71), pattern("^sha256:[0-9a-f]{64}$"))]
    pub digest: Digest,
    /// The commit that first changed the files to these; absent when they came from a ConfigMap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 40), pattern("^[0-9a-f]{40}$"))]
    pub commit: Option<CommitId>,
    /// The number of files.
    #[schemars(range(min = 0))]
    pub files: i64,
    /// Their size in bytes.
    #[schemars(range(min = 0))]
    pub size: i64,
    /// The size of the compressed archive in bytes, with what it shares.
    #[schemars(range(min = 0))]
    pub stored_size: i64,
    /// The immutable ConfigMaps that hold the archive, in order. Large revisions of one set share those that are alike.
    #[schemars(length(max = 4096), inner(length(max = 253)))]
    pub config_maps: Vec<String>,
}
