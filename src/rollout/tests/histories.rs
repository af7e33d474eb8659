//! Seeded histories of pushes, reverts, requests, changes of shares, scaling, rolling updates, pods that fail for
//! their own reasons, a second set in the same pods, and new owners. From the seed `GATED` on, they also have zones,
//! selectors, windows, freezes, checks and commits that wait.
//!
//! `CMSET_SEED=7 cargo test histories -- --nocapture` replays one of them aloud.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde_json::{Value, json};

use super::checker::check_shares;
use super::pod::{BUSY, CRASHES, CRASHES_LATE, ERRORS, REFUSED, ZONE, content, revision};
use super::world::World;
use super::{analysis, gates, progress};
use crate::api::{FreezeScope, SourceReason, Step, Strategy};
use crate::rollout::{Input, Plan, plan};

pub const HISTORIES: u64 = 2000;
pub const GATED: u64 = 1_000_000_000;
/// Later seeds that once found a fault.
const KNOWN: [u64; 32] = [
    2141, 3235, 5212, 5883, 6033, 7645, 8280, 9244, 10704, 12546, 14379, 17710, 17722, 21231, 25872, 26127, 26320,
    27046, 27145, 27636, 33331, 45663, 46922, 57658, 60044, 68056, 73318, 78060, 80063, 87116, 93614, 96466,
];
const EVENTS: usize = 16;
/// Two for each of four targets: those of three versions, and the second set's.
const MOST_RETRIES: usize = 8;

struct History {
    world: World,
    rng: Rng,
    aloud: bool,
    owners: usize,
    retries: usize,
}

impl History {
    fn play(seed: u64, planner: fn(&Input) -> Plan, aloud: bool) {
        let mut rng = Rng::with_seed(seed);
        let strategy = rng.choice(["None", "HTTP", "RestartAppContainers", "RestartAppContainers", "RecreatePod"]);
        let steps = [
            json!([]),
            json!([{"pods": 1, "pause": "4s"}]),
            json!([{"pods": 1, "manual": true}]),
            json!([{"pods": "20%"}, {"pods": "50%", "manual": true}]),
        ];
        let rollout = json!({
            "steps": rng.choice(steps),
            "maxUnavailable": rng.choice([json!(1), json!(2), json!("25%"), json!("50%"), json!("100%")]),
            "failureThreshold": rng.choice([json!("10%"), json!("10%"), json!("50%"), json!(2)]),
            "minReady": rng.choice(["0s", "0s", "3s"]),
            "trialPeriod": "4s",
            "progressDeadline": "20s",
            "autoRollback": rng.u8(..5) > 0,
        });
        let mut world = World::new(json!({"load": {"strategy": strategy}, "rollout": rollout}));
        (world.planner, world.aloud) = (planner, aloud);
        let mut history = Self { world, rng, aloud, owners: 1, retries: 0 };
        if aloud {
            println!("{strategy:?} {rollout}");
        }
        history.begin();
        if seed >= GATED {
            history.add_gates();
        }
        for _ in 0..EVENTS {
            match seed >= GATED && history.rng.u8(..3) == 0 {
                true => history.happen_at_gates(),
                false => history.happen(),
            }
            history.go_on();
        }
        history.linger();
        history.calm();
        history.heal();
        history.keep_pushing();
        history.reshare();
        history.crash_late();
        history.fix_one_of_two();
    }

    fn begin(&mut self) {
        if self.rng.bool() {
            self.change_shares();
        }
        if self.rng.u8(..5) == 0 {
            self.world.add_twin();
        }
        self.world.push(1);
        ["a", "b"].into_iter().zip(101..).for_each(|(name, content)| self.world.push_to(name, content));
        self.world.scale(self.rng.usize(1..=9));
        for _ in 0..self.rng.choice([0, 4, 4, 4]).unwrap() {
            self.advance(5000);
        }
    }

    fn add_gates(&mut self) {
        let Self { world, rng, .. } = self;
        let selector = json!({"matchLabels": {"tier": "a"}});
        let steps = [
            json!(world.set.spec.rollout.steps),
            json!([{"by": ZONE, "pause": "2s"}]),
            json!([{"pods": 1, "pause": "2s"}, {"by": ZONE, "manual": true}]),
            json!([{"pods": 1, "selector": selector, "pause": "2s"}, {"by": ZONE, "pause": "2s"}]),
            json!([{"selector": selector}, {"pods": "50%", "pause": "2s"}]),
        ];
        let windows = gates::WINDOWS.map(|[from, to]| json!({"from": from, "to": to, "timeZone": gates::TIME_ZONE}));
        let rollout = json!({
            "steps": rng.choice(steps),
            "newCommits": rng.choice(["Overtake", "Wait"]),
            "windows": (rng.u8(..3) == 0).then_some(windows),
            "analysis": rng.choice([None, Some("max"), Some("maxIncrease")]).unwrap().map(|it| [analysis::errors(it)]),
        });
        if self.aloud {
            println!("{rollout}");
        }
        world.edit(json!({"rollout": rollout}));
        for pod in &mut world.pods {
            rng.choice([None, Some("a"), Some("b"), Some("c")]).unwrap().into_iter().for_each(|zone| pod.move_to(zone));
            pod.label("tier", rng.choice(["a", "c"]).unwrap());
        }
    }

