//! What a set's status says of each check.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RevisionName;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckStatus {
    /// The check's name in the spec.
    pub name: String,
    /// The version; absent for the main one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The revision that it judges.
    pub revision: RevisionName,
    /// Passed, Failed, Pending for want of data, or Error.
    pub verdict: Verdict,
    /// Why it has not passed, or which pods give no data.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// What the pods on the revision show. A share is from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// How many events, calls or seconds that is out of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub events: Option<f64>,
    /// What the pods on the stable revision show, or last showed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<f64>,
    /// How many that is out of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline_events: Option<f64>,
    /// That stable revision.
    pub baseline_revision: RevisionName,
    /// The check's limits, in words.
    pub limit: String,
    /// How the figures are shown: Percent, PerSecond or Number.
    pub unit: Unit,
    /// A fingerprint of what the check measures. Figures are compared only while it stays the same.
    pub source: String,
    /// When the attempt at the revision began.
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    /// Since when it has had no verdict; absent while it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub undecided_since: Option<Timestamp>,
    /// When this was written. Figures that change no verdict wait 10 s, and in a long trial up to 5 minutes.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The figures over the trial, oldest first; at most 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub points: Vec<Point>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    /// When it was written.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The check's value then.
    pub value: f64,
    /// Its baseline then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Passed,
    Failed,
    Pending,
    Error,
}

impl Verdict {
    pub fn is_undecided(self) -> bool {
        matches!(self, Self::Pending | Self::Error)
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, out)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Unit {
    Percent,
    PerSecond,
    Number,
}

impl Unit {
    /// Such as `2.04%`, `1.5/s` or `0.3`.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Percent => format!("{}%", significant(value * 100.0, 4)),
            Self::PerSecond => format!("{}/s", significant(value, 4)),
            Self::Number => significant(value, 4).to_string(),
        }
    }
}

/// `value` to so many digits. With few, it is read back from JSON exactly as it was written.
pub fn significant(value: f64, digits: i32) -> f64 {
    const TINY: f64 = 1e-12;
    const HUGE: f64 = 1e15;
    if value.abs() < TINY {
        return 0.0;
    }
    let value = value.clamp(-HUGE, HUGE);
    let places = digits - 1 - value.abs().log10().floor() as i32;
    // Only whole powers of ten are exact.
    let power = 10_f64.powi(places.abs());
    if places > 0 { (value * power).round() / power } else { (value / power).round() * power }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_survive_json() {
        assert_eq!(Unit::Percent.show(0.3), "30%");
        assert_eq!(Unit::Percent.show(1.0 / 49.0), "2.041%");
        assert_eq!(Unit::PerSecond.show(1234.56), "1235/s");
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let value = significant(rng.f64() * 10_f64.powi(rng.i32(-30..30)), 6);
            assert_eq!(serde_json::from_str::<f64>(&serde_json::to_string(&value).unwrap()).unwrap(), value);
        }
    }
}
