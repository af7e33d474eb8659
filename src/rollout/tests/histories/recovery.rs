//! How a history ends: the faults stop one after another, and each time the pods must get where they belong.

use std::collections::BTreeMap;

use serde_json::json;

use super::History;
use crate::api::{Step, Strategy};
use crate::rollout::tests::checker::check_shares;
use crate::rollout::tests::pod::{CRASHES, CRASHES_LATE, content, revision};
use crate::rollout::tests::progress;
use crate::rollout::tests::world::World;

/// Two for each of four targets: those of three versions, and the second set's.
const MOST_RETRIES: usize = 8;

impl History {
    /// Apps take their loads again, while some pods stay broken. None of those may hold up going back.
    pub(super) fn linger(&mut self) {
        self.world.pods.iter_mut().for_each(|pod| pod.refusals = 0);
        self.until(|world| progress::has_gone_back(world).and(progress::collects(world)));
    }

    /// Once faults stop, and with no new commit, every pod reaches what it should have.
    pub(super) fn calm(&mut self) {
        let world = &mut self.world;
        world
            .pods
            .retain(|pod| !pod.seen.node_lost && !pod.seen.of_job && !pod.completed && pod.seen.deleted_at.is_none());
        for pod in &mut world.pods {
            (pod.cut_off, pod.sick, pod.held_up, pod.image_is_missing) = (false, false, false, false);
            (pod.can_probe, pod.requests) = (true, 50);
        }
        world.thaw();
        // A bad revision that too few pods fail would keep its fix waiting for a person.
        world.edit(json!({"rollout": {"paused": false, "windows": null, "newCommits": "Overtake"}}));
        // Bad files that have just arrived show what they are.
        (0..2).for_each(|_| self.advance(5000));
        self.until(progress::is_settled);
    }

    /// Time passes, and people promote, until `check` holds.
    fn until(&mut self, check: impl Fn(&World) -> Result<(), String>) {
        for _ in 0..120 {
            self.promote();
            self.advance(5000);
            if check(&self.world).is_ok() {
                return;
            }
        }
        panic!("{}; the set says: {}", check(&self.world).unwrap_err(), self.world.message());
    }

    /// Either set's bad files may fail the other's fix on their way out, and then people try again, a few times.
    fn retry_beside_twin(&mut self) {
        if self.world.twin.is_none() {
            return;
        }
        let mut retry = |world: &mut World| {
            let targets = world.status().all_versions().into_iter().filter_map(|version| version.target_revision);
            let mut rejected = targets.filter(|it| content(it) < CRASHES && world.status().rejection(it).is_some());
            if let Some(target) = rejected.next() {
                self.retries += 1;
                world.request(json!({"action": "retry", "revision": target}));
            }
        };
        self.world.twin.iter_mut().for_each(|twin| retry(twin));
        retry(&mut self.world);
        assert!(self.retries <= MOST_RETRIES, "shared: good revisions are rejected again and again");
    }

    fn promote(&mut self) {
        let (spec, versions) = (&self.world.set.spec, self.world.status().all_versions());
        let has_manual_step = spec.rollout.steps.iter().any(|step| step.manual);
        // A selector may match none of a version's pods, and pods that crash in a later zone are not replaced.
        let is_blocked =
            spec.load.strategy == Strategy::RecreatePod && self.world.reason() == "ProgressDeadlineExceeded";
        let needs_it = |step: &Step| has_manual_step || step.selector.is_some() || (step.by.is_some() && is_blocked);
        if let Some(version) = versions.into_iter().find(|it| spec.rollout.step(it.current_step).is_some_and(needs_it))
        {
            self.world.request(json!({"action": "promote", "revision": version.target_revision}));
        }
    }

    /// Good commits, each overtaken as soon as it is on every pod, still move the stable revision on.
    pub(super) fn keep_pushing(&mut self) {
        if self.rng.u8(..4) > 0 || self.world.pods.iter().all(|pod| pod.active() != Some(7)) {
            return;
        }
        self.world.edit(json!({"rollout": {"trialPeriod": "12s"}}));
        for content in 10..14 {
            self.world.push(content);
            self.until(|world| {
                let is_judged = world.status().current_checks().all(|check| !check.verdict.is_undecided());
                (world.reason() == "OnTrial" && is_judged).then_some(()).ok_or("end: it is never on trial".into())
            });
        }
        assert_ne!(self.world.status().stable_revision, Some(revision(7)), "busy: nothing becomes stable");
        self.finish(false);
    }