    fn happen_at_gates(&mut self) {
        let Self { world, rng, .. } = self;
        let (event, zone, pod) =
            (rng.u8(..12), rng.choice(["a", "b", "c"]).unwrap(), rng.usize(..world.pods.len().max(1)));
        if self.aloud {
            println!("event {event} at the gates, with zone {zone} and pod {pod}");
        }
        match (event, world.pods.get_mut(pod)) {
            (0, _) => world.freeze(FreezeScope::Set, rng.bool().then(|| rng.i64(1..20))),
            (1, _) => world.freeze(FreezeScope::Namespace, rng.bool().then(|| rng.i64(1..20))),
            (2, _) => world.thaw(),
            (3, _) => world.add_pod().move_to(zone),
            (4, Some(pod)) => pod.label(ZONE, zone),
            (5, Some(pod)) => pod.can_probe = false,
            (6, Some(pod)) => pod.requests = 0,
            (7..=8, _) => world.push(ERRORS),
            (9, _) => world.push(rng.u32(2..7)),
            _ => (0..6).for_each(|_| self.go_on()),
        }
    }

    fn advance(&mut self, millis: i64) {
        self.world.pass(millis);
        self.world.reconcile();
        if self.aloud {
            let pods: Vec<_> = self.world.pods.iter().map(ToString::to_string).collect();
            let versions = self.world.status().all_versions().into_iter();
            let aims = versions.map(|it| {
                (it.name, it.target_revision.as_ref().map(content), it.stable_revision.as_ref().map(content))
            });
            println!(
                "{} {} {:?}\n    {}",
                self.world.now,
                pods.join(" "),
                aims.collect::<Vec<_>>(),
                self.world.message()
            );
            self.world.twin.iter().for_each(|twin| println!("    flags {:?} {}", twin.spread(), twin.message()));
        }
    }

    fn go_on(&mut self) {
        let millis = self.rng.i64(1..4000);
        if self.rng.u8(..8) > 0 {
            return self.advance(millis);
        }
        // The owner dies, perhaps between its status and its assignments, and its successor hears pods one by one.
        self.world.pass(millis);
        if self.rng.bool() {
            self.world.set.status = Some(self.world.plan_at(self.world.now).status);
        }
        self.world.change_owner();
        self.owners += 1;
        let (now, strategy) = (self.world.now, self.world.set.spec.load.strategy);
        self.world.pods.iter_mut().filter(|_| self.rng.bool()).for_each(|pod| pod.live(now, strategy));
        let sources = std::mem::take(&mut self.world.sources);
        if self.aloud {
            println!("new owner");
        }
        self.world.reconcile();
        self.world.sources = sources;
    }

    fn change_shares(&mut self) {
        let mut versions = Vec::new();
        for name in ["a", "b"] {
            let (field, value): (_, Value) = match self.rng.u8(..7) {
                0..=2 => ("weight", self.rng.choice([0, 1, 10, 25, 33, 50]).into()),
                3 => ("replicas", self.rng.u8(..4).into()),
                4 => ("selector", json!({"matchLabels": {"tier": name}})),
                _ => continue,
            };
            versions.push(json!({"name": name, "ref": {"branch": name}, field: value}));
        }
        if self.aloud {
            println!("{}", json!(versions));
        }
        self.world.edit(json!({"versions": versions}));
    }

