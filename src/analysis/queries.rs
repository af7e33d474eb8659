//! The verdict of a `prometheus` check. A query gives no counts to weigh, so a verdict takes several answers alike.

use super::IN_A_ROW;
use super::judgement::{Figure, Judgement, show};
use super::limits::{Bound, bounds, unit};
use crate::api::{Check, Verdict};

/// What one round of queries gave: a number, or none, or why Prometheus did not say.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub value: Result<Option<f64>, String>,
    /// The same for the pods on the stable revision; absent if they were not asked about.
    pub baseline: Option<Result<Option<f64>, String>>,
}

enum Round {
    Within,
    Beyond(Bound),
    Undecided(Verdict, String),
}

/// `answers` are the latest, oldest first.
pub fn judge_answers(check: &Check, answers: &[Answer], remembered: Option<Figure>) -> Judgement {
    let latest = &answers[answers.len().saturating_sub(IN_A_ROW)..];
    let rounds: Vec<_> = latest.iter().map(|answer| round(check, answer, remembered)).collect();
    let number = |result: Option<&Result<Option<f64>, String>>| Some(Figure::number((*result?.as_ref().ok()?)?));
    let value = number(latest.last().map(|answer| &answer.value));
    let baseline = number(latest.last().and_then(|answer| answer.baseline.as_ref())).or(remembered);
    let all = |is_alike: fn(&Round) -> bool| rounds.len() == IN_A_ROW && rounds.iter().all(is_alike);
    let (verdict, message) = match rounds.last() {
        Some(Round::Undecided(verdict, message)) => (*verdict, message.clone()),
        Some(Round::Beyond(bound)) if all(|round| matches!(round, Round::Beyond(_))) => {
            let unit = unit(check);
            let (value, breach, baseline) = (show(value, unit), bound.breach(unit), show(baseline, unit));
            (Verdict::Failed, format!("it is {value}, {breach} {IN_A_ROW} times in a row; the baseline is {baseline}"))
        }
        _ if all(|round| matches!(round, Round::Within)) => (Verdict::Passed, String::new()),
        _ => (Verdict::Pending, format!("it waits for {IN_A_ROW} results in a row on one side of the limit")),
    };
    Judgement { verdict, message, value, baseline }
}

fn round(check: &Check, answer: &Answer, remembered: Option<Figure>) -> Round {
    let value = match &answer.value {
        Ok(Some(value)) => *value,
        Ok(None) => {
            let message = "the query gives no number; its series may match nothing, or need more time or traffic";
            return Round::Undecided(Verdict::Pending, message.into());
        }
        Err(error) => return Round::Undecided(Verdict::Error, error.clone()),
    };
    let baseline = answer.baseline.clone().unwrap_or(Ok(None)).map(|it| it.or(remembered.map(|figure| figure.value)));
    let exceeded = |bound: &Bound| bound.is_exceeded(value, baseline.clone().ok().flatten());
    match (bounds(check).find(|bound| exceeded(bound) == Some(true)), &baseline) {
        (Some(bound), _) => Round::Beyond(bound),
        _ if bounds(check).all(|bound| exceeded(&bound).is_some()) => Round::Within,
        (None, Err(error)) => Round::Undecided(Verdict::Error, format!("for the stable revision, {error}")),
        (None, Ok(_)) => Round::Undecided(Verdict::Pending, "the query gives no number for the stable revision".into()),
    }
}
