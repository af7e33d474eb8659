//! The commands that the page offers to copy: the next one, as `cmset status` gives it, and how to undo the target.

use kube::ResourceExt;
use serde::Serialize;

use super::summary::Change;
use crate::api::{ConditionType, ConfigMapSet, ConfigMapSetStatus, RevisionName};
use crate::rollout::{Advice, AdviceKind, advise, can_push_undo, shell_word, undo};

#[derive(Serialize)]
pub struct Command {
    purpose: String,
    line: String,
}

pub fn suggest(set: &ConfigMapSet, status: &ConfigMapSetStatus, is_down: bool, flags: &[String]) -> Vec<Command> {
    let Advice { purpose, command, kind } = advise(set, None, is_down);
    let cmset = |verb: &str| format!("cmset {verb} {} -n {}", set.name_any(), set.namespace().unwrap_or_default());
    // The page shows the diff and the history itself, and follows the set by itself.
    let on_the_page = kind == AdviceKind::View;
    let goes_back = kind == AdviceKind::Rollback;
    let mut commands = Vec::from_iter((!on_the_page).then(|| Command { purpose: purpose.into(), line: command }));

    // With the source broken the target is the last good commit, and undoing it cures nothing.
    let source_works = status.is_true(ConditionType::SourceReady);
    if let Some(back) = way_back(status).filter(|_| source_works && !is_down) {
        let commit = Change::to(back, status).commit;
        let known = status.history.iter().any(|entry| entry.revision == *back);
        let to = commit.as_ref().filter(|_| known).map_or(back.digits(), |commit| commit.short());
        let line = format!("{} --to {to}", cmset("rollback"));
        commands.extend((!goes_back).then(|| Command { purpose: format!("to go back to {to} now"), line }));
        if let Some(undo) = undo(set).filter(|_| can_push_undo(set)) {
            let line = format!("{} --commit {undo} --push", cmset("revert"));
            commands.push(Command { purpose: format!("in a clone, to undo {undo} in git"), line });
        }
    }
    for command in &mut commands {
        command.line.extend(flags.iter().map(|flag| format!(" {}", shell_word(flag))));
    }
    commands
}

/// The last known good before a target that is not rejected already.
fn way_back(status: &ConfigMapSetStatus) -> Option<&RevisionName> {
    let target = status.target_revision.as_ref().filter(|target| status.rejection(target).is_none())?;
    let mut known_good = status.stable_revision.iter().chain(&status.progress.previous_revision);
    known_good.find(|revision| *revision != target && status.rejection(revision).is_none())
}
