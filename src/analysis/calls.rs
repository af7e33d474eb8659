//! The verdict of an `http` check.

use super::IN_A_ROW;
use super::judgement::{Figure, Judgement, Measured, Sample, show, total};
use crate::api::{Unit, Verdict};
use crate::protocol::Reading;

/// What one pod's calls say of the revision.
#[derive(PartialEq)]
enum Finding {
    Passes,
    Open,
    Fails(String),
    /// Its calls fail or cannot be judged, and the revision cannot be blamed.
    Excused(String),
}

fn has_run(reading: &Reading) -> bool {
    usize::try_from(reading.in_a_row).is_ok_and(|calls| calls >= IN_A_ROW)
}

pub fn judge_calls(sample: &Sample) -> Judgement {
    let baseline = Figure::of(total(sample.on_stable)).or(sample.remembered);
    let stable = || sample.on_stable.iter().filter_map(|it| it.reading);
    // They count until they have passed again, so that the pod that is the last to see an outage end is not blamed.
    let is_failing = |it: &Reading| it.counts.count > 0.0 && (it.failure.is_some() || !has_run(it));
    let stable_fails = stable().next().is_some() && stable().all(is_failing);
    let stable_passed = baseline.is_some_and(|baseline| baseline.value == 0.0)
        || stable().any(|it| it.failure.is_none() && has_run(it));
    let finding = |it: &Measured| finding(it, stable_fails, stable_passed);

    let (mut failed, mut excused) = (Vec::new(), Vec::new());
    for pod in sample.on_target {
        match finding(pod) {
            Finding::Fails(cause) => failed.push(cause),
            Finding::Excused(cause) => excused.push(cause),
            Finding::Passes | Finding::Open => {}
        }
    }
    let count = |wanted: Finding| sample.awaited().filter(|it| finding(it) == wanted).count();
    let unwell = failed.len() + excused.len();
    let is_failing_now = |it: &&Measured| it.reading.is_some_and(|reading| reading.failure.is_some());
    let (verdict, message) = match (failed.first(), excused.first()) {
        (Some(cause), _) if failed.len() >= sample.threshold => {
            let shown = show(baseline, Unit::Percent);
            (Verdict::Failed, format!("{cause}; the baseline of failed calls is {shown}"))
        }
        (_, Some(cause)) if unwell >= sample.threshold => (Verdict::Error, cause.clone()),
        _ if count(Finding::Passes) > 0
            && sample.on_target.iter().filter(is_failing_now).count() < sample.threshold =>
        {
            (Verdict::Passed, String::new())
        }
        _ => (Verdict::Pending, format!("it waits for {IN_A_ROW} calls in a row to end alike")),
    };
    Judgement { verdict, message, value: Figure::of(total(sample.on_target)), baseline }
}

fn finding(measured: &Measured, stable_fails: bool, stable_passed: bool) -> Finding {
    if let Some(error) = measured.error() {
        return Finding::Excused(error);
    }
    let Some(reading) = measured.reading.filter(|reading| has_run(reading)) else { return Finding::Open };
    let Some(failure) = &reading.failure else { return Finding::Passes };
    let cause = format!("on pod {}, {IN_A_ROW} calls in a row failed: {failure}", measured.pod);
    match reading.before {
        Some(before) if before.count > 0.0 => Finding::Excused(format!("{cause}; it failed before the swap too")),
        _ if stable_fails => Finding::Excused(format!("{cause}; it fails on the stable revision too")),
        None if !stable_passed => Finding::Excused(format!("{cause}; it is not known to pass on the stable revision")),
        _ => Finding::Fails(cause),
    }
}
