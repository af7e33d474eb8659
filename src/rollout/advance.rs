//! When a set's branch may advance, and the condition `Advanced`. The push itself is done elsewhere.

use jiff::Timestamp;

use super::clock::{after, whole_seconds};
use super::conditions::condition;
use super::context::PlanContext;
use super::health::refusal;
use super::model::{Notice, Push};
use super::placement::{PlacedPod, Role};
use super::state::{MAIN, pin_of};
use super::summary::Finding;
use super::text::named;
use crate::api::{
    Advance, AdvanceStatus, Advanced, ConditionExt, ConditionType, ConfigMapSetStatus, Reason, RevisionName,
};

/// Comes after the other conditions. Returns the event that the change calls for.
pub fn update(context: &PlanContext, status: &mut ConfigMapSetStatus) -> Option<Notice> {
    let before = status.advance.take().unwrap_or_default();
    let (input, spec) = (context.input, context.input.set.spec.advance.as_ref()?);
    let mut advance = follow_stable(context, status, before.clone());
    let is_new = |pushed: &Advanced| {
        before.last.as_ref().is_none_or(|last| (&last.branch, &last.commit) != (&pushed.branch, &pushed.commit))
    };
    let pushed = input.push.filter(|push| push.failure.is_none()).map(|push| push.advanced.clone()).filter(is_new);
    advance.last = pushed.or(before.last.clone()).filter(|last| last.branch == spec.branch);

    let hold = context.advance_hold(spec, status, &advance);
    // A change of the spec has given the branch's commit another revision, which is now proved too.
    if let Some((last, revision)) = advance.last.as_mut().zip(advance.revision.clone()).filter(|_| hold.is_none())
        && Some(&last.commit) == advance.commit.as_ref()
        && last.revision != revision
    {
        (last.revision, last.at) = (revision, input.now);
    }
    let last = advance.last.as_ref();
    advance.due = hold.is_none() && last.map(|last| &last.commit) != advance.commit.as_ref();
    let is_its = |push: &&Push| push.advanced.branch == spec.branch && advance.due;
    let failure = input.push.filter(is_its).and_then(|push| push.failure.clone());
    // A commit that changes none of the files is pushed too, and the condition stays true meanwhile.
    let has_target = last.filter(|last| Some(&last.revision) == status.target_revision.as_ref()).filter(|last| {
        advance.due || (Some(&last.commit) == advance.commit.as_ref() && !status.is_true(ConditionType::Stalled))
    });
    let finding = match (failure, has_target, hold) {
        (Some((reason, message)), ..) => Finding::new(reason, message),
        (None, Some(last), _) => {
            Finding::new(Reason::Advanced, format!("branch {} has commit {}", last.branch, last.commit.short()))
        }
        (None, None, Some(hold)) => hold,
        (None, None, None) => Finding::new(Reason::Pushing, format!("branch {} is being pushed", spec.branch)),
    };

    let known = input.set.status.as_ref().and_then(|status| status.condition(ConditionType::Advanced));
    let is_advanced = finding.reason == Reason::Advanced;
    let is_news = match is_advanced {
        true => last.map(|it| &it.revision) != before.last.as_ref().map(|it| &it.revision),
        false => finding.reason.is_failed_push() && known.is_none_or(|known| known.reason() != finding.reason),
    };
    status.conditions.push(condition(input, ConditionType::Advanced, is_advanced.into(), &finding));
    status.advance = Some(advance);
    is_news.then_some(Notice { warning: !is_advanced, reason: finding.reason, message: finding.message })
}

/// Keeps the newest commit that gives the stable revision, and the time from which that has done well.
fn follow_stable(context: &PlanContext, status: &ConfigMapSetStatus, before: AdvanceStatus) -> AdvanceStatus {
    let Some(stable) = &status.stable_revision else { return AdvanceStatus::default() };
    let known = if before.revision.as_ref() == Some(stable) { before } else { AdvanceStatus::default() };
    let brought = || status.entry_of(stable).and_then(|it| it.change.tip.clone().or(it.change.commit.clone()));
    let commit = match status.target_revision == status.stable_revision {
        true => status.commit.clone(),
        false => known.commit.or_else(brought),
    };
    let is_crashing = |placed: &PlacedPod| context.is_crashing(placed) && placed.revision() == Some(stable);
    let crashes = context.main_pods().any(is_crashing);
    let since = match (crashes, known.crashed) {
        (true, _) => None,
        // Pods that recover on a later revision say nothing for this one.
        (_, true) => context.after_a_trial_period(stable).filter(|_| status.target_revision == status.stable_revision),
        // A revision that was gone back to, or restored, is stable with no trial.
        _ => known.since.or(status.progress.stable_at).or_else(|| context.after_a_trial_period(stable)),
    };
    let crashed = (crashes || known.crashed) && since.is_none();
    AdvanceStatus { revision: Some(stable.clone()), commit, since, crashed, ..AdvanceStatus::default() }
}

