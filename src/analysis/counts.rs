//! The verdict of a `scrape` check.

use super::evidence::Scale;
use super::judgement::{Figure, Judgement, Sample, show, total};
use super::limits::{Bound, bounds, unit};
use crate::api::{Check, Unit, Verdict};
use crate::protocol::Counts;

/// A baseline with fewer events gives way to an older, larger one that it does not contradict.
const GOOD_BASELINE: f64 = 1000.0;

pub fn judge_counts(check: &Check, sample: &Sample) -> Judgement {
    let judge = Judge::new(check, sample);
    let all = total(sample.on_target);
    // The pods of earlier steps must not hide what the latest ones do.
    let recent = total(sample.on_target.iter().filter(|it| it.is_recent));
    let failure = judge.failure(all).or_else(|| if recent == all { None } else { judge.failure(recent) });
    failure.unwrap_or_else(|| {
        let (verdict, message) = match sample.error() {
            Some(error) => (Verdict::Error, error),
            None => match judge.doubt(total(sample.awaited().filter(|it| it.error().is_none()))).or(judge.doubt(all)) {
                Some(doubt) => (Verdict::Pending, doubt),
                None if sample.on_target.iter().filter_map(|it| it.reading).all(|it| it.is_unmatched) => (
                    Verdict::Passed,
                    "count matches no series yet, and is read as 0; are its label values right?".into(),
                ),
                None => (Verdict::Passed, String::new()),
            },
        };
        Judgement { verdict, message, value: Figure::of(all), baseline: judge.kept }
    })
}

struct Judge<'a> {
    check: &'a Check,
    unit: Unit,
    scale: Scale,
    min_events: f64,
    /// What `maxIncrease` is measured from.
    baseline: Counts,
    /// The best baseline to remember.
    kept: Option<Figure>,
}

impl<'a> Judge<'a> {
    fn new(check: &'a Check, sample: &Sample) -> Self {
        let min_events = f64::from(check.min_events);
        let live = total(sample.on_stable);
        let before: Counts = sample.on_target.iter().filter_map(|it| it.reading?.before).sum();
        // A pod's counters may hold a revision that was rejected on it, so they come last.
        let has_stable_pods = !sample.on_stable.is_empty();
        let before = Figure::of(before).filter(|_| !has_stable_pods);
        let scale = if unit(check) == Unit::PerSecond { Scale::Rate } else { Scale::Share };
        let figures = [Figure::of(live), sample.remembered, before].into_iter().flatten();
        let kept = figures.reduce(|newer, older| {
            let (counts, value) = (newer.counts(), older.value);
            let agrees = !scale.is_above(counts, value) && !scale.is_below(counts, value);
            if counts.out_of < GOOD_BASELINE.max(min_events) && older.events > newer.events && agrees {
                older
            } else {
                newer
            }
        });
        // Pods that run beside the target's share their outages, which an older figure would blame on the revision.
        let baseline = if has_stable_pods { live } else { kept.map(Figure::counts).unwrap_or_default() };
        Self { check, unit: unit(check), scale, min_events, baseline, kept }
    }

    fn failure(&self, counts: Counts) -> Option<Judgement> {
        let value = Figure::of(counts).filter(|_| counts.out_of >= self.min_events)?;
        let broken = bounds(self.check).find(|bound| match *bound {
            Bound::Max(max) => self.scale.is_above(counts, max),
            Bound::Min(min) => self.scale.is_below(counts, min),
            Bound::MaxIncrease(increase) => self.scale.has_risen(counts, self.baseline, increase),
        })?;
        let baseline = Figure::of(self.baseline).or(self.kept);
        let message = format!(
            "it is {} over {:.0} {}, {}; the baseline is {}",
            self.unit.show(value.value),
            counts.out_of,
            self.events(),
            broken.breach(self.unit),
            show(baseline, self.unit),
        );
        Some(Judgement { verdict: Verdict::Failed, message, value: Some(value), baseline })
    }

    /// Why these counts do not pass yet.
    fn doubt(&self, counts: Counts) -> Option<String> {
        let Self { min_events, unit, .. } = *self;
        let Some(value) = counts.ratio().filter(|_| counts.out_of >= min_events) else {
            return Some(format!(
                "fewer than {min_events} {} (minEvents) have been counted on the revision",
                self.events()
            ));
        };
        let baseline = self.baseline.ratio().filter(|_| self.baseline.out_of >= min_events);
        bounds(self.check).find_map(|bound| match bound.is_exceeded(value, baseline) {
            Some(true) => Some(format!("it is {}, but that may still be chance", bound.breach(unit))),
            Some(false) => None,
            // No baseline can be lower than 0.
            None if bound.is_exceeded(value, Some(0.0)) == Some(false) => None,
            None => Some(format!("fewer than {min_events} {} are known of the stable revision", self.events())),
        })
    }

    fn events(&self) -> &'static str {
        if self.unit == Unit::PerSecond { "seconds" } else { "events" }
    }
}
