//! What each kind of check makes of its data.

use std::time::Duration;

use serde_json::{Value, json};

use super::check;
use crate::analysis::{
    Answer, Figure, Judgement, Measured, Sample, fill_query, flaw, judge_answers, judge_calls, judge_counts,
    read_answer,
};
use crate::api::Verdict::{self, Error, Failed, Passed, Pending};
use crate::protocol::{Counts, Reading};

fn counted(count: u32, out_of: u32) -> Reading {
    Reading { counts: Counts { count: count.into(), out_of: out_of.into() }, ..Reading::default() }
}

/// The last pod on the target is the present step's.
fn with_sample(
    target: &[Reading],
    stable: &[Reading],
    remembered: Option<Figure>,
    judge: impl Fn(&Sample) -> Judgement,
) -> Judgement {
    fn measured(readings: &[Reading]) -> Vec<Measured<'_>> {
        let pod =
            |(at, reading)| Measured { pod: "web-1", reading: Some(reading), is_recent: at + 1 == readings.len() };
        readings.iter().enumerate().map(pod).collect()
    }
    judge(&Sample {
        on_target: &measured(target),
        on_stable: &measured(stable),
        remembered,
        threshold: 1,
        is_at_step: true,
    })
}

fn counts(fields: Value, target: &[Reading], stable: &[Reading]) -> Judgement {
    with_sample(target, stable, None, |sample| judge_counts(&check(fields.clone()), sample))
}

#[test]
fn a_limit_fails_only_beyond_chance_and_nothing_passes_without_events() {
    let per_second = |limit: &str, value: Value| json!({limit: value, "scrape": {"outOf": null}});
    for (fields, (count, out_of), expected) in [
        (json!({"max": "5%"}), (0, 0), Pending),
        (json!({"max": "5%"}), (0, 19), Pending),
        (json!({"max": "5%"}), (19, 19), Pending),
        (json!({"max": "5%"}), (1, 20), Passed),
        (json!({"max": "5%"}), (3, 20), Pending),
        (json!({"max": "5%"}), (8, 20), Failed),
        (json!({"max": "5%", "minEvents": 5}), (5, 5), Failed),
        (json!({"max": "0.05"}), (5_100, 100_000), Pending),
        (json!({"max": "0.05"}), (5_400, 100_000), Failed),
        (json!({"max": 0}), (1, 1000), Failed),
        (json!({"min": "99%"}), (99, 100), Passed),
        (json!({"min": "99%"}), (97, 100), Pending),
        (json!({"min": "99%"}), (90, 100), Failed),
        (json!({"min": "100%"}), (999, 1000), Failed),
        (per_second("max", 2.into()), (45, 20), Pending),
        (per_second("max", 2.into()), (80, 20), Failed),
        (per_second("min", "0.5".into()), (0, 30), Failed),
        (per_second("min", "0.5".into()), (15, 30), Passed),
    ] {
        assert_eq!(
            counts(fields.clone(), &[counted(count, out_of)], &[]).verdict,
            expected,
            "{fields}: {count} of {out_of}"
        );
    }
    let message = counts(json!({"max": "10%"}), &[counted(30, 100)], &[counted(6, 300)]).message;
    assert_eq!(message, "it is 30% over 100 events, above the limit of 10%; the baseline is 2%");
}

#[test]
fn an_increase_is_measured_from_the_pods_beside_it_or_else_from_what_is_remembered() {
    let verdict = |target: Reading, stable: &[Reading], remembered: Option<f64>| {
        let remembered = remembered.map(|value| Figure { value, events: Some(5000.0) });
        with_sample(&[target], stable, remembered, |it| judge_counts(&check(json!({"maxIncrease": "1%"})), it)).verdict
    };
    assert_eq!(verdict(counted(60, 200), &[counted(6, 600)], None), Failed);
    // An outage that all pods share.
    assert_eq!(verdict(counted(60, 200), &[counted(180, 600)], Some(0.01)), Passed);
    assert_eq!(verdict(counted(60, 200), &[counted(0, 0)], Some(0.01)), Pending);
    assert_eq!(verdict(counted(60, 200), &[counted(0, 3)], None), Pending);
    assert_eq!(verdict(counted(60, 200), &[counted(1_000_000, 100_000_000)], None), Failed);
    assert_eq!(verdict(counted(60, 200), &[], Some(0.01)), Failed);
    assert_eq!(verdict(counted(60, 200), &[], None), Pending);
    assert_eq!(verdict(counted(2, 200), &[], None), Passed);
    let before = Some(Counts { count: 10.0, out_of: 1000.0 });
    assert_eq!(verdict(Reading { before, ..counted(60, 200) }, &[], None), Failed);
}

