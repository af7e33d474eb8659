//! What the page shows of a check.

use serde::Serialize;

use crate::api::{CheckStatus, ConfigMapSet, ConfigMapSetStatus, Limit};

#[derive(Serialize)]
pub struct CheckRow {
    #[serde(flatten)]
    status: CheckStatus,
    /// Where the plot draws its limits.
    limits: Vec<f64>,
    shown: Shown,
}

/// Figures in their unit.
#[derive(Serialize)]
struct Shown {
    value: String,
    baseline: String,
    /// The ends of the plot's scale.
    low: Tick,
    high: Tick,
}

#[derive(Serialize)]
struct Tick {
    value: f64,
    text: String,
}

pub fn rows(set: &ConfigMapSet, status: &ConfigMapSetStatus) -> Vec<CheckRow> {
    status.current_checks().map(|check| row(set, check)).collect()
}

fn row(set: &ConfigMapSet, status: &CheckStatus) -> CheckRow {
    let value = |limit: &Option<Limit>| limit.as_ref()?.value();
    let checks = set.spec.rollout.analysis.iter().filter(|check| check.name == status.name);
    let increased = |limit: &Option<Limit>| Some(status.baseline? + value(limit)?);
    let limits: Vec<_> =
        checks.flat_map(|it| [value(&it.max), value(&it.min), increased(&it.max_increase)]).flatten().collect();
    let plotted = status.points.iter().flat_map(|point| [Some(point.value), point.baseline]).flatten();
    let tick = |pick: fn(f64, f64) -> f64| {
        let value = plotted.clone().chain(limits.iter().copied()).fold(0.0, pick);
        Tick { value, text: status.unit.show(value) }
    };
    let show = |value: Option<f64>| value.map_or_else(|| "no data".into(), |value| status.unit.show(value));
    let shown =
        Shown { value: show(status.value), baseline: show(status.baseline), low: tick(f64::min), high: tick(f64::max) };
    CheckRow { status: status.clone(), limits, shown }
}
