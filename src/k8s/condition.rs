//! A condition of an object's status.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::revision::one_line;

const MAX_MESSAGE_CHARS: usize = 2000;

/// Keeps the transition time of the same condition in `before` while its status holds.
pub fn condition(
    before: &[Condition],
    generation: i64,
    kind: impl AsRef<str>,
    status: impl AsRef<str>,
    reason: impl AsRef<str>,
    message: &str,
) -> Condition {
    let (kind, status, reason) = (kind.as_ref(), status.as_ref(), reason.as_ref());
    let unchanged = before.iter().find(|condition| condition.type_ == kind && condition.status == status);
    Condition {
        type_: kind.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: one_line(message, MAX_MESSAGE_CHARS),
        observed_generation: Some(generation),
        last_transition_time: unchanged
            .map_or_else(|| Time(Timestamp::now()), |condition| condition.last_transition_time.clone()),
    }
}
