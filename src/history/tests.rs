use serde_json::{Value, json};

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn revision(number: i64) -> String {
    format!("web-{number:012}")
}

fn entry(number: i64, outcome: &str) -> Value {
    let commit = format!("{number:040}");
    json!({"commit": commit, "revision": revision(number), "time": at(0), "seenAt": at(number), "outcome": outcome})
}

fn set(more: Value) -> ConfigMapSet {
    let spec = json!({"source": {"git": {"repository": "config"}}, "selector": {}});
    let mut set = json!({"metadata": {"name": "web"}, "spec": spec, "status": {"observedGeneration": 1}});
    json_patch::merge(&mut set, &more);
    serde_json::from_value(set).unwrap()
}

/// Twice, since that must change nothing.
fn show(record: &mut ConfigHistorySpec, set: &ConfigMapSet, signed: Vec<RecordedAction>, now: i64) {
    let snapshot = Snapshot::of(set, signed).unwrap();
    snapshot.add_to(record, at(now));
    let once = record.clone();
    snapshot.add_to(record, at(now + 1));
    assert_eq!(*record, once);
}

fn show_status(record: &mut ConfigHistorySpec, status: Value, now: i64) {
    show(record, &set(json!({"status": status})), Vec::new(), now);
}

fn outcomes(record: &ConfigHistorySpec) -> Vec<(i64, Outcome)> {
    record.changes.iter().map(|it| (it.change.commit.as_ref().unwrap().as_str().parse().unwrap(), it.outcome)).collect()
}

#[test]
fn changes_outlive_the_status_with_their_causes() {
    let mut record = ConfigHistorySpec::default();
    show_status(&mut record, json!({"history": [entry(2, "Progressing"), entry(1, "Stable")]}), 2);
    let rejected = json!([{"revision": revision(2), "cause": "it crashed"}]);
    let refused = json!([{"commit": format!("{:040}", 3), "firstCommit": format!("{:040}", 3), "time": at(0), "since": at(3), "reason": "TooLarge", "message": "too large"}]);
    show_status(&mut record, json!({"history": [entry(2, "Rejected")], "rejected": rejected, "refused": refused}), 3);
    for (number, stable) in [(4, None), (5, None), (6, Some(revision(4)))] {
        let version = json!({"name": "next", "stableRevision": stable, "change": entry(number, "Progressing")});
        show_status(&mut record, json!({"history": [entry(2, "Rejected")], "versions": [version]}), number);
    }
    use Outcome::{Progressing, Refused, Rejected, Stable, Superseded};
    assert_eq!(
        outcomes(&record),
        [(6, Progressing), (5, Superseded), (4, Stable), (3, Refused), (2, Rejected), (1, Stable)]
    );
    let causes: Vec<_> = record.changes.iter().filter_map(|it| it.cause.as_deref()).collect();
    assert_eq!(causes, ["TooLarge: too large", "it crashed"]);
}

#[test]
fn only_a_refusal_or_a_versions_change_that_leaves_the_status_could_be_lost() {
    let of = |status: Value| Snapshot::of(&set(json!({"status": status})), Vec::new()).unwrap();
    let commit = format!("{:040}", 3);
    let refusal = json!({"commit": commit, "firstCommit": commit, "time": at(0), "since": at(3), "reason": "TooLarge", "message": ""});
    let version = |number, outcome| of(json!({"versions": [{"name": "next", "change": entry(number, outcome)}]}));
    let main = |number| of(json!({"history": [entry(number, "Stable")]}));

    assert!(main(4).omits_a_change_of(&of(json!({"refused": [refusal]}))));
    assert!(version(2, "Progressing").omits_a_change_of(&version(1, "Progressing")));
    assert!(!version(1, "Stable").omits_a_change_of(&version(1, "Progressing")));
    assert!(!main(2).omits_a_change_of(&main(1)));
}

#[test]
fn a_restored_set_and_a_released_status_add_nothing_twice() {
    let released = |number| {
        let mut entry = entry(number, "Stable");
        entry["seenAt"] = Value::Null;
        entry
    };
    let mut record = ConfigHistorySpec::default();
    show_status(&mut record, json!({"history": [released(1), released(2)]}), 10);
    let mut again = entry(1, "Stable");
    again["seenAt"] = json!(at(20));
    show_status(&mut record, json!({"history": [again]}), 20);
    show_status(&mut record, json!({"history": [entry(30, "Stable"), again]}), 30);
    assert_eq!(outcomes(&record).iter().map(|(number, _)| *number).collect::<Vec<_>>(), [30, 1, 2]);
}

