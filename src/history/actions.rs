//! Promotes, retries, rollbacks, pins and freezes, and who asked for each.

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::api::{
    ConfigMapSet, Freeze, FreezeScope, FreezeStatus, MAX_REASON, RecordedAction, Request, RequestResult, keys,
};
use crate::rollout::clip;

const MAX_USER: usize = 150;
const MAX_RESULT: usize = 150;
const PIN: &str = "pin";
const UNPIN: &str = "unpin";
const FREEZE: &str = "freeze";
const THAW: &str = "thaw";

/// An item of the annotation `cmset.dev/actions`. Anyone who may edit the set can write that, but not sign it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Signed {
    #[serde(flatten)]
    pub action: RecordedAction,
    pub signature: String,
}

impl Signed {
    /// Of a set or a namespace.
    pub fn all_of(metadata: &ObjectMeta) -> Vec<Self> {
        let text = metadata.annotations.as_ref().and_then(|annotations| annotations.get(keys::ACTIONS));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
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
        until: None,
        nonce: Some(request.nonce),
        result: None,
    }
}

fn of_pin(before: Option<String>, after: Option<String>, time: Timestamp) -> Option<RecordedAction> {
    let action = if after.is_some() { PIN } else { UNPIN }.to_owned();
    let subject = (before != after).then_some(after.or(before)).flatten()?;
    Some(RecordedAction { action, subject, time, user: None, reason: None, until: None, nonce: None, result: None })
}

/// With no freeze, it is a thaw.
fn of_freeze(freeze: Option<Freeze>, scope: FreezeScope, time: Timestamp) -> RecordedAction {
    let action = if freeze.is_some() { FREEZE } else { THAW }.to_owned();
    let Freeze { reason, until } = freeze.unwrap_or_default();
    let reason = Some(clip(&reason, MAX_REASON)).filter(|reason| !reason.is_empty());
    RecordedAction {
        action,
        subject: scope.as_str().into(),
        time,
        user: None,
        reason,
        until,
        nonce: None,
        result: None,
    }
}

/// The freeze or thaw that `user` asks for by changing a set or a namespace so.
pub fn freeze_asked_for(
    [before, after]: [&ObjectMeta; 2],
    scope: FreezeScope,
    user: &str,
    now: Timestamp,
) -> Option<RecordedAction> {
    let freeze = Freeze::of(after);
    (freeze != Freeze::of(before))
        .then(|| RecordedAction { user: Some(clip(user, MAX_USER)), ..of_freeze(freeze, scope, now) })
}

/// Whether it is a pin or an unpin. Those take their reason from the annotation `cmset.dev/reason`.
pub fn is_pin(action: &RecordedAction) -> bool {
    [PIN, UNPIN].contains(&action.action.as_str())
}

/// What `user` asks for by changing the set so.
pub fn asked_for(before: &ConfigMapSet, after: &ConfigMapSet, user: &str, now: Timestamp) -> Vec<RecordedAction> {
    let request = request_of(after).filter(|request| request_of(before).is_none_or(|old| old.nonce != request.nonce));
    // A reason that was there before was given for something else.
    let reason = after.annotations().get(keys::REASON).filter(|it| before.annotations().get(keys::REASON) != Some(it));
    let pin = of_pin(pin_of(before).cloned(), pin_of(after).cloned(), now);
    let pin = pin.map(|pin| RecordedAction { reason: reason.map(|reason| clip(reason, MAX_REASON)), ..pin });
    let actions = request.map(|request| of_request(request, now)).into_iter().chain(pin);
    let freeze = freeze_asked_for([&before.metadata, &after.metadata], FreezeScope::Set, user, now);
    actions.map(|action| RecordedAction { user: Some(clip(user, MAX_USER)), ..action }).chain(freeze).collect()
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
    let last = actions.iter().filter(|it| is_pin(it)).max_by_key(|it| it.time);
    if last.is_none_or(|last| (last.action == PIN).then_some(&last.subject) != after.as_ref()) {
        let reason = reason.map(|reason| clip(reason, MAX_REASON));
        actions.splice(..0, of_pin(before, after, now).map(|pin| RecordedAction { reason, ..pin }));
    }
}

/// Adds a freeze that the webhook did not see, or that is older than the set.
pub fn explain_freeze(actions: &mut Vec<RecordedAction>, status: &FreezeStatus) {
    let freeze = Freeze { reason: status.reason.clone(), until: status.until };
    let seen = of_freeze(Some(freeze), status.scope, status.since);
    let own = || actions.iter().filter(|it| it.subject == seen.subject);
    let thawed_at = own().filter(|it| it.action == THAW && it.time < seen.time).map(|it| it.time).max();
    let is_same = |it: &RecordedAction| (&it.action, &it.reason, it.until) == (&seen.action, &seen.reason, seen.until);
    if !own().any(|it| is_same(it) && Some(it.time) > thawed_at) {
        actions.insert(0, seen);
    }
}
