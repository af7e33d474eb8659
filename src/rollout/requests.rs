//! Promote, retry and rollback: each request is handled once, and only for the rollout that it names.

use std::collections::BTreeMap;

use kube::ResourceExt;
use sha2::{Digest, Sha256};

use super::model::Input;
use super::placement::Placement;
use super::stages;
use super::state::{MAIN, RolloutState};
use super::text::{MAX_MESSAGE, clip, count};
use crate::api::{Action, ConfigMapSetStatus, Outcome, Reason, Request, RequestResult, RevisionName, Strategy, keys};

const EARLIER_REQUESTS: usize = 16;
const REQUESTED: &str = "a rollback was requested";

/// Acts on the set's annotation, and records in `status` that it did.
pub fn handle(input: &Input, state: &mut RolloutState, status: &mut ConfigMapSetStatus) {
    let Some(text) = input.set.annotations().get(keys::REQUEST) else { return };
    let request = text.parse::<Request>();
    let nonce = match &request {
        Ok(request) => request.nonce.clone(),
        Err(_) => format!("malformed-{}", hex::encode(&Sha256::digest(text)[..6])),
    };
    if status.last_handled_request.as_ref() == Some(&nonce) || status.earlier_requests.contains(&nonce) {
        return;
    }
    let result = match request {
        Err(error) => Err(format!("the annotation {} is malformed: {}", keys::REQUEST, clip(&error, 512))),
        // A backup keeps the annotation and drops the record that it was handled.
        Ok(_) if status.observed_generation <= 0 => Err("the request is older than this set".into()),
        Ok(request) => act(input, state, &request),
    };
    let (accepted, reason, message) = match result {
        Ok((reason, message)) => (true, reason, message),
        Err(message) => (false, Reason::RequestIgnored, message),
    };
    if accepted {
        state.notify(reason, &message);
    } else {
        state.warn(reason, &message);
    }
    if let Some(earlier) = status.last_handled_request.replace(nonce) {
        status.earlier_requests.insert(0, earlier);
        status.earlier_requests.truncate(EARLIER_REQUESTS);
    }
    status.last_request_result =
        Some(RequestResult { accepted, message: clip(&message, MAX_MESSAGE), at: Some(input.now) });
}

fn act(input: &Input, state: &mut RolloutState, request: &Request) -> Result<(Reason, String), String> {
    let revision = &request.revision;
    let versions = state.aiming_at(revision);
    match (request.action, versions.first()) {
        (Action::Retry, _) if state.lift(revision) => {
            state.settle();
            Ok((Reason::Retrying, format!("{revision} is no longer rejected")))
        }
        (Action::Retry, _) => Err(format!("{revision} is not rejected, so there is nothing to retry")),
        (_, None) => Err(format!("{revision} is no longer a target; look at the set's status and ask again")),
        (Action::Promote, _) => promote(input, state, request, &versions).map(|message| (Reason::Promoted, message)),
        (Action::Rollback, Some(&index)) => {
            roll_back(input, state, request, index).map(|said| (Reason::Rejected, said))
        }
    }
}

fn promote(input: &Input, state: &mut RolloutState, request: &Request, versions: &[usize]) -> Result<String, String> {
    let unchanged = BTreeMap::new();
    let placement = Placement::new(input, state, &unchanged);
    let mut passed = Vec::new();
    for &index in versions {
        passed.extend(promote_version(index, input, state, &placement, request)?);
    }
    if passed.is_empty() {
        return Err(format!("{} is not at the step that the request names", request.revision));
    }
    passed.extend(state.hold.as_ref().map(|hold| match hold.reason {
        Reason::Paused => "no pod moves until spec.rollout.paused is false".into(),
        _ => format!("no pod moves yet, since {}", hold.message),
    }));
    Ok(passed.join("; "))
}

