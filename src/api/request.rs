//! How people steer a rollout: the value of the annotation `cmset.dev/request`.

use serde::{Deserialize, Serialize};

use super::RevisionName;

const MAX_NONCE: usize = 64;
/// In bytes, for the `--reason` of an action.
pub const MAX_REASON: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub action: Action,
    /// The target that the request is about, so that it cannot act on a rollout that its author never saw.
    pub revision: RevisionName,
    /// For promote: the step to pass. Without it, whichever is current.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<i32>,
    /// For promote, in a step with `by`: the stage to pass. Without it, whichever is current.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// For promote: passes all remaining steps.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub full: bool,
    /// For rollback: where to go back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<RevisionName>,
    /// Why, for the history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Tells this request from every other. Each is handled once.
    pub nonce: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Promote,
    Retry,
    Rollback,
}

impl std::str::FromStr for Request {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let request: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if !(1..=MAX_NONCE).contains(&request.nonce.len()) {
            return Err(format!("nonce must have 1 to {MAX_NONCE} bytes"));
        }
        if request.action != Action::Promote && (request.full || request.step.is_some() || request.stage.is_some()) {
            return Err("stage, step and full go only with promote".into());
        }
        if request.action != Action::Rollback && request.to.is_some() {
            return Err("to goes only with rollback".into());
        }
        Ok(request)
    }
}
