//! ConfigNotifier: who is told what became of a commit.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CommitId, ConfigMapSet, DNS_SUBDOMAIN, LocalRef, SetSelector};

/// Where to post, and about which sets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "cmset.dev",
    version = "v1alpha1",
    kind = "ConfigNotifier",
    doc = "Posts commit statuses to a git host, or messages to a chat or a webhook, about the sets of its namespace.",
    shortname = "cmnotifier",
    category = "cmset",
    namespaced,
    status = "ConfigNotifierStatus",
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.type"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Queued", type_ = "integer", json_path = ".status.queued"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
        priority = "1"
    )
)]
#[x_kube(
    validation = Rule::new("self.type in ['slack', 'teams', 'webhook'] || has(self.repository)")
        .message("commit statuses need repository, the name of a ConfigRepository"),
    validation = Rule::new("!(self.type in ['slack', 'teams', 'webhook']) || has(self.secretRef)")
        .message("messages need secretRef, a Secret with the key address"),
    validation = Rule::new("self.type in ['slack', 'teams', 'webhook'] || !has(self.events)")
        .message("events is for the types slack, teams and webhook")
)]
#[serde(rename_all = "camelCase")]
pub struct ConfigNotifierSpec {
    /// github, gitlab, gitea, bitbucket and azure get commit statuses. slack, teams and webhook get messages.
    #[serde(rename = "type")]
    pub kind: NotifierType,
    /// The ConfigRepository whose sets are reported. For statuses, it also gives the default address and credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub repository: Option<String>,
    /// A Secret labelled `cmset.dev/credential: "true"`, with the keys `address` and `token`; `username` for a token
    /// that goes with one; and `ca.crt` for a private CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<LocalRef>,
    /// The sets to report, by their labels; by default all in the namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<SetSelector>,
    /// A status is named `<context>/<set>`, and a message names the context. By default `cmset/<namespace>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 100), pattern("^[A-Za-z0-9]([-A-Za-z0-9_./: ]*[A-Za-z0-9])?$"))]
    pub context: Option<String>,
    /// What gives a message; by default Refused, RolledBack, AwaitingPromotion and Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 8))]
    pub events: Vec<NotifierEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NotifierType {
    Github,
    Gitlab,
    Gitea,
    Bitbucket,
    Azure,
    Slack,
    Teams,
    Webhook,
}

impl NotifierType {
    pub fn posts_statuses(self) -> bool {
        !matches!(self, Self::Slack | Self::Teams | Self::Webhook)
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum NotifierEvent {
    Started,
    AwaitingPromotion,
    RolledOut,
    Stable,
    Action,
    Refused,
    RolledBack,
    Stalled,
}

impl ConfigNotifier {
    pub fn context(&self) -> String {
        self.spec.context.clone().unwrap_or_else(|| format!("cmset/{}", self.namespace().unwrap_or_default()))
    }

    /// Of the sets in its namespace.
    pub fn reports(&self, set: &ConfigMapSet) -> bool {
        let repository = set.spec.source.git.as_ref().map(|git| &git.repository);
        self.spec.repository.as_ref().is_none_or(|own| Some(own) == repository)
            && self.spec.selector.as_ref().is_none_or(|selector| selector.matches(set.labels()))
    }

    pub fn wants(&self, event: NotifierEvent) -> bool {
        use NotifierEvent::{AwaitingPromotion, Refused, RolledBack, Stalled};
        match &self.spec.events[..] {
            [] => matches!(event, Refused | RolledBack | AwaitingPromotion | Stalled),
            listed => listed.contains(&event),
        }
    }
}

/// How the last delivery went, and what another replica needs to carry on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ConfigNotifierStatus {
    /// The generation of the spec that this status describes; -1 until the controller has seen one.
    pub observed_generation: i64,
    /// `Ready` says whether the last delivery worked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The statuses or messages that wait for delivery.
    pub queued: i32,
    /// Those that were given up, since the queue was full or the host would never take them.
    pub dropped: i64,
    /// What happened before this time is not reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    /// The last 400 commit statuses, delivered or not, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub statuses: Vec<CommitStatus>,
    /// The messages that wait, oldest first; at most 50.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Message>,
    /// The last 400 events that gave a message, so that none is repeated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reported: Vec<Reported>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CommitStatus {
    /// The commit.
    pub commit: CommitId,
    /// The set, with `/` and the version if it is not the main one; absent for a summary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<String>,
    /// For a summary, the number of sets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sets: Option<i32>,
    /// The branch that brought the commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// Overtaken means that the set went on to another commit, with no verdict on this one.
    pub state: CommitState,
    /// The text beside it.
    pub description: String,
    /// When the state began, as far as the set tells.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// It has yet to be delivered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub queued: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CommitState {
    Pending,
    Success,
    Failure,
    Overtaken,
}

/// Also the body that a webhook gets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    /// The same each time that this message is sent.
    pub id: String,
    /// What happened.
    pub event: NotifierEvent,
    /// When.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// The sets' namespace.
    pub namespace: String,
    /// The set; absent if the message is about several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<String>,
    /// The commit that changed its files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// The commit's author.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub author: String,
    /// The first line of its message.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub subject: String,
    /// What happened, in one line with no text of the commit or the app.
    pub title: String,
    /// Why.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The command that comes next.
    pub command: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reported {
    /// The event's fingerprint.
    pub id: String,
    /// When it happened.
    #[schemars(with = "String")]
    pub time: Timestamp,
}
