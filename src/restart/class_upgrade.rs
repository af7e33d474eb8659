//! Upgrading running reloaders in place: pull on every node first, then a few pods at a time, and halt at the first
//! failure.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use crate::api::{Halt, Reason, UpdateKind, UpdateStrategy};
use crate::rollout::rounded_down;

/// One pod's reloader.
#[derive(Clone, Debug, Default)]
pub struct Reloader {
    pub pod: String,
    pub node: String,
    pub has_image: bool,
    pub has_resources: bool,
    /// A restart of it or of an app in its pod is under way.
    pub restarting: bool,
    pub resizing: bool,
    pub running: bool,
    /// It runs and has reported, so the result of a change can be seen.
    pub connected: bool,
    /// Why this attempt failed in it.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pull {
    Running,
    Done,
    Failed(String),
}

pub struct Input<'a> {
    pub strategy: &'a UpdateStrategy,
    /// Names what is being rolled out; a halt holds for one attempt.
    pub attempt: &'a str,
    pub halt: Option<&'a Halt>,
    pub reloaders: &'a [Reloader],
    /// By node, this attempt's pods that pull.
    pub pulls: &'a BTreeMap<String, Pull>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Done,
    /// Running pods keep what they have.
    OnRecreate,
    Pulling,
    Upgrading,
    Halted,
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    pub stage: Stage,
    pub halt: Option<Halt>,
    /// Whether new pods may have the image.
    pub is_proved: bool,
    pub updated: usize,
    pub nodes: usize,
    pub pulled: usize,
    /// For each node to pull on now, the index of a reloader on it.
    pub start_pulls: Vec<usize>,
    /// The indexes of the reloaders to change, in order. At most `room` of them, as their sets' budgets allow.
    pub waiting: Vec<usize>,
    pub room: usize,
}

impl Reloader {
    fn is_changing(&self) -> bool {
        self.restarting || self.resizing
    }

    fn is_current(&self) -> bool {
        self.has_image && self.has_resources && !self.is_changing()
    }

    fn is_upgrading(&self) -> bool {
        self.resizing || (self.restarting && self.has_image)
    }
}

/// A kubelet lowers a memory limit only when it knows what the container uses. After a restart, 1.34 on containerd
/// takes the ended container for the running one by chance, and tries again every ten seconds or so.
pub fn is_resize_overdue(waited: SignedDuration, has_restarted: bool) -> bool {
    waited > SignedDuration::from_mins(if has_restarted { 30 } else { 2 })
}

pub fn plan(input: &Input<'_>) -> Plan {
    let Input { strategy, reloaders, pulls, .. } = *input;
    let updated = reloaders.iter().filter(|reloader| reloader.is_current()).count();
    let in_place = strategy.kind == UpdateKind::InPlace;
    let halt = input
        .halt
        .filter(|halt| halt.attempt == input.attempt)
        .cloned()
        .or_else(|| first_failure(input))
        .filter(|_| in_place);

    let behind = || {
        reloaders
            .iter()
            .enumerate()
            .filter(|(_, reloader)| reloader.connected && !reloader.is_changing() && !reloader.is_current())
    };
    let needy: BTreeMap<&String, usize> =
        behind().filter(|(_, reloader)| !reloader.has_image).map(|(index, reloader)| (&reloader.node, index)).collect();
    let nodes: BTreeSet<&String> = needy.keys().copied().chain(pulls.keys()).collect();
    let pulled = pulls.values().filter(|pull| **pull == Pull::Done).count();
    let stage = match halt {
        Some(_) => Stage::Halted,
        None if updated == reloaders.len() => Stage::Done,
        None if !in_place => Stage::OnRecreate,
        None if pulled < nodes.len() => Stage::Pulling,
        None => Stage::Upgrading,
    };
    let has_run = reloaders.iter().any(|reloader| reloader.has_image && reloader.connected && !reloader.is_changing());
    // With none running, no image can be proved, and the last one may be what keeps them from starting.
    let is_proved =
        !in_place || has_run || !reloaders.iter().any(|reloader| reloader.running || reloader.is_changing());

    let free = usize::try_from(strategy.predownload.parallelism).unwrap_or(1).saturating_sub(pulls.len() - pulled);
    let unpulled = needy.iter().filter(|(node, _)| stage == Stage::Pulling && !pulls.contains_key(**node));
    // An image that has never run goes to one pod alone.
    let limit = if has_run { rounded_down(strategy.max_unavailable, reloaders.len()).max(1) } else { 1 };
    Plan {
        stage,
        halt,
        is_proved,
        updated,
        nodes: if matches!(stage, Stage::Done | Stage::OnRecreate) { 0 } else { nodes.len() },
        pulled: if matches!(stage, Stage::Done | Stage::OnRecreate) { 0 } else { pulled },
        start_pulls: unpulled.map(|(_, index)| *index).take(free).collect(),
        waiting: behind().filter(|_| stage == Stage::Upgrading).map(|(index, _)| index).collect(),
        room: limit.saturating_sub(reloaders.iter().filter(|reloader| reloader.is_upgrading()).count()),
    }
}

