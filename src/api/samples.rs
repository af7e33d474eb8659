//! Sets whose statuses are written out, for the tests of what reads them.

use serde_json::{Value, json};

use super::ConfigMapSet;

pub fn sha(number: u32) -> String {
    format!("{number:07}{}", "a".repeat(33))
}

pub fn time(seconds: u32) -> String {
    jiff::Timestamp::from_second(1_800_000_000 + i64::from(seconds)).unwrap().to_string()
}

pub fn revision(content: u32) -> String {
    format!("web-{content:012}")
}

/// A set in `shop` whose history has these commits, each with its content and outcome, newest first. Commit `n` was seen
/// at second `n`.
pub fn set_with(name: &str, history: &[(u32, u32, &str)], changes: Value) -> ConfigMapSet {
    let entry = |(commit, content, outcome): &(u32, u32, &str)| {
        json!({
            "commit": sha(*commit), "author": "Test", "subject": format!("Change {commit}"), "time": time(0),
            "revision": revision(*content), "outcome": outcome, "seenAt": time(*commit),
        })
    };
    let rejection = |(commit, content, _): &(u32, u32, &str)| json!({"revision": revision(*content), "commit": sha(*commit), "cause": "it crashed", "at": time(*commit)});
    let with = |outcome: &'static str| history.iter().filter(move |it| it.2 == outcome);
    let mut set = json!({
        "metadata": {"name": name, "namespace": "shop", "generation": 1},
        "spec": {"source": {"git": {"repository": "config", "ref": {"branch": "main"}}}, "selector": {}},
        "status": {
            "observedGeneration": 1,
            "replicas": 1,
            "commit": history.first().map(|it| sha(it.0)),
            "targetRevision": history.first().map(|it| revision(it.1)),
            "stableRevision": with("Stable").next().map(|it| revision(it.1)),
            "history": Vec::from_iter(history.iter().map(entry)),
            "rejected": Vec::from_iter(with("Rejected").map(rejection)),
        },
    });
    json_patch::merge(&mut set, &changes);
    serde_json::from_value(set).unwrap()
}

pub fn condition(kind: &str, status: &str, reason: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": "the cause", "lastTransitionTime": time(50)})
}

pub fn refusal(commit: u32) -> Value {
    json!({
        "commit": sha(commit), "firstCommit": sha(commit), "time": time(0), "since": time(commit),
        "reason": "ValidationFailed", "message": "a.json is not JSON",
    })
}
