//! What the judge is given, and what it answers.

use crate::api::{Unit, Verdict, significant};
use crate::protocol::{Counts, Reading};

const DIGITS: i32 = 6;

/// One pod that is asked to measure.
#[derive(Clone, Copy)]
pub struct Measured<'a> {
    pub pod: &'a str,
    /// Absent until its first probe.
    pub reading: Option<&'a Reading>,
    /// It was given the revision in the present step or stage.
    pub is_recent: bool,
}

/// What reloaders have measured for one check.
pub struct Sample<'a> {
    pub on_target: &'a [Measured<'a>],
    pub on_stable: &'a [Measured<'a>],
    /// What pods on the stable revision last showed.
    pub remembered: Option<Figure>,
    /// How many pods on the target make a failure, or an error, the revision's.
    pub threshold: usize,
    /// A step needs a verdict on its own pods. The end of a trial needs one on all together.
    pub is_at_step: bool,
}

impl<'a> Sample<'a> {
    /// The first pod's error, if enough pods have one.
    pub(super) fn error(&self) -> Option<String> {
        let errors: Vec<_> = self.on_target.iter().filter_map(Measured::error).collect();
        errors.first().filter(|_| errors.len() >= self.threshold).cloned()
    }

    /// The pods whose data must be there for the check to pass.
    pub(super) fn awaited(&self) -> impl Iterator<Item = &Measured<'a>> + Clone {
        let only_recent = self.is_at_step && self.on_target.iter().any(|it| it.is_recent);
        self.on_target.iter().filter(move |it| it.is_recent || !only_recent)
    }
}

impl Measured<'_> {
    pub(super) fn error(&self) -> Option<String> {
        Some(format!("pod {}: {}", self.pod, self.reading?.error.as_ref()?))
    }
}

pub(super) fn total<'a>(pods: impl IntoIterator<Item = &'a Measured<'a>>) -> Counts {
    pods.into_iter().filter_map(|it| Some(it.reading?.counts)).sum()
}

/// A value as the status keeps it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    /// Absent for a query's.
    pub events: Option<f64>,
}

impl Figure {
    pub(super) fn of(counts: Counts) -> Option<Self> {
        Some(Self { events: Some(significant(counts.out_of, DIGITS)), ..Self::number(counts.ratio()?) })
    }

    pub(super) fn number(value: f64) -> Self {
        Self { value: significant(value, DIGITS), events: None }
    }

    pub(super) fn counts(self) -> Counts {
        let out_of = self.events.unwrap_or_default();
        Counts { count: self.value * out_of, out_of }
    }
}

/// For a message.
pub(super) fn show(figure: Option<Figure>, unit: Unit) -> String {
    figure.map_or_else(|| "not known".into(), |figure| unit.show(figure.value))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    pub verdict: Verdict,
    /// Only a failure's has figures, since the status is written whenever this changes.
    pub message: String,
    pub value: Option<Figure>,
    pub baseline: Option<Figure>,
}

impl Judgement {
    /// With no data of its own.
    pub fn undecided(verdict: Verdict, message: String, baseline: Option<Figure>) -> Self {
        Self { verdict, message, value: None, baseline }
    }
}
