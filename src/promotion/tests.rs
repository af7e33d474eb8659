use serde_json::{Value, json};

use super::{Place, State, trace};
use crate::api::ConfigMapSet;
use crate::api::samples::{condition, refusal, revision, set_with, sha, time};

const FIRST: (u32, u32, &str) = (1, 1, "Stable");

/// `pushed` is a commit and its content.
fn staging(history: &[(u32, u32, &str)], (commit, content): (u32, u32), reason: &str) -> ConfigMapSet {
    let last =
        json!({"branch": "stable/web", "commit": sha(commit), "revision": revision(content), "at": time(commit)});
    let status = json!({"advance": {"last": last}, "conditions": [condition("Advanced", "False", reason)]});
    set_with("staging", history, json!({"spec": {"advance": {"branch": "stable/web"}}, "status": status}))
}

fn production(history: &[(u32, u32, &str)], status: Value) -> ConfigMapSet {
    set_with(
        "production",
        history,
        json!({"spec": {"source": {"git": {"ref": {"branch": "stable/web"}}}}, "status": status}),
    )
}

fn place<'a>(set: &'a ConfigMapSet, repository: &str) -> Place<'a> {
    Place { context: None, set, repository: Some(repository.into()) }
}

fn states(commit: Option<u32>, staging: &ConfigMapSet, production: &ConfigMapSet) -> String {
    let all = [place(staging, "config"), place(production, "config"), place(production, "another repository")];
    let stages = trace(&all[0], commit.map(sha).as_deref(), &all).unwrap().stages;
    Vec::from_iter(stages.iter().map(|stage| format!("{:?}", stage.state))).join(" ")
}

#[test]
fn a_commit_goes_through_each_stage() {
    let behind = production(&[FIRST], json!({}));
    let at = |outcome, pushed, reason| staging(&[(2, 2, outcome), FIRST], pushed, reason);
    assert_eq!(states(None, &at("Progressing", (1, 1), "NotStable"), &behind), "Done Now Later Later Later");
    assert_eq!(states(None, &at("Rejected", (1, 1), "RolledBack"), &behind), "Done Failed Later Later Later");
    assert_eq!(states(None, &at("Stable", (1, 1), "Waiting"), &behind), "Done Done Done Now Later");
    assert_eq!(states(None, &at("Stable", (1, 1), "Diverged"), &behind), "Done Done Done Failed Later");
    let advanced = at("Stable", (3, 2), "Advanced");
    for (production, state) in [
        (behind, "Now"),
        (production(&[(2, 7, "Progressing"), FIRST], json!({})), "Now"),
        (production(&[(2, 7, "Stable"), FIRST], json!({})), "Done"),
        // Its own overlay has changed since.
        (production(&[(3, 8, "Rejected"), FIRST], json!({})), "Failed"),
        (production(&[FIRST], json!({"refused": [refusal(2)]})), "Failed"),
        // Its overlay hides the change.
        (production(&[FIRST], json!({"commit": sha(3)})), "Done"),
    ] {
        assert_eq!(states(None, &advanced, &production), format!("Done Done Done Done {state}"));
    }
}

#[test]
fn a_promotion_has_the_sets_in_its_stages_and_no_namesake_of_another_cluster() {
    let mut sets =
        [staging(&[FIRST], (1, 1), "Advanced"), production(&[FIRST], json!({})), production(&[FIRST], json!({}))];
    sets.iter_mut().zip(["a", "b", "c"]).for_each(|(set, uid)| set.metadata.uid = Some(uid.into()));
    let namesake = Place { context: Some("other"), ..place(&sets[2], "another repository") };
    let all = [place(&sets[0], "config"), place(&sets[1], "config"), namesake];
    assert_eq!(trace(&all[0], None, &all).unwrap().sets, ["a", "b"]);
}

#[test]
fn a_rejected_commit_has_not_reached_production_by_being_in_its_branchs_history() {
    let history = [(3, 1, "Stable"), (2, 2, "Rejected"), FIRST];
    let (healed, production) = (staging(&history, (3, 1), "Advanced"), production(&[FIRST], json!({"commit": sha(3)})));
    assert_eq!(states(Some(2), &healed, &production), "Done Failed Later Later Later");
    assert_eq!(states(Some(3), &healed, &production), "Done Done Done Done Done");
    assert_eq!(
        states(Some(3), &staging(&history, (1, 1), "Frozen"), &self::production(&[FIRST], json!({}))),
        "Done Done Done Now Later"
    );
}

#[test]
fn a_commit_that_is_rolled_back_after_its_push_still_shows_where_it_went() {
    let staging = staging(&[(2, 2, "Rejected"), FIRST], (2, 2), "RolledBack");
    let production = production(&[(2, 2, "Stable"), FIRST], json!({}));
    assert_eq!(states(None, &staging, &production), "Done Failed Later Done Done");
}

#[test]
fn a_set_is_one_stage_however_many_advance_its_branch() {
    let set = |name: &str, follows: &str, advances: &str| {
        let spec = json!({"source": {"git": {"ref": {"branch": follows}}}, "advance": {"branch": advances}});
        set_with(name, &[FIRST], json!({"spec": spec}))
    };
    // The last leads back to the first.
    let sets = [set("dev", "a", "b"), set("east", "b", "c"), set("west", "b", "c"), set("production", "c", "a")];
    let all = sets.each_ref().map(|set| place(set, "config"));

    let stages = trace(&all[0], None, &all).unwrap().stages;
    let stable = Vec::from_iter(stages.iter().filter(|stage| stage.name == "stable").map(|stage| stage.place.as_str()));
    assert_eq!(stable, ["shop/dev", "shop/east", "shop/production", "shop/west"]);
}

#[test]
fn a_commit_has_arrived_whichever_set_brought_it() {
    let set = |name: &str, history: &[(u32, u32, &str)], follows: &str, advances: &str, pushed: u32| {
        let spec = json!({"source": {"git": {"ref": {"branch": follows}}}, "advance": {"branch": advances}});
        let last = json!({"branch": advances, "commit": sha(pushed), "revision": revision(pushed), "at": time(pushed)});
        set_with(name, history, json!({"spec": spec, "status": {"advance": {"last": last}}}))
    };
    // Production knows only commit 3, and only west knows that it came after 2.
    let sets = [
        set("dev", &[(2, 2, "Stable"), FIRST], "a", "b", 2),
        set("east", &[FIRST], "b", "c", 1),
        set("west", &[(3, 3, "Stable"), (2, 2, "Stable"), FIRST], "b", "c", 3),
        set("production", &[(3, 3, "Stable"), FIRST], "c", "d", 3),
    ];
    let all = sets.each_ref().map(|set| place(set, "config"));

    let stages = trace(&all[0], None, &all).unwrap().stages;
    let states = stages.iter().filter(|stage| stage.place == "shop/production").map(|stage| stage.state);
    assert_eq!(Vec::from_iter(states), [State::Done]);
}
