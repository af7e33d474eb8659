//! How fast a revision spreads, and which versions run side by side.

use std::borrow::Cow;

use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{Check, DNS_LABEL, Duration, GitRef, LABEL_KEY, RevisionName, Selector, Window};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// How many pods may be unavailable at once: a count, or a percentage that rounds down to at least 1.
    pub max_unavailable: Amount,
    /// A changed pod counts as unavailable until it has been Ready this long.
    pub min_ready: Duration,
    /// Stages of a rollout, each with the total of pods that it reaches. After the last, every pod follows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub steps: Vec<Step>,
    /// Moves no further pod, except back to a stable revision.
    pub paused: bool,
    /// How long a revision stays on trial after its last pod is Ready.
    pub trial_period: Duration,
    /// How long a pod may take to load a revision and be Ready. Pauses do not count.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "duration(self) >= duration('1s')", "message": "must be at least 1s"}
    ]))]
    pub progress_deadline: Duration,
    /// How many of the pods given a revision must fail for it to be rejected: a count, or a percentage that rounds up.
    pub failure_threshold: Amount,
    /// Takes the pods of a failed revision back to the stable one.
    pub auto_rollback: bool,
    /// What a commit does that arrives during a rollout: Overtake starts again with it, and Wait lets the rollout finish.
    pub new_commits: NewCommits,
    /// The times at which pods may move forward. With none, they always may.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub windows: Vec<Window>,
    /// Checks that judge a revision throughout its trial.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub analysis: Vec<Check>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NewCommits {
    #[default]
    Overtake,
    Wait,
}

impl Rollout {
    /// The step that a status's `currentStep` names.
    pub fn step(&self, index: Option<i32>) -> Option<&Step> {
        self.steps.get(usize::try_from(index?).ok()?)
    }

    /// The label of the first step with `by`, if any has one.
    pub fn stage_label(&self) -> Option<&str> {
        self.steps.iter().find_map(|step| step.by.as_deref())
    }
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            max_unavailable: Amount::Percent(25),
            min_ready: Duration::default(),
            steps: Vec::new(),
            paused: false,
            trial_period: Duration::from_secs(60),
            progress_deadline: Duration::from_secs(600),
            failure_threshold: Amount::Percent(10),
            auto_rollback: true,
            new_commits: NewCommits::default(),
            windows: Vec::new(),
            analysis: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("has(self.pods) || has(self.by) || has(self.selector)").message("give pods, by or selector"),
    validation = Rule::new("!(has(self.pods) && has(self.by))").message("give pods or by, not both; by takes all pods of each value")
)]
pub struct Step {
    /// How many pods have the revision when this step is complete: a count or a percentage. Without it, all that the step selects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<Amount>,
    /// The step's pods are chosen among these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// A label of the pods, or else of their nodes. Each of its values is a stage, in order, and pods with none go last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317), pattern(LABEL_KEY))]
    pub by: Option<String>,
    /// Waits this long after they are Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Duration>,
    /// Waits for `cmset promote`.
    #[serde(default)]
    pub manual: bool,
}

/// A version that runs beside the main one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("has(self.ref) != has(self.revision)").message("give exactly one of ref and revision"),
    validation = Rule::new("(has(self.weight) ? 1 : 0) + (has(self.replicas) ? 1 : 0) + (has(self.selector) ? 1 : 0) == 1")
        .message("give exactly one of weight, replicas and selector")
)]
pub struct Version {
    /// Its name in the status.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// The commit that it follows, with the set's `path` and globs.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<GitRef>,
    /// A stored revision of this set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 76), pattern("^[-a-z0-9.]+-[0-9a-f]{12}$"))]
    pub revision: Option<RevisionName>,
    /// Its percentage of the pods that selectors and counts leave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub weight: Option<i32>,
    /// Its number of pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1_000_000))]
    pub replicas: Option<i32>,
    /// The pods that run it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
}

/// A number of pods, written as `3` or `"25%"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "WrittenAmount", into = "WrittenAmount")]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum WrittenAmount {
    Count(u32),
    Text(String),
}

impl TryFrom<WrittenAmount> for Amount {
    type Error = String;

    fn try_from(written: WrittenAmount) -> Result<Self, String> {
        match written {
            WrittenAmount::Count(count) => Ok(Self::Count(count)),
            WrittenAmount::Text(text) => match text.strip_suffix('%').and_then(|digits| digits.parse().ok()) {
                Some(percent @ 0..=100) => Ok(Self::Percent(percent)),
                _ => Err(format!("{text:?} is not a count or a percentage such as 25%")),
            },
        }
    }
}

impl From<Amount> for WrittenAmount {
    fn from(amount: Amount) -> Self {
        match amount {
            Amount::Count(count) => Self::Count(count),
            Amount::Percent(percent) => Self::Text(format!("{percent}%")),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 1,
            "maximum": 1_000_000,
            "pattern": "^(100|[1-9][0-9]?)%$",
        })
    }
}
