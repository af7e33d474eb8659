//! The commits that changed a set's files, and what became of them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CommitId, RevisionName};

/// The newest commit on the first-parent line that changed a set's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// The newest commit on the first-parent line that changed the files; absent for a ConfigMap source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// The commit's author.
    #[serde(default)]
    pub author: String,
    /// The first line of its message.
    #[serde(default)]
    pub subject: String,
    /// The commit's time.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// How many earlier commits changed the files too, since the ref last gave a revision.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub earlier_commits: i32,
    /// The fetched history ends at this commit, so an earlier one may have made the change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approximate: bool,
    /// The commit that the ref was at, where that is a later one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tip: Option<CommitId>,
}

fn is_zero(number: &i32) -> bool {
    *number == 0
}

impl Change {
    /// Whether `sha` is the commit, or the tip that brought it.
    pub fn matches(&self, sha: &str) -> Option<&CommitId> {
        self.commit.iter().chain(&self.tip).find(|commit| commit.matches(sha))
    }

    /// Such as `commit 4f2a9c1`, with its remark; absent for a ConfigMap source.
    pub fn name(&self) -> Option<String> {
        let remark = self.remark().map(|remark| format!(" ({remark})")).unwrap_or_default();
        Some(format!("commit {}{remark}", self.commit.as_ref()?.short()))
    }

    /// What must be said beside the commit's name, if anything.
    pub fn remark(&self) -> Option<String> {
        match self.earlier_commits {
            _ if self.approximate => Some("or a commit before it".into()),
            ..=0 => None,
            earlier => Some(format!("the last of {} commits that changed the files", earlier.saturating_add(1))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    #[serde(flatten)]
    pub change: Change,
    /// The revision that it gave.
    pub revision: RevisionName,
    /// A fingerprint of the source settings that built the revision.
    #[serde(default)]
    pub settings: String,
    /// Progressing, Stable, Rejected, or Superseded by another commit before its trial ended.
    #[serde(default)]
    pub outcome: Outcome,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Times {
    /// When the controller took it up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub seen_at: Option<Timestamp>,
    /// When the first pod had it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub first_pod_at: Option<Timestamp>,
    /// When every pod of its version had it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub last_pod_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    #[default]
    Progressing,
    Stable,
    Rejected,
    Superseded,
    Refused,
}

/// A commit that gives no revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    /// The version whose ref has it; absent for the main one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(flatten)]
    pub change: Change,
    /// The first commit in a row that was refused for this fault; absent if no commit caused the fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_commit: Option<CommitId>,
    /// The commit that the ref was at when this one was refused, where that is a later one. `tip` moves on from there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_tip: Option<CommitId>,
    /// The reason, as in `SourceReady`.
    pub reason: String,
    /// What is wrong.
    #[serde(default)]
    pub message: String,
    /// When it was refused.
    #[schemars(with = "String")]
    pub since: Timestamp,
}
