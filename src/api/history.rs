//! ConfigHistory: the long record of one set. It is all in `spec`, because backups drop a status.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Change, Outcome, RevisionName, Times};

/// The set's changes, the actions on it, and what its pods ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(
    group = "cmset.dev",
    version = "v1alpha1",
    kind = "ConfigHistory",
    plural = "confighistories",
    doc = "The record of the ConfigMapSet of the same name, written by the controller and read by `cmset history`.",
    shortname = "cmhist",
    category = "cmset",
    namespaced
)]
#[serde(rename_all = "camelCase")]
pub struct ConfigHistorySpec {
    /// The last 200 changes of all versions, refused ones too, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<RecordedChange>,
    /// The last 200 actions, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<RecordedAction>,
    /// The last 1,000 periods in which some pod ran a revision, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub periods: Vec<Period>,
    /// The commit that the set pinned when this was last written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<String>,
    /// The time from which `periods` is complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordedChange {
    /// The version that it came to; absent for the main one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(flatten)]
    pub change: Change,
    /// The revision that it gave; absent if it was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<RevisionName>,
    /// As in a set's `status.history`, or Refused if it gave no revision.
    pub outcome: Outcome,
    /// Why it was refused or rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordedAction {
    /// promote, retry, rollback, pin, unpin, freeze or thaw.
    pub action: String,
    /// The revision that a request named, the commit that was pinned or unpinned, or `set` or `namespace` for a freeze.
    pub subject: String,
    /// When it was asked for.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// The user whom the API server saw; absent if no replica of the controller could be asked at that moment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The user's `--reason`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When a freeze was to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
    /// A request's nonce.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nonce: Option<String>,
    /// What the controller answered to a request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<super::RequestResult>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    /// The revision.
    pub revision: RevisionName,
    /// When the first pod had it.
    #[schemars(with = "String")]
    pub from: Timestamp,
    /// When the last pod had left it; absent while one runs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
}
