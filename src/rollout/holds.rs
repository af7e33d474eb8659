//! What keeps every pod of a set from moving forward: `paused`, a freeze, its windows, or a flaw in its checks.
//! None keeps one from going back.

use kube::ResourceExt;

use super::clock::{Clock, whole_seconds};
use super::model::Input;
use super::text::clip;
use super::windows::Windows;
use crate::analysis;
use crate::api::{ConfigMapSet, ConfigMapSetStatus, Freeze, FreezeScope, FreezeStatus, MAX_REASON, Reason, Rollout};

#[derive(Clone)]
pub struct Hold {
    pub reason: Reason,
    /// Such as `spec.rollout.paused is true`.
    pub message: String,
}

/// Also notes the freeze and the next window in `status`.
pub fn find(input: &Input, is_flawed: bool, status: &mut ConfigMapSetStatus, clock: &Clock) -> Option<Hold> {
    let rollout = &input.set.spec.rollout;
    status.freeze = freeze(input, status.freeze.as_ref(), clock);
    let windows = Windows::new(&rollout.windows).ok();
    let is_open = windows.as_ref().is_some_and(|windows| windows.is_open(clock.now));
    let change = windows.as_ref().and_then(|windows| windows.next_change(clock.now));
    status.next_window_at = change.filter(|change| !clock.has_come(*change) && !is_open);

    let (reason, message) = match (&status.freeze, status.next_window_at) {
        _ if rollout.paused => (Reason::Paused, "spec.rollout.paused is true".into()),
        (Some(freeze), _) => (Reason::Frozen, describe_freeze(input.set, freeze)),
        _ if is_flawed => (Reason::InvalidRollout, "spec.rollout cannot be used".into()),
        _ if is_open => return None,
        (None, next) => {
            let until = next.map(|next| format!(" until {next}")).unwrap_or_default();
            (Reason::OutsideWindow, format!("the set is outside its windows{until}"))
        }
    };
    Some(Hold { reason, message })
}

fn freeze(input: &Input, before: Option<&FreezeStatus>, clock: &Clock) -> Option<FreezeStatus> {
    let own = Freeze::of(&input.set.metadata);
    let both = [(FreezeScope::Namespace, input.namespace_freeze), (FreezeScope::Set, own.as_ref())];
    let set = both.into_iter().filter_map(|(scope, freeze)| Some((scope, freeze?)));
    let in_force = set.filter(|(_, freeze)| !freeze.until.is_some_and(|until| clock.has_come(until)));
    let (scope, freeze) = in_force.max_by_key(|(_, freeze)| (freeze.until.is_none(), freeze.until))?;
    let (reason, until) = (clip(&freeze.reason, MAX_REASON), freeze.until);
    let same = before.filter(|it| (it.scope, &it.reason, it.until) == (scope, &reason, until));
    Some(FreezeStatus { scope, reason, until, since: same.map_or(clock.now, |it| it.since) })
}

/// Such as `the namespace is frozen until 2026-03-01T09:00:00Z (sale)`.
pub fn describe_freeze(set: &ConfigMapSet, freeze: &FreezeStatus) -> String {
    let until = freeze
        .until
        .map_or_else(|| format!("`{}`", thaw_command(set, freeze.scope)), |it| whole_seconds(it).to_string());
    let reason = if freeze.reason.is_empty() { String::new() } else { format!(" ({})", freeze.reason) };
    format!("the {} is frozen until {until}{reason}", freeze.scope.as_str())
}

pub fn thaw_command(set: &ConfigMapSet, scope: FreezeScope) -> String {
    let name = if scope == FreezeScope::Set { format!(" {}", set.name_any()) } else { String::new() };
    format!("cmset thaw{name} -n {}", set.namespace().unwrap_or_default())
}

/// What the API server accepted in `rollout`, and cmset cannot use.
pub fn flaw(rollout: &Rollout) -> Option<String> {
    let of_checks =
        || rollout.analysis.iter().find_map(|it| Some(format!("check {}: {}", it.name, analysis::flaw(it)?)));
    Windows::new(&rollout.windows).err().map(|error| format!("windows: {error}")).or_else(of_checks)
}
