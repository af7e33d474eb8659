//! One plan, from start to finish.

use std::collections::BTreeMap;

use super::clock::Clock;
use super::context::PlanContext;
use super::health::Health;
use super::model::{Input, Plan};
use super::pins::Pins;
use super::placement::Placement;
use super::state::{MAIN, RolloutState};
use super::trial_counts::TrialCounts;
use super::{advance, arrivals, checks, conditions, holds, moves, refusals, requests, targets, trial};

/// Each pass sees the assignments of those before it, so the status describes the pods as the plan leaves them, and
/// planning again changes nothing. Two or three passes get there.
const MAX_PASSES: usize = 8;

pub fn plan(input: &Input) -> Plan {
    let spec = &input.set.spec;
    let mut status = input.set.status.clone().unwrap_or_default();
    let mut state = RolloutState::open(input.set, &status, input.now);
    let calendar = Clock::new(input.now);
    state.flaw = holds::flaw(&spec.rollout);
    state.hold = holds::find(input, state.flaw.is_some(), &mut status, &calendar);
    let mut assignments = BTreeMap::new();
    targets::follow(input, &mut state, &assignments, &calendar);
    requests::handle(input, &mut state, &mut status);
    status.refused = refusals::commits(input, &status);
    let pins = Pins::resolve(input, &status);
    status.pins = pins.listed();
    status.observed_generation = input.set.metadata.generation.unwrap_or(1);

    let mut passes = 0;
    loop {
        passes += 1;
        if state.versions.iter().any(|version| version.progress.next.is_some()) {
            // A request, or the last pass, may have ended the rollout that a commit waited for.
            targets::follow(input, &mut state, &assignments, &calendar);
        }
        let clock = calendar.clone();
        let health = Health { spec, clock: &clock };
        let placement = Placement::new(input, &state, &assignments);
        let lacked_stable = state.baseline(MAIN).is_none();
        let judged = trial::judge(input, &mut state, &placement, health);
        let trial_counts =
            (0..state.versions.len()).map(|index| TrialCounts::take(index, &state, &placement, health)).collect();
        let context = PlanContext { input, state: &state, pins: &pins, placement: &placement, health, trial_counts };
        let moves = moves::choose(&context);
        if (judged || !moves.assignments.is_empty()) && passes < MAX_PASSES {
            assignments.extend(moves.assignments);
            // What an earlier pass gave may have been rejected since.
            assignments.retain(|_, assignment| !judged || !state.is_rejected(&assignment.revision));
            // Or a new pod was given a target past its step, for want of the stable revision that there now is.
            if lacked_stable && state.baseline(MAIN).is_some() {
                assignments.retain(|_, assignment| !assignment.first);
            }
            continue;
        }
        state.close(&mut status);
        context.count_into(&mut status);
        arrivals::note(&context, &mut status);
        status.refused_pods = refusals::pods(&status, &clock);
        let changes = conditions::update(&context, &moves, &mut status);
        let advanced = advance::update(&context, &mut status);
        let (probes, queries) = checks::requests(&spec.rollout, &state, &placement);
        return Plan {
            status,
            assignments,
            waiting: moves.waiting,
            replacements: moves.replacements,
            probes,
            queries,
            notices: state.notices.into_iter().chain(changes).chain(advanced).collect(),
            look_again: clock.look_again(),
        };
    }
}
