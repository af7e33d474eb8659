use std::sync::Arc;

use serde_json::json;

use crate::api::samples::{condition, refusal, revision, set_with, sha, time};
use crate::api::{ConfigMapSet, ConfigNotifierStatus, NotifierType};
use crate::notification::statuses::MAX_STATUSES;
use crate::notification::{Counts, queue_statuses};

struct Notifier(NotifierType, ConfigNotifierStatus, Counts);

impl Notifier {
    fn new(kind: NotifierType) -> Self {
        Self(kind, ConfigNotifierStatus { since: time(2).parse().ok(), ..Default::default() }, Counts::default())
    }

    fn look(&mut self, sets: &[ConfigMapSet]) {
        queue_statuses(self.0, &Vec::from_iter(sets.iter().cloned().map(Arc::new)), &mut self.1, &mut self.2);
    }

    /// What it delivers once the sets have settled so.
    fn posts(&mut self, sets: &[ConfigMapSet]) -> Vec<String> {
        (0..2).for_each(|_| self.look(sets));
        self.deliver()
    }

    fn deliver(&mut self) -> Vec<String> {
        let queued = self.1.statuses.iter_mut().filter_map(|it| std::mem::take(&mut it.queued).then_some(it));
        queued
            .map(|it| format!("{} {:?}: {}", it.commit.short().trim_start_matches('0'), it.state, it.description))
            .collect()
    }

    fn of_web(&mut self, history: &[(u32, u32, &str)]) -> Vec<String> {
        self.posts(&[set_with("web", history, json!({}))])
    }
}

const FIRST: (u32, u32, &str) = (1, 1, "Stable");
const NONE: [&str; 0] = [];

#[test]
fn a_commit_is_pending_and_then_succeeds_or_fails_and_nothing_is_posted_twice() {
    let mut notifier = Notifier::new(NotifierType::Gitea);
    assert_eq!(notifier.of_web(&[FIRST]), NONE);
    assert_eq!(notifier.of_web(&[(2, 2, "Progressing"), FIRST]), ["2 Pending: Rolling out"]);
    assert_eq!(notifier.of_web(&[(2, 2, "Stable"), FIRST]), ["2 Success: Stable"]);
    let rejected = [(3, 3, "Rejected"), (2, 2, "Stable"), FIRST];
    assert_eq!(notifier.of_web(&rejected), ["3 Failure: Rejected: it crashed"]);
    let mut successor = Notifier(notifier.0, serde_json::from_value(json!(notifier.1)).unwrap(), Counts::default());
    assert_eq!(successor.of_web(&rejected), NONE);
}

#[test]
fn an_overtaken_commit_ends_and_is_green_only_as_part_of_one_that_is() {
    let overtaken = "2 Overtaken: Overtaken by commit 0000003 before its trial ended";
    for (kind, meanwhile, last, end) in [
        (NotifierType::Gitea, Some(overtaken), (3, 3, "Stable"), Some("2 Success: Stable, as part of commit 0000003")),
        (NotifierType::Gitea, Some(overtaken), (3, 3, "Rejected"), None),
        (NotifierType::Github, None, (3, 3, "Rejected"), Some(overtaken)),
        // A revert proves nothing of what it undoes.
        (NotifierType::Github, None, (3, 1, "Stable"), Some(overtaken)),
    ] {
        let mut notifier = Notifier::new(kind);
        notifier.of_web(&[(2, 2, "Progressing"), FIRST]);
        let mut of_second =
            |last| notifier.of_web(&[last, (2, 2, "Superseded"), FIRST]).into_iter().find(|it| it.starts_with('2'));
        assert_eq!(of_second((3, 3, "Progressing")).as_deref(), meanwhile);
        assert_eq!(of_second(last).as_deref(), end);
    }
}

#[test]
fn a_commit_whose_set_is_deleted_does_not_stay_pending() {
    let mut notifier = Notifier::new(NotifierType::Github);
    notifier.of_web(&[(2, 2, "Progressing"), FIRST]);
    assert_eq!(notifier.posts(&[]), ["2 Overtaken: Overtaken before its trial ended"]);
}

#[test]
fn a_failure_that_the_set_forgets_is_still_delivered_and_stays_a_failure() {
    let mut notifier = Notifier::new(NotifierType::Gitea);
    let refused = [set_with("web", &[FIRST], json!({"status": {"refused": [refusal(2)]}}))];
    (0..2).for_each(|_| notifier.look(&refused));
    assert_eq!(
        notifier.of_web(&[(3, 3, "Stable"), FIRST]),
        ["2 Failure: Refused: a.json is not JSON", "3 Success: Stable"]
    );

    let stalled = condition("Stalled", "True", "FailingAfterChange");
    let failing = json!({"status": {"progress": {"failingSince": time(9)}, "conditions": [stalled]}});
    assert_eq!(
        notifier.posts(&[set_with("web", &[(3, 3, "Stable")], failing)]),
        ["3 Failure: FailingAfterChange: the cause"]
    );
    assert_eq!(notifier.of_web(&[(4, 4, "Stable"), (3, 3, "Stable")]), ["4 Success: Stable"]);
}

