//! Promotes, retries, rollbacks and pins, and who asked for each.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::api::{ConfigMapSet, MAX_REASON, RecordedAction, Request, RequestResult, keys};
use crate::rollout::clip;

const MAX_USER: usize = 150;
const MAX_RESULT: usize = 150;
const PIN: &str = "pin";
const UNPIN: &str = "unpin";

/// An item of the annotation `cmset.dev/actions`. Anyone who may edit the set can write that, but not sign it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Signed {
    #[serde(flatten)]
    pub action: RecordedAction,
    pub signature: String,
}

impl Signed {
    pub fn all_of(set: &ConfigMapSet) -> Vec<Self> {
        set.annotations().get(keys::ACTIONS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

pub fn pin_of(set: &ConfigMapSet) -> Option<&String> {
    set.spec.source.git.as_ref()?.reference.commit.as_ref()
}

fn request_of(set: &ConfigMapSet) -> Option<Request> {
    set.annotations().get(keys::REQUEST)?.parse().ok()
}

fn of_request(request: Request, time: Timestamp) -> RecordedAction {
    RecordedAction {
        action: format!("{:?}", request.action).to_lowercase(),
        subject: request.revision.to_string(),
        time,
        user: None,
        reason: request.reason.map(|reason| clip(&reason, MAX_REASON)),
        nonce: Some(request.nonce),
        result: None,
    }
}

fn of_pin(before: Option<String>, after: Option<String>, time: Timestamp) -> Option<RecordedAction> {
    let action = if after.is_some() { PIN } else { UNPIN }.to_owned();
    let subject = (before != after).then_some(after.or(before)).flatten()?;
    Some(RecordedAction { action, subject, time, user: None, reason: None, nonce: None, result: None })
}

/// What `user` asks for by changing the set so.
pub fn asked_for(before: &ConfigMapSet, after: &ConfigMapSet, user: &str, now: Timestamp) -> Vec<RecordedAction> {
    let request = request_of(after).filter(|request| request_of(before).is_none_or(|old| old.nonce != request.nonce));
    // A reason that was there before was given for something else.
    let reason = after.annotations().get(keys::REASON).filter(|it| before.annotations().get(keys::REASON) != Some(it));
    let pin = of_pin(pin_of(before).cloned(), pin_of(after).cloned(), now);
    let pin = pin.map(|pin| RecordedAction { reason: reason.map(|reason| clip(reason, MAX_REASON)), ..pin });
    let actions = request.map(|request| of_request(request, now)).into_iter().chain(pin);
    actions.map(|action| RecordedAction { user: Some(clip(user, MAX_USER)), ..action }).collect()
}

/// The set's request, once the controller has answered it.
pub fn answered(set: &ConfigMapSet) -> Option<RecordedAction> {
    let status = set.status.as_ref()?;
    let request = request_of(set).filter(|request| status.last_handled_request.as_ref() == Some(&request.nonce))?;
    let result = status.last_request_result.as_ref()?;
    let short = RequestResult { message: clip(&result.message, MAX_RESULT), ..result.clone() };
    Some(RecordedAction { result: Some(short), ..of_request(request, result.at?) })
}

/// The webhook knows the user and the controller the result, and either may come first.
pub fn add(actions: &mut Vec<RecordedAction>, new: &RecordedAction) {
    let is_same = |old: &&mut RecordedAction| {
        let is_answer = new.nonce.is_some() && (old.user.is_none() || new.user.is_none());
        (&old.action, &old.subject, &old.nonce) == (&new.action, &new.subject, &new.nonce)
            && (is_answer || old.time == new.time)
    };
    match actions.iter_mut().find(is_same) {
        Some(old) if old.user.is_none() && new.user.is_some() => {
            *old = RecordedAction { result: old.result.take(), ..new.clone() }
        }
        Some(old) => old.result = old.result.take().or(new.result.clone()),
        None => actions.insert(0, new.clone()),
    }
}

/// Adds a change of the pin that the webhook did not see.
pub fn explain_pin(
    actions: &mut Vec<RecordedAction>,
    (before, after): (Option<String>, Option<String>),
    reason: Option<&str>,
    now: Timestamp,
) {
    let last = actions.iter().filter(|it| [PIN, UNPIN].contains(&it.action.as_str())).max_by_key(|it| it.time);
    if last.is_none_or(|last| (last.action == PIN).then_some(&last.subject) != after.as_ref()) {
        let reason = reason.map(|reason| clip(reason, MAX_REASON));
        actions.splice(..0, of_pin(before, after, now).map(|pin| RecordedAction { reason, ..pin }));
    }
}
