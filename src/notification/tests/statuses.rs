use std::sync::Arc;

use serde_json::json;

use crate::api::samples::{condition, refusal, set_with, time};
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