#[test]
fn a_few_events_do_not_replace_a_good_baseline() {
    let kept = |target: Reading, stable: &[Reading], remembered: f64| {
        let remembered = Some(Figure { value: 0.02, events: Some(remembered) });
        let judgement = with_sample(&[target], stable, remembered, |it| judge_counts(&check(json!({"max": "5%"})), it));
        judgement.baseline.unwrap().events.unwrap()
    };
    let swapped = || Reading { before: Some(Counts { count: 180.0, out_of: 9000.0 }), ..Reading::default() };
    assert_eq!([25, 1500].map(|live| kept(swapped(), &[counted(0, live)], 1e6)), [1e6, 1500.0]);
    assert_eq!(kept(swapped(), &[counted(30, 100)], 1e6), 100.0, "the stable revision does worse than it did");
    assert_eq!([25.0, 1500.0].map(|remembered| kept(swapped(), &[], remembered)), [9000.0, 1500.0]);
}

#[test]
fn a_stage_is_judged_by_its_own_pods_too() {
    let verdict = |latest: Reading| counts(json!({"max": "5%"}), &[counted(1000, 100_000), latest], &[]).verdict;
    assert_eq!([counted(0, 0), counted(1, 100), counted(30, 100)].map(verdict), [Pending, Passed, Failed]);
}

#[test]
fn a_scrape_in_error_passes_nothing_and_hides_no_failure() {
    let broken = |count| [Reading { error: Some("no answer".into()), ..counted(count, 100) }];
    let judgement = counts(json!({"max": "5%"}), &broken(0), &[]);
    assert_eq!((judgement.verdict, judgement.message.as_str()), (Error, "pod web-1: no answer"));
    assert_eq!(counts(json!({"max": "5%"}), &broken(50), &[]).verdict, Failed);
}

/// One letter for each call, `x` for a failure. That before the swap stands before a `|`.
fn called(calls: &str) -> Reading {
    let counts = |calls: &str| Counts { count: calls.matches('x').count() as f64, out_of: calls.len() as f64 };
    let (before, after) = calls.split_once('|').map_or((None, calls), |(before, after)| (Some(counts(before)), after));
    let last = after.chars().last();
    Reading {
        counts: counts(after),
        before,
        in_a_row: after.chars().rev().take_while(|call| Some(*call) == last).count() as u32,
        failure: (last == Some('x')).then(|| "GET /checkout answered 500".into()),
        ..Reading::default()
    }
}

#[test]
fn three_failed_calls_fail_a_pod_unless_the_revision_cannot_be_blamed() {
    for (target, stable, expected) in [
        (".|..", "...", Pending),
        (".|...", "...", Passed),
        (".|...x", "...", Pending),
        (".|xx.xx", "...", Pending),
        (".|.xxx", "....", Failed),
        (".|xxx", "", Failed),
        ("x|xxx", "...", Error),
        ("x|...", "xxx", Passed),
        (".|.xxx", ".xx", Error),
        (".|.xxxx", ".xxx.", Error),
        // A pod that started on the revision.
        ("xxx", "...", Failed),
        ("xxx", "x...", Failed),
        ("xxx", "", Error),
    ] {
        let stable = Vec::from_iter((!stable.is_empty()).then(|| called(stable)));
        assert_eq!(
            with_sample(&[called(target)], &stable, None, judge_calls).verdict,
            expected,
            "{target} beside {stable:?}"
        );
    }
}