#[test]
fn what_ran_is_told_for_any_time() {
    let mut record = ConfigHistorySpec::default();
    for (now, running) in [(1, vec![1]), (5, vec![1, 5]), (8, vec![1]), (9, vec![])] {
        let running: Vec<_> =
            running.iter().map(|it| json!({"revision": revision(*it), "pods": 1, "since": at(*it)})).collect();
        show_status(&mut record, json!({"running": running, "history": [entry(1, "Stable")]}), now);
    }
    let ran =
        |second| running_at(&record, at(second)).iter().map(|(period, _)| period.from.as_second()).collect::<Vec<_>>();
    assert_eq!([0, 1, 5, 7, 8, 9].map(ran), [vec![], vec![1], vec![5, 1], vec![5, 1], vec![1], vec![]]);
}

#[test]
fn an_action_has_the_webhooks_user_and_the_controllers_answer() {
    let request = json!({"action": "rollback", "revision": revision(1), "reason": "errors", "nonce": "n"}).to_string();
    let metadata = json!({"annotations": {"cmset.dev/request": request}});
    let asked = asked_for(&set(json!({})), &set(json!({"metadata": metadata})), "ada", at(1));
    let answer =
        json!({"lastHandledRequest": "n", "lastRequestResult": {"accepted": true, "message": "done", "at": at(2)}});
    let answered = set(json!({"metadata": metadata, "status": answer}));
    for order in [[asked.clone(), Vec::new()], [Vec::new(), asked]] {
        let mut record = ConfigHistorySpec::default();
        order.into_iter().for_each(|signed| show(&mut record, &answered, signed, 3));
        let [RecordedAction { user, reason, result, time, .. }] = &record.actions[..] else { panic!("{record:?}") };
        assert_eq!(
            (user.as_deref(), reason.as_deref(), result.is_some(), *time),
            (Some("ada"), Some("errors"), true, at(1))
        );
    }
}

#[test]
fn a_pin_that_the_webhook_missed_has_no_user() {
    let pinned = |sha: &str| set(json!({"spec": {"source": {"git": {"ref": {"commit": sha}}}}}));
    let mut record = ConfigHistorySpec::default();
    show(&mut record, &pinned("aaaaaaa"), Vec::new(), 1);
    show(&mut record, &pinned("bbbbbbb"), asked_for(&pinned("aaaaaaa"), &pinned("bbbbbbb"), "ada", at(2)), 3);
    show(&mut record, &set(json!({"metadata": {"annotations": {"cmset.dev/reason": "fixed"}}})), Vec::new(), 5);
    assert_eq!(record.actions[0].reason.as_deref(), Some("fixed"));
    let actions: Vec<_> =
        record.actions.iter().map(|it| (it.action.as_str(), it.subject.as_str(), it.user.as_deref())).collect();
    assert_eq!(actions, [("unpin", "bbbbbbb", None), ("pin", "bbbbbbb", Some("ada"))]);
}

#[test]
fn the_record_is_bounded_whatever_the_texts() {
    let (mut record, long) = (ConfigHistorySpec::default(), "<".repeat(2000));
    for number in 1..=1100 {
        let mut entry = entry(number, "Rejected");
        json_patch::merge(&mut entry, &json!({"author": long, "subject": long}));
        let request = json!({"action": "retry", "revision": revision(1), "reason": long, "nonce": number.to_string()});
        let status = json!({
            "history": [entry],
            "rejected": [{"revision": revision(number), "cause": long}],
            "running": [{"revision": revision(number), "pods": 1, "since": at(number)}],
            "lastHandledRequest": number.to_string(),
            "lastRequestResult": {"accepted": true, "message": long, "at": at(number)},
        });
        let after =
            set(json!({"metadata": {"annotations": {"cmset.dev/request": request.to_string()}}, "status": status}));
        Snapshot::of(&after, asked_for(&set(json!({})), &after, &long, at(number)))
            .unwrap()
            .add_to(&mut record, at(number));
    }
    assert_eq!((record.changes.len(), record.actions.len(), record.periods.len()), (200, 200, 1000));
    assert_eq!((outcomes(&record)[199].0, record.since), (901, Some(at(101))));
    // The API server stores `<` in six bytes, and takes 1.5 MiB.
    let stored = serde_json::to_string(&record).unwrap().replace('<', "\\u003c");
    assert!(stored.len() < 1450 << 10, "{}", stored.len());
}

#[test]
fn a_change_that_is_tried_again_keeps_the_cause_of_its_rejection() {
    let mut record = ConfigHistorySpec::default();
    let rejected = json!([{"revision": revision(1), "cause": "it crashed"}]);
    show_status(&mut record, json!({"history": [entry(1, "Rejected")], "rejected": rejected}), 1);
    show_status(&mut record, json!({"history": [entry(1, "Progressing")]}), 2);
    show_status(&mut record, json!({"history": [entry(3, "Stable"), entry(1, "Superseded")]}), 3);
    assert_eq!(record.changes[1].cause.as_deref(), Some("rejected before a retry: it crashed"));
}
