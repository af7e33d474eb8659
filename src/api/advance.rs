//! Promotion: a branch that follows what a set has proved.

use jiff::Timestamp;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CommitId, Duration, RevisionName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
pub struct Advance {
    /// The branch to fast-forward, or to make. It must be among the repository's `writableBranches`.
    #[schemars(length(min = 1, max = 256))]
    #[x_kube(validation = Rule::new("self != 'HEAD' && !self.startsWith('refs/')")
        .message("must be a branch's short name, such as stable/web"))]
    pub branch: String,
    /// How long a revision must have been stable.
    #[serde(default)]
    pub after: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdvanceStatus {
    /// The stable revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<RevisionName>,
    /// The newest commit that is known to give it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// The time from which `after` counts; absent until a pod has run the revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    /// A pod has crashed on the revision, and pods have not run it well since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub crashed: bool,
    /// The commit may be pushed now, and the branch is not known to have it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub due: bool,
    /// The last commit that the branch was given, or was found to have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<Advanced>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Advanced {
    /// The branch.
    pub branch: String,
    /// The commit.
    pub commit: CommitId,
    /// The revision that it gives.
    pub revision: RevisionName,
    /// When it was pushed, or found.
    #[schemars(with = "String")]
    pub at: Timestamp,
}
