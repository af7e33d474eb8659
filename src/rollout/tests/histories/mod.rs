//! Seeded histories of pushes, reverts, requests, changes of shares, scaling, rolling updates, pods that fail for
//! their own reasons, a second set in the same pods, and new owners. From the seed `GATED` on, they also have zones,
//! selectors, windows, freezes, checks and commits that wait.
//!
//! `CMSET_SEED=7 cargo test histories -- --nocapture` replays one of them aloud.

mod events;
mod recovery;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde_json::json;

use super::pod::content;
use super::world::World;
use crate::rollout::{Input, Plan, plan};

pub const HISTORIES: u64 = 2000;
pub const GATED: u64 = 1_000_000_000;
/// Later seeds that once found a fault.
const KNOWN: [u64; 32] = [
    2141, 3235, 5212, 5883, 6033, 7645, 8280, 9244, 10704, 12546, 14379, 17710, 17722, 21231, 25872, 26127, 26320,
    27046, 27145, 27636, 33331, 45663, 46922, 57658, 60044, 68056, 73318, 78060, 80063, 87116, 93614, 96466,
];
/// The same, counted from `GATED`.
const KNOWN_GATED: [u64; 4] = [1513, 2243, 16454, 18861];
const EVENTS: usize = 16;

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

    /// Up to four seconds pass, and now and then the owner changes.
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
}

/// The message of the first rule that the history breaks.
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
    KNOWN.into_iter().chain(KNOWN_GATED.map(|seed| GATED + seed)).for_each(|seed| History::play(seed, plan, false));
}
