//! What both views say of a set: its state, how urgent that is, and its commits.

use super::survey::Found;
use crate::api::{ConditionExt, ConditionType, ConfigMapSetStatus, Reason, RevisionName};
use crate::cli::terminal::Style;
use crate::liveness::{Liveness, down_message};

fn is_observed(found: &Found) -> bool {
    Some(found.status.observed_generation) == found.set.metadata.generation
}

/// The lower, the sooner someone should look.
pub fn urgency(found: &Found) -> u8 {
    match &found.status {
        status if status.is_true(ConditionType::Stalled) || found.controller == Liveness::Down => 0,
        status if !status.is_true(ConditionType::Ready) || !is_observed(found) => 1,
        status if !status.is_true(ConditionType::SourceReady) || status.is_suspended() => 2,
        _ => 3,
    }
}

/// The reason and the message of `Ready`.
pub fn state(found: &Found) -> ((Style, String), String) {
    let ready = found.status.condition(ConditionType::Ready).filter(|_| is_observed(found));
    let (reason, message) = ready
        .map_or((Reason::NotObserved.as_str(), "the controller has not seen this spec yet"), |it| {
            (&it.reason, &it.message)
        });
    if found.controller == Liveness::Down {
        return ((Style::Red, Reason::ControllerDown.to_string()), down_message(reason, message));
    }
    let style = match urgency(found) {
        0 => Style::Red,
        1 | 2 => Style::Yellow,
        _ => Style::Green,
    };
    ((style, reason.into()), message.into())
}

/// A fault of the source, or a stall, that `Ready` does not tell of.
pub fn further_fault(found: &Found) -> Option<String> {
    let source_fault = found.status.condition(ConditionType::SourceReady).filter(|source| source.is_false());
    let stall = found.status.condition(ConditionType::Stalled).filter(|stalled| stalled.is_true());
    let mut faults = source_fault.into_iter().chain(stall);
    faults.find(|it| it.reason != state(found).0.1).map(|it| format!("{}: {}", it.reason, it.message))
}

/// The commit that changed the files, whose author and subject are shown; the ref may have moved on since.
pub fn commit_of(status: &ConfigMapSetStatus, revision: Option<&RevisionName>) -> String {
    revision.and_then(|revision| status.commit_of(revision)).map(|commit| commit.short().to_owned()).unwrap_or_default()
}