/// Says what has passed; `None` if the version is not where the request says.
fn promote_version(
    index: usize,
    input: &Input,
    state: &mut RolloutState,
    placement: &Placement,
    request: &Request,
) -> Result<Option<String>, String> {
    let (rollout, steps, now) = (&input.set.spec.rollout, state.steps, state.now);
    let has_checks = state.checks > 0 && state.on_trial(index).and(state.baseline(index)).is_some();
    let hold = state.hold.as_ref().filter(|hold| hold.reason != Reason::Paused);
    let version = &mut state.versions[index];
    let is_named = request.step.is_none_or(|asked| Some(asked) == version.step.map(count))
        && (request.stage.is_none() || request.stage == version.progress.stage);
    Ok(match version.step.zip(stages::current(rollout, version)) {
        _ if !is_named => None,
        Some(_) if request.full => {
            version.enter_step(steps, steps, now);
            version.progress.promoted = has_checks;
            Some(format!("{} passed all its steps", version.describe()))
        }
        // It would move no pod now, and later skip a step that never ran.
        Some(_) if let Some(hold) = hold.filter(|_| version.progress.reached_at.is_none()) => {
            return Err(format!("the step has not run, since {}; a promotion does not end that", hold.message));
        }
        Some((number, step)) => {
            let stage = version.progress.stage.as_deref();
            let (next, place) =
                (stages::next(step, stage, index, placement)?, stages::describe(rollout, number, stage));
            Some(version.pass_stage(next, &place, steps, now))
        }
        None if has_checks => {
            version.progress.promoted = true;
            Some(format!("{} will pass its trial unless a check or a pod fails", version.describe()))
        }
        None => None,
    })
}

fn roll_back(input: &Input, state: &mut RolloutState, request: &Request, index: usize) -> Result<String, String> {
    let target = &request.revision;
    let to = match &request.to {
        Some(to) if to == target => return Err(format!("{to} is the target itself; name another revision")),
        Some(to) if !input.stored.contains(to) => return Err(format!("{to} is not a stored revision of this set")),
        Some(to) if state.is_rejected(to) => return Err(format!("{to} was rejected; name another revision")),
        Some(to) => to.clone(),
        None => match way_back(input, state, index, target) {
            Some(to) => to,
            None => return roll_back_each(input, state, index, target),
        },
    };
    let undone =
        state.rejection(target).is_some_and(|rejection| rejection.requested || input.set.spec.rollout.auto_rollback);
    if undone && state.baseline(index) == Some(&to) {
        return Err(format!("{target} is already rolled back to {to}; name an earlier revision to go further back"));
    }
    let cause = state.rejection(target).map_or(REQUESTED, |rejection| &rejection.cause).to_owned();
    // A version that only borrows the main one's stable revision goes on following it.
    if request.to.is_some() || state.baseline(index) != Some(&to) {
        state.versions[index].go_back_to(to.clone());
    }
    state.reject(index, &cause, true, Vec::new());
    let waiting =
        state.versions[index].progress.next.as_ref().filter(|next| next.revision != to && state.hold.is_none());
    let then = waiting
        .map(|next| format!(", and then {}, which has waited, rolls out unless the set is frozen", next.revision));
    Ok(format!(
        "{} is rejected; its pods go back to {to}{}",
        state.versions[index].describe(),
        then.unwrap_or_default()
    ))
}

/// A set that was made again has no earlier revision, but its pods may.
fn roll_back_each(
    input: &Input,
    state: &mut RolloutState,
    index: usize,
    target: &RevisionName,
) -> Result<String, String> {
    let mut known_good = input.pods.iter().filter_map(|pod| pod.report.as_ref()?.last_known_good.as_ref());
    let swaps = !matches!(input.set.spec.load.strategy, Strategy::RecreatePod | Strategy::OnCreate);
    if !(swaps && known_good.any(|own| own != target && !state.is_rejected(own))) {
        return Err(format!("there is no earlier revision than {target} to go back to"));
    }
    let cause = state.rejection(target).map_or(REQUESTED, |rejection| &rejection.cause).to_owned();
    state.reject(index, &cause, true, Vec::new());
    Ok(format!("{} is rejected; each pod goes back to its own last known good", state.versions[index].describe()))
}

fn way_back(input: &Input, state: &RolloutState, index: usize, target: &RevisionName) -> Option<RevisionName> {
    let version = &state.versions[index];
    let known_good = [&version.stable, &version.progress.previous_revision, &state.versions[MAIN].stable];
    let once_stable = state.history.iter().filter(|entry| entry.outcome == Outcome::Stable);
    let earlier = once_stable.chain(&state.history).map(|entry| &entry.revision);
    let mut choices = known_good.into_iter().flatten().chain(earlier.filter(|name| input.stored.contains(name)));
    choices.find(|name| *name != target && !state.is_rejected(name)).cloned()
}