    fn happen(&mut self) {
        let Self { world, rng, .. } = self;
        // So few contents make many pushes a revert, and give two versions the same target now and then.
        let content = rng.choice([1, 1, 2, 2, 3, 101, CRASHES, CRASHES + 1, REFUSED, BUSY]).unwrap();
        let target = rng.choice(world.status().all_versions()).and_then(|version| version.target_revision);
        let pod = rng.usize(..world.pods.len().max(1));
        let event = rng.u8(..41);
        let now = world.now;
        if self.aloud {
            println!("event {event}, with content {content}, target {target:?} and pod {pod}");
        }
        match (event, world.pods.get_mut(pod)) {
            (0..=3, _) => world.push(content),
            (4..=5, _) => world.push_to(rng.choice(["a", "b"]).unwrap(), content),
            (6, _) => world.sources.main = Some(Err(SourceReason::FetchFailed.because("git is down"))),
            (7..=8, _) => self.change_shares(),
            (9..=10, _) => world.scale(rng.usize(..=11)),
            (11..=12, _) => world.request(json!({"action": "promote", "revision": target, "full": event == 12})),
            (13, _) => world.request(json!({"action": rng.choice(["retry", "rollback"]), "revision": target})),
            (14, _) => world.edit(json!({"rollout": {"paused": !world.set.spec.rollout.paused}})),
            (15, _) => {
                let candidate = world.commit(2);
                world.sources.pins.insert("c000002".into(), Ok(candidate));
                world.add_pod().seen.pin = Some("c000002".into());
            }
            (16, _) => world.add_pod().seen.of_job = true,
            (17, Some(pod)) => pod.label("tier", rng.choice(["a", "b"]).unwrap()),
            (18..=19, Some(pod)) => pod.cut_off = !pod.cut_off,
            (20, Some(pod)) => pod.sick = !pod.sick,
            (21, Some(pod)) => pod.seen.node_lost = true,
            (22, Some(pod)) => pod.seen.terminating = true,
            (23, _) => world.add_pod().held_up = true,
            (24, Some(pod)) => (pod.held_up, pod.image_is_missing) = (false, false),
            (25, Some(pod)) => pod.completed = pod.seen.ready_since.is_some() || pod.completed,
            (26, Some(pod)) => pod.crash(now),
            (27, _) => world.pods.iter_mut().for_each(|pod| pod.refusals = rng.u8(..3)),
            // A rolling update to an image that does not exist.
            (28, _) => {
                world.scale(world.pods.len().saturating_sub(1));
                (0..2).for_each(|_| world.add_pod().image_is_missing = true);
            }
            (29, _) => self.update_pods(),
            (30..=31, _) => self.burst(),
            (32..=34, _) => {
                let own = (event > 32).then_some(content);
                let Some(twin) = &mut world.twin else { return };
                twin.push(rng.choice([1, 2, 3, 4, CRASHES]).unwrap());
                own.into_iter().for_each(|content| world.push(content));
            }
            (35, _) if world.sources.main.as_ref().is_some_and(Result::is_ok) => world.make_again(),
            (36, _) => world.request(json!({"action": "rollback"})),
            (37, _) => (0..4).for_each(|_| self.go_on()),
            (38, Some(pod)) => (pod.seen.terminating, pod.seen.deleted_at) = (true, Some(now)),
            _ => {}
        }
    }

    /// A rolling update, one pod at a time.
    fn update_pods(&mut self) {
        for _ in 0..self.world.pods.len().min(4) {
            self.world.add_pod();
            self.go_on();
            self.world.pods.remove(0);
        }
    }

    /// Commits in quick succession, while the workload scales up.
    fn burst(&mut self) {
        for _ in 0..3 {
            if self.rng.bool() && self.world.pods.len() < 12 {
                self.world.add_pod();
            }
            self.world.push(self.rng.u32(2..7));
            self.go_on();
        }
    }

    /// Apps take their loads again, while some pods stay broken. None of those may hold up going back.
    fn linger(&mut self) {
        self.world.pods.iter_mut().for_each(|pod| pod.refusals = 0);
        self.until(|world| progress::has_gone_back(world).and(progress::collects(world)));
    }

    /// Once faults stop, and with no new commit, every pod reaches what it should have.
    fn calm(&mut self) {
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
    fn keep_pushing(&mut self) {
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
    fn fix_one_of_two(&mut self) {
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
    fn crash_late(&mut self) {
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
    fn heal(&mut self) {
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

    fn reshare(&mut self) {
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

pub fn failure(seed: u64, planner: fn(&Input) -> Plan) -> Option<String> {
    let panic = catch_unwind(AssertUnwindSafe(|| History::play(seed, planner, false))).err()?;
    let text =
        panic.downcast_ref::<String>().cloned().or_else(|| panic.downcast_ref::<&str>().map(ToString::to_string));
    Some(text.unwrap_or_default())
}

#[test]
fn every_rule_holds_through_thousands_of_histories() {
    if let Ok(seed) = std::env::var("CMSET_SEED") {
        return History::play(seed.parse().unwrap(), plan, true);
    }
    let histories = std::env::var("CMSET_HISTORIES").map_or(HISTORIES, |count| count.parse().unwrap());
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let failed: Vec<_> = std::thread::scope(|scope| {
        let share = |first| {
            let failures = (first..histories)
                .step_by(threads)
                .flat_map(|seed| [seed].into_iter().chain((seed < histories / 4).then_some(GATED + seed)))
                .filter_map(|seed| Some(format!("{seed}: {:.80}", failure(seed, plan)?)))
                .inspect(|failure| println!("seed {failure}"));
            scope.spawn(|| failures.take(20).collect::<Vec<_>>())
        };
        let shares: Vec<_> = (0..threads as u64).map(share).collect();
        shares.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "replay each of these with CMSET_SEED: {failed:#?}");
}

#[test]
fn histories_that_once_broke_a_rule_no_longer_do() {
    KNOWN.into_iter().for_each(|seed| History::play(seed, plan, false));
}