impl PlanContext<'_> {
    fn main_pods(&self) -> impl Iterator<Item = &PlacedPod<'_>> {
        let is_main = |placed: &&PlacedPod| placed.desired_version.is_none_or(|desired| desired == MAIN);
        self.placement.pods.iter().filter(|placed| placed.role == Role::Member).filter(is_main)
    }

    fn is_crashing(&self, placed: &PlacedPod) -> bool {
        placed.pod.crash.as_ref().is_some_and(|crash| !self.health.has_outlasted(placed, crash))
    }

    /// The pods that fail, or may be failing unheard.
    fn troubled_pods(&self) -> Option<String> {
        let is_unready = |placed: &PlacedPod| placed.pod.ready_since.is_none() && !placed.pod.excused;
        let is_troubled = |placed: &&PlacedPod| {
            placed.pod.started
                && (!placed.is_heard() || is_unready(placed) || self.is_crashing(placed) || refusal(placed).is_some())
        };
        named(self.main_pods().filter(is_troubled).map(PlacedPod::name))
    }

    /// From now, if pods run the revision well.
    fn after_a_trial_period(&self, stable: &RevisionName) -> Option<Timestamp> {
        let runs_it = |placed: &PlacedPod| {
            placed.is_loaded() && placed.revision() == Some(stable) && placed.pod.ready_since.is_some()
        };
        let has_run = self.counted().any(runs_it) && self.troubled_pods().is_none();
        has_run.then(|| after(self.health.spec.rollout.trial_period, self.input.now))
    }

    /// Why nothing may be pushed now, or the stable revision is not the newest.
    fn advance_hold(&self, spec: &Advance, status: &ConfigMapSetStatus, advance: &AdvanceStatus) -> Option<Finding> {
        let held = |reason: Reason, why: &str| Some(Finding::new(reason, format!("branch {} {why}", spec.branch)));
        if let Some(stalled) = status.condition(ConditionType::Stalled).filter(|stalled| stalled.is_true()) {
            return held(stalled.reason(), "stays where it is while the set is stalled");
        }
        if let Some(hold) = self.state.hold.as_ref().filter(|hold| hold.reason != Reason::OutsideWindow) {
            return held(hold.reason.clone(), &format!("stays where it is while {}", hold.message));
        }
        // A pin may name a commit that was never merged.
        if pin_of(self.health.spec, MAIN).is_some() || status.progress.pin.is_some() {
            return held(Reason::Pinned, "stays where it is while the set is pinned");
        }
        let is_pushed = advance.last.as_ref().map(|last| &last.commit) == advance.commit.as_ref();
        let on_trial = self.state.on_trial(MAIN).is_some();
        let Some(commit) = advance.commit.as_ref().filter(|_| !(on_trial && (is_pushed || advance.crashed))) else {
            let target = self.state.versions[MAIN].describe();
            return match self.counted().next() {
                None if on_trial => held(Reason::NotRun, &format!("waits until a pod has run {target}")),
                _ => held(Reason::NotStable, &format!("waits until {target} is stable")),
            };
        };
        if let Some(names) = self.troubled_pods() {
            return held(Reason::PodsNotReady, &format!("waits until {names} have recovered"));
        }
        let Some(since) = advance.since else {
            return held(Reason::NotRun, &format!("waits until a pod has run commit {}", commit.short()));
        };
        let time = after(spec.after, since);
        match self.health.clock.has_come(time) {
            true => None,
            false => held(Reason::Waiting, &format!("gets commit {} at {}", commit.short(), whole_seconds(time))),
        }
    }
}