fn first_failure(input: &Input<'_>) -> Option<Halt> {
    let pull = input.pulls.iter().find_map(|(node, pull)| match pull {
        Pull::Failed(why) => Some((Reason::PullFailed, format!("the image does not run on node {node}: {why}"))),
        _ => None,
    });
    let failed = |reloader: &Reloader| {
        Some((Reason::UpgradeFailed, format!("pod {}: {}", reloader.pod, reloader.failure.as_ref()?)))
    };
    let (reason, message) = pull.or_else(|| input.reloaders.iter().find_map(failed))?;
    Some(Halt { attempt: input.attempt.to_owned(), reason: reason.to_string(), message })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Amount;

    /// Ten old reloaders on five nodes.
    fn fleet() -> Vec<Reloader> {
        let reloader = |index: usize| Reloader {
            pod: format!("pod-{index}"),
            node: format!("node-{}", index / 2),
            has_resources: true,
            running: true,
            connected: true,
            ..Reloader::default()
        };
        (0..10).map(reloader).collect()
    }

    fn planned(reloaders: &[Reloader], pulls: &[Pull], halt: Option<&Halt>) -> Plan {
        let strategy =
            UpdateStrategy { kind: UpdateKind::InPlace, max_unavailable: Amount::Percent(30), ..Default::default() };
        let pulls = pulls.iter().enumerate().map(|(node, pull)| (format!("node-{node}"), pull.clone())).collect();
        plan(&Input { strategy: &strategy, attempt: "now", halt, reloaders, pulls: &pulls })
    }

    #[test]
    fn no_pod_changes_until_every_node_has_pulled_three_at_a_time() {
        let first = planned(&fleet(), &[], None);
        assert_eq!(
            (first.stage, first.start_pulls, first.waiting.len(), first.is_proved),
            (Stage::Pulling, vec![1, 3, 5], 0, false)
        );
        let later = planned(&fleet(), &[Pull::Done, Pull::Running, Pull::Running], None);
        assert_eq!((later.start_pulls, later.waiting.len(), later.pulled, later.nodes), (vec![7], 0, 1, 5));
    }

    #[test]
    fn one_pod_proves_the_image_and_then_the_budget_applies() {
        let (mut reloaders, pulls) = (fleet(), vec![Pull::Done; 5]);
        assert_eq!(planned(&reloaders, &pulls, None).room, 1);
        (reloaders[0].has_image, reloaders[0].restarting) = (true, true);
        let proving = planned(&reloaders, &pulls, None);
        assert_eq!((proving.room, proving.is_proved), (0, false));
        reloaders[0].restarting = false;
        let proved = planned(&reloaders, &pulls, None);
        assert_eq!((proved.room, proved.is_proved, proved.updated, proved.waiting.len()), (3, true, 1, 9));
    }

    #[test]
    fn a_resize_ahead_of_the_image_takes_a_place_and_a_restart_of_the_app_takes_none() {
        let (mut reloaders, pulls) = (fleet(), vec![Pull::Done; 5]);
        reloaders[0].restarting = true;
        assert_eq!(planned(&reloaders, &pulls, None).room, 1);
        reloaders[0].resizing = true;
        assert_eq!(planned(&reloaders, &pulls, None).room, 0);
    }

    #[test]
    fn a_reloader_that_has_restarted_gets_longer_for_its_resize() {
        let overdue = |minutes, has_restarted| is_resize_overdue(SignedDuration::from_mins(minutes), has_restarted);
        assert_eq!(
            [overdue(1, false), overdue(3, false), overdue(3, true), overdue(31, true)],
            [false, true, false, true]
        );
    }

    #[test]
    fn an_image_needs_no_proof_while_no_reloader_runs() {
        let stuck = Reloader { running: false, connected: false, ..fleet().remove(0) };
        assert!(planned(std::slice::from_ref(&stuck), &[], None).is_proved);
        assert!(!planned(&[Reloader { restarting: true, ..stuck }], &[], None).is_proved);
    }

    #[test]
    fn a_failure_halts_its_own_attempt_even_after_its_evidence_is_gone() {
        let halt = planned(&fleet(), &[Pull::Failed("not found".into())], None).halt.unwrap();
        assert_eq!(halt.message, "the image does not run on node node-0: not found");
        let still = planned(&fleet(), &[], Some(&halt));
        assert_eq!(
            (still.stage, still.start_pulls.len(), still.waiting.len(), still.is_proved),
            (Stage::Halted, 0, 0, false)
        );
        assert_eq!(planned(&fleet(), &[], Some(&Halt { attempt: "earlier".into(), ..halt })).stage, Stage::Pulling);
    }
}