    /// One commit changes both sets, and only the other's files are bad. Once those are fixed, this one's arrive.
    pub(super) fn fix_one_of_two(&mut self) {
        if self.world.reason() != "RolledOut" || self.world.pods.iter().all(|pod| pod.seen.pin.is_some()) {
            return;
        }
        for (own, other) in [(Some(20), CRASHES + 2), (None, 20)] {
            let Some(twin) = &mut self.world.twin else { return };
            twin.push(other);
            own.into_iter().for_each(|content| self.world.push(content));
            (0..8).for_each(|_| self.advance(1000));
            self.until(progress::is_settled);
        }
        self.until(|world| {
            let mut both = [world].into_iter().chain(world.twin.as_deref());
            let is_rejected = both.any(|set| set.status().rejection(&revision(20)).is_some());
            (!is_rejected).then_some(()).ok_or("shared: a good revision stays rejected".into())
        });
    }

    /// A revision that crashes its pods just after its trial is named, and the advice undoes it.
    pub(super) fn crash_late(&mut self) {
        let world = &mut self.world;
        let is_plain = world.set.spec.versions.is_empty() && world.pods.iter().all(|pod| pod.seen.pin.is_none());
        if self.rng.u8(..4) > 0 || !is_plain {
            return;
        }
        world.push(CRASHES_LATE);
        self.until(|world| match world.reason() {
            "FailingAfterChange" | "RolledBack" | "RolloutHalted" => Ok(()),
            _ => Err("late: the crashes are not tied to the change".into()),
        });
        self.world.request(json!({"action": "rollback"}));
        self.until(|world| {
            let is_back = world.pods.iter().all(|pod| pod.active() != Some(CRASHES_LATE));
            is_back.then_some(()).ok_or("back: a rollback leaves pods on it".into())
        });
    }

    /// Whatever happened, good commits and healthy nodes bring every pod to its exact share.
    pub(super) fn heal(&mut self) {
        let world = &mut self.world;
        world.add_pod();
        world.push(7);
        ["a", "b"].into_iter().zip(107..).for_each(|(name, content)| world.push_to(name, content));
        world.twin.iter_mut().for_each(|twin| twin.push(7));
        self.finish(false);
        let world = &self.world;
        let runs_main = world.pods.iter().any(|pod| pod.active() == Some(7));
        assert!(!runs_main || world.status().stable_revision == Some(revision(7)), "end: no stable revision");
    }

    /// New weights and counts are reached by the fewest moves.
    pub(super) fn reshare(&mut self) {
        let spread = |world: &World| {
            let mut counts = BTreeMap::<_, usize>::new();
            world.pods.iter().for_each(|pod| *counts.entry(pod.active()).or_default() += 1);
            counts
        };
        // Only weights and counts change, and only of versions that are stable, so that no pod moves for a step.
        let status = self.world.status().clone();
        if status.all_versions().iter().any(|version| version.target_revision != version.stable_revision) {
            return;
        }
        let before = spread(&self.world);
        for version in &mut self.world.set.spec.versions {
            version.weight = version.weight.map(|_| self.rng.i32(0..=50));
            version.replicas = version.replicas.map(|_| self.rng.i32(0..4));
        }
        self.world.edit(json!({}));
        self.world.moves = 0;
        let owners = self.owners;
        self.finish(true);
        let after = spread(&self.world);
        let fewest: usize = before.iter().map(|(it, pods)| pods.saturating_sub(*after.get(it).unwrap_or(&0))).sum();
        // A new replica cannot know where the last one put a replacement that no status counts yet.
        let unknown = if self.world.set.spec.load.strategy == Strategy::RecreatePod { self.owners - owners } else { 0 };
        assert!((fewest..=fewest + unknown).contains(&self.world.moves), "fewest: {before:?} became {after:?}");
    }

    /// Time passes until the set is rolled out, and then its shares must be exact.
    fn finish(&mut self, new_owners: bool) {
        for _ in 0..200 {
            self.promote();
            self.retry_beside_twin();
            if new_owners {
                self.go_on();
            } else {
                self.advance(5000);
            }
            if self.world.reason() == "RolledOut" {
                return check_shares(&self.world);
            }
        }
        panic!("end: it never finishes: {}", self.world.message());
    }
}