#[test]
fn a_query_needs_three_answers_alike_and_neither_silence_nor_an_error_is_one() {
    let verdict = |limit: &str, values: &[Result<Option<f64>, &str>], baseline: Option<Option<f64>>| -> Verdict {
        let check = check(json!({limit: "0.3", "prometheus": {"url": "http://prometheus", "query": "$pods"}}));
        let answer =
            |value: &Result<_, &str>| Answer { value: value.map_err(str::to_owned), baseline: baseline.map(Ok) };
        judge_answers(&check, &Vec::from_iter(values.iter().map(answer)), None).verdict
    };
    let (low, high, none, down) = (Ok(Some(0.3)), Ok(Some(f64::INFINITY)), Ok(None), Err("down"));
    for (values, expected) in [
        (&[][..], Pending),
        (&[low, low], Pending),
        (&[high, low, low, low], Passed),
        (&[high, high, high], Failed),
        (&[high, low, high], Pending),
        (&[high, down, high], Pending),
        (&[none, none, none], Pending),
        (&[low, low, down], Error),
    ] {
        assert_eq!(verdict("max", values, None), expected, "{values:?}");
    }
    let beside = |baseline| verdict("maxIncrease", &[Ok(Some(0.4)); 3], baseline);
    assert_eq!([None, Some(None), Some(Some(0.1)), Some(Some(0.05))].map(beside), [Pending, Pending, Passed, Failed]);
}

#[test]
fn pod_names_stay_text_in_a_query() {
    let pods = ["web.eu-0".to_owned(), "\"}or$window".into()];
    let query = fill_query(r#"rate(a{pod=~"$pods"}[${window}])"#, &pods, Duration::from_millis(61_900));
    assert_eq!(query, r#"rate(a{pod=~"(?:web[.]eu-0|[^-.0-9a-z][^-.0-9a-z]or[^-.0-9a-z]window)"}[61s])"#);
}

#[test]
fn only_one_number_is_an_answer() {
    let read = |kind: &str, result: Value| {
        read_answer(
            200,
            json!({"status": "success", "data": {"resultType": kind, "result": result}}).to_string().as_bytes(),
        )
    };
    let series = |value: &str| json!({"metric": {}, "value": [1.5, value]});
    assert_eq!(read("vector", json!([series("0.25")])), Ok(Some(0.25)));
    assert_eq!(read("scalar", json!([1.5, "+Inf"])), Ok(Some(f64::INFINITY)));
    assert_eq!([read("vector", json!([])), read("vector", json!([series("NaN")]))], [Ok(None), Ok(None)]);
    assert!(read("vector", json!([series("1"), series("2")])).unwrap_err().contains("several results"));
    assert!(read("matrix", json!([])).unwrap_err().contains("range"));
    assert!(read_answer(400, br#"{"status":"error","error":"1:5: parse error"}"#).unwrap_err().contains("1:5: parse"));
    assert!(!read_answer(200, br#"{"error":"secret"}"#).unwrap_err().contains("secret"));
}

#[test]
fn a_check_that_could_never_work_says_why() {
    let prometheus = json!({"url": "http://prometheus", "query": "up"});
    let asking = |query: &str| json!({"max": 1, "prometheus": {"url": "http://prometheus", "query": query}});
    assert_eq!(flaw(&check(asking(r#"label_replace(a{pod=~"${pods}"}, "b", "$1", "c", "(.*)$")"#))), None);
    for (fields, fault) in [
        (json!({"max": 5}), "like 5%"),
        (json!({"max": "100%"}), "like 5%"),
        (json!({"min": "-1"}), "negative"),
        (json!({"min": "9%", "max": "5%"}), "min is above max"),
        (json!({"max": "5%", "scrape": {"outOf": null}}), "give outOf"),
        (json!({"max": "5%", "scrape": {"outOf": "a{b}"}}), "outOf is no series selector"),
        (json!({"maxIncrease": 1, "prometheus": prometheus}), "$pods"),
        (asking(r#"up{pod=~"$pod"}"#), "only $pods and $window"),
        (asking("rate(a[$__interval])"), "only $pods and $window"),
        (asking(r#"up{pod = "$pods"}"#), "is a regex"),
    ] {
        assert!(flaw(&check(fields.clone())).is_some_and(|flaw| flaw.contains(fault)), "{fields}");
    }
    assert_eq!(flaw(&check(json!({"min": "100%"}))), None);
    assert_eq!(flaw(&check(json!({"min": "-5", "max": 7, "prometheus": prometheus}))), None);
}