#[test]
fn a_thousand_sets_that_come_one_by_one_give_one_summary() {
    let sets = |count: usize, outcome: &dyn Fn(usize) -> &'static str| {
        Vec::from_iter((0..count).map(|at| set_with(&format!("s{at:04}"), &[(2, 2, outcome(at)), FIRST], json!({}))))
    };
    let mut notifier = Notifier::new(NotifierType::Github);
    [3, 12, 40].into_iter().for_each(|count| notifier.look(&sets(count, &|_| "Progressing")));
    assert_eq!(notifier.posts(&sets(1000, &|_| "Progressing")), ["2 Pending: Rolling out in more than 20 sets"]);
    assert_eq!(notifier.posts(&sets(1000, &|at| if at < 500 { "Stable" } else { "Progressing" })), NONE);
    assert_eq!(
        notifier.posts(&sets(1000, &|at| if at < 995 { "Stable" } else { "Rejected" })),
        ["2 Failure: Failed in 5 of 1000 sets (s0995, s0996, s0997 and 2 more). Rejected: it crashed"]
    );
    assert_eq!(notifier.posts(&sets(10, &|_| "Stable")), NONE);
    assert_eq!(Notifier::new(NotifierType::Github).posts(&sets(20, &|_| "Stable")).len(), 20);
}

#[test]
fn the_queue_is_bounded_and_keeps_the_newest() {
    let mut notifier = Notifier::new(NotifierType::Gitea);
    let sets =
        Vec::from_iter((2..502).map(|commit| set_with(&format!("s{commit}"), &[(commit, 2, "Stable")], json!({}))));
    let posts = notifier.posts(&sets);
    assert_eq!((posts.len(), &posts[0][..], notifier.1.dropped), (MAX_STATUSES, "102 Success: Stable", 100));
    assert_eq!(notifier.posts(&sets), NONE);
}

#[test]
fn a_set_with_no_pods_keeps_no_overtaken_commit_pending_and_spoils_no_summary() {
    let no_pods = json!({"status": {"conditions": [condition("Ready", "True", "NoPodsSelected")]}});
    let idle = |history: &[(u32, u32, &str)]| set_with("idle", history, no_pods.clone());
    let (at_second, at_third) =
        (idle(&[(2, 2, "Progressing"), FIRST]), idle(&[(3, 3, "Progressing"), (2, 2, "Superseded"), FIRST]));
    let waits = "3 Pending: Waiting for a pod to run it";
    let mut notifier = Notifier::new(NotifierType::Github);
    notifier.posts(std::slice::from_ref(&at_second));
    assert_eq!(notifier.posts(std::slice::from_ref(&at_third)), ["2 Overtaken: Overtaken before a pod ran it", waits]);

    let with_others = |idle: &ConfigMapSet| {
        Vec::from_iter(
            (0..20).map(|at| set_with(&format!("s{at}"), &[(2, 2, "Stable"), FIRST], json!({}))).chain([idle.clone()]),
        )
    };
    for kind in [NotifierType::Github, NotifierType::Gitea] {
        let mut notifier = Notifier::new(kind);
        assert_eq!(
            notifier.posts(&with_others(&at_second)),
            ["2 Success: Stable in 20 of 21 sets; the others have no pods"]
        );
        assert_eq!(notifier.posts(&with_others(&at_third)), [waits]);
        let scaled_up = set_with("idle", &[(3, 3, "Progressing"), (2, 2, "Superseded"), FIRST], json!({}));
        assert_eq!(notifier.posts(&with_others(&scaled_up)), ["3 Pending: Rolling out"]);
    }
}

#[test]
fn the_refusal_of_a_fix_does_not_clear_the_failure_before_it() {
    for (outcome, reason, failing_since) in
        [("Stable", "FailingAfterChange", Some(time(2))), ("Progressing", "ProgressDeadlineExceeded", None)]
    {
        let stalled = |reason: &str, refused: &[serde_json::Value]| {
            let conditions = [condition("Stalled", "True", reason)];
            let status =
                json!({"progress": {"failingSince": failing_since}, "conditions": conditions, "refused": refused});
            [set_with("web", &[(2, 2, outcome), FIRST], json!({"status": status}))]
        };
        let mut notifier = Notifier::new(NotifierType::Gitea);
        assert_eq!(notifier.posts(&stalled(reason, &[])), [format!("2 Failure: {reason}: the cause")]);
        assert_eq!(
            notifier.posts(&stalled("ValidationFailed", &[refusal(3)])),
            ["3 Failure: Refused: a.json is not JSON"]
        );
    }
}

#[test]
fn a_commit_that_waits_stays_pending_while_pods_go_back_and_while_the_host_is_down() {
    let with = |outcome: &str, status| [set_with("web", &[(2, 2, outcome), FIRST], json!({"status": status}))];
    let next = json!({"revision": revision(3), "commit": sha(3)});
    let mut notifier = Notifier::new(NotifierType::Github);
    assert_eq!(
        notifier.posts(&with("Progressing", json!({"progress": {"next": next, "startedAt": time(2)}}))).len(),
        2
    );
    let down = json!({"conditions": [condition("SourceReady", "False", "FetchFailed")]});
    assert_eq!(notifier.posts(&with("Progressing", down)), NONE);
    assert_eq!(
        notifier.posts(&with("Rejected", json!({"progress": {"next": next}}))),
        ["2 Failure: Rejected: it crashed"]
    );
}

#[test]
fn a_summary_gets_its_cause_even_after_its_sets_have_moved_on() {
    let sets = |history: &dyn Fn(&'static str) -> Vec<(u32, u32, &'static str)>, others: &'static str| {
        let outcome = |at: usize| if at == 0 { "Rejected" } else { others };
        Vec::from_iter((0..21).map(|at| set_with(&format!("s{at}"), &history(outcome(at)), json!({}))))
    };
    let mut notifier = Notifier::new(NotifierType::Gitea);
    notifier.posts(&sets(&|outcome| vec![(2, 2, outcome), FIRST], "Progressing"));
    let posts = notifier.posts(&sets(&|outcome| vec![(3, 1, "Stable"), (2, 2, outcome), FIRST], "Superseded"));
    assert_eq!(posts[0], "2 Failure: Failed in 1 of 21 sets (s0). Rejected: it crashed");
}
