//! A check's limits: whether they make sense, and which of them a value is beyond.

use super::IN_A_ROW;
use super::promql::{compares_pods, query_flaw};
use super::series::SeriesSelector;
use crate::api::{Check, Limit, Unit};

/// Sums of decimals are not exact, and a value that is at its limit is within it.
const ROUNDING: f64 = 1e-9;

#[derive(Clone, Copy)]
pub enum Bound {
    Max(f64),
    Min(f64),
    MaxIncrease(f64),
}

pub fn bounds(check: &Check) -> impl Iterator<Item = Bound> {
    let value = |limit: &Option<Limit>| limit.as_ref()?.value();
    let increase = value(&check.max_increase).map(Bound::MaxIncrease);
    [value(&check.max).map(Bound::Max), value(&check.min).map(Bound::Min), increase].into_iter().flatten()
}

impl Bound {
    /// `None` if that takes a baseline, and there is none.
    pub fn is_exceeded(self, value: f64, baseline: Option<f64>) -> Option<bool> {
        let is_over = |one: f64, other: f64| one - other > ROUNDING * one.abs().min(other.abs());
        match self {
            Self::Max(max) => Some(is_over(value, max)),
            Self::Min(min) => Some(is_over(min, value)),
            Self::MaxIncrease(increase) => Some(is_over(value, baseline? + increase)),
        }
    }

    /// Such as `above the limit of 5%`.
    pub fn breach(self, unit: Unit) -> String {
        match self {
            Self::Max(max) => format!("above the limit of {}", unit.show(max)),
            Self::Min(min) => format!("below the limit of {}", unit.show(min)),
            Self::MaxIncrease(increase) => format!("more than {} above the baseline", unit.show(increase)),
        }
    }
}

pub fn unit(check: &Check) -> Unit {
    match &check.scrape {
        Some(scrape) if scrape.out_of.is_none() => Unit::PerSecond,
        None if check.http.is_none() && !check.limits().any(|(_, limit)| limit.is_percentage()) => Unit::Number,
        _ => Unit::Percent,
    }
}

/// Such as `max 5%, maxIncrease 1%`.
pub fn describe_limits(check: &Check) -> String {
    match check.http {
        Some(_) => format!("{IN_A_ROW} failures in a row"),
        None => check.limits().map(|(name, limit)| format!("{name} {limit}")).collect::<Vec<_>>().join(", "),
    }
}

/// What is wrong with a check that the API server cannot tell, and its cure.
pub fn flaw(check: &Check) -> Option<String> {
    let selectors = check.scrape.iter().flat_map(|it| [("count", Some(&it.count)), ("outOf", it.out_of.as_ref())]);
    let mut selectors = selectors.filter_map(|(field, text)| Some((field, SeriesSelector::parse(text?).err()?)));
    if let Some((field, error)) = selectors.next() {
        return Some(format!(r#"{field} is no series selector like requests_total{{code=~"5.."}}: {error}"#));
    }
    if let Some(flaw) = check.limits().find_map(|(field, limit)| limit_flaw(check, field, limit)) {
        return Some(flaw);
    }
    let (min, max) = (check.min.as_ref().and_then(Limit::value), check.max.as_ref().and_then(Limit::value));
    if min.zip(max).is_some_and(|(min, max)| min > max) {
        return Some("min is above max, so no value could pass".into());
    }
    let prometheus = check.prometheus.as_ref()?;
    if let Some(flaw) = query_flaw(&prometheus.query) {
        return Some(flaw.into());
    }
    let is_blind = check.max_increase.is_some() && !compares_pods(&prometheus.query);
    is_blind.then(|| r#"maxIncrease compares two groups of pods, so the query needs pod=~"$pods""#.into())
}

fn limit_flaw(check: &Check, field: &str, limit: &Limit) -> Option<String> {
    let cure = match (limit.value(), &check.scrape) {
        (None, _) => r#"is no number; write it like 5% or "0.3""#,
        (Some(value), _) if value < 0.0 && field == "maxIncrease" => "is negative; write 0 or more",
        (Some(_), None) => return None,
        (Some(value), Some(_)) if value < 0.0 => "is negative, and counters only grow",
        (Some(_), Some(scrape)) if scrape.out_of.is_none() && limit.is_percentage() => {
            "is a percentage; give outOf, or a number per second"
        }
        (Some(value), Some(scrape)) if scrape.out_of.is_some() && (value > 1.0 || (value == 1.0 && field != "min")) => {
            "is no share of outOf that could be crossed; write a percentage like 5%"
        }
        _ => return None,
    };
    Some(format!("{field} {limit} {cure}"))
}
