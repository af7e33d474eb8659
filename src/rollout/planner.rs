//! One plan, from start to finish.

use std::collections::BTreeMap;

use super::census::Census;
use super::clock::Clock;
use super::health::Health;
use super::ledger::{Ledger, MAIN};
use super::model::{Input, Plan};
use super::pins::Pins;
use super::scene::Scene;
use super::seating::Seating;
use super::{arrivals, conditions, moves, refusals, requests, trial};

/// Each pass sees the assignments of those before it, so the status describes the pods as the plan leaves them, and
/// planning again changes nothing. Two or three passes get there.
const MAX_PASSES: usize = 8;

pub fn plan(input: &Input) -> Plan {
    let spec = &input.set.spec;
    let mut status = input.set.status.clone().unwrap_or_default();
    let mut ledger = Ledger::open(input.set, &status, input.now);
    ledger.follow(spec, input.sources);
    requests::handle(input, &mut ledger, &mut status);
    status.refused = refusals::commits(input, &status);
    let pins = Pins::resolve(input, &status);
    status.pins = pins.listed();
    status.observed_generation = input.set.metadata.generation.unwrap_or(1);

    let mut assignments = BTreeMap::new();
    let mut passes = 0;
    loop {
        passes += 1;
        let clock = Clock::new(input.now);
        let health = Health { spec, clock: &clock };
        let seating = Seating::new(input, &ledger, &assignments);
        let lacked_stable = ledger.baseline(MAIN).is_none();
        let judged = trial::judge(input, &mut ledger, &seating, health);
        let censuses = (0..ledger.tracks.len()).map(|index| Census::take(index, &ledger, &seating, health)).collect();
        let scene = Scene { input, ledger: &ledger, pins: &pins, seating: &seating, health, censuses };
        let moves = moves::choose(&scene);
        if (judged || !moves.assignments.is_empty()) && passes < MAX_PASSES {
            assignments.extend(moves.assignments);
            // What an earlier pass gave may have been rejected since.
            assignments.retain(|_, assignment| !judged || !ledger.is_rejected(&assignment.revision));
            // Or a new pod was given a target past its step, for want of the stable revision that there now is.
            if lacked_stable && ledger.baseline(MAIN).is_some() {
                assignments.retain(|_, assignment| !assignment.first);
            }
            continue;
        }
        ledger.close(&mut status);
        scene.count_into(&mut status);
        arrivals::note(&scene, &mut status);
        status.refused_pods = refusals::pods(&status, &clock);
        let changes = conditions::update(&scene, &moves, &mut status);
        return Plan {
            status,
            assignments,
            waiting: moves.waiting,
            replacements: moves.replacements,
            notices: ledger.notices.into_iter().chain(changes).collect(),
            look_again: clock.look_again(),
        };
    }
}
