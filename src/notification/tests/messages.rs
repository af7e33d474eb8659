use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::samples::{condition, refusal, revision, set_with, time};
use crate::api::{ConfigMapSet, ConfigNotifier, ConfigNotifierStatus, NotifierType};
use crate::notification::messages::MAX_MESSAGES;
use crate::notification::{Counts, message_post, queue_messages};

const FIRST: (u32, u32, &str) = (1, 1, "Stable");

struct Chat(ConfigNotifier, ConfigNotifierStatus);

impl Chat {
    fn new(events: &[&str]) -> Self {
        let notifier = json!({"metadata": {"namespace": "shop"}, "spec": {"type": "slack", "events": events}});
        Self(
            serde_json::from_value(notifier).unwrap(),
            ConfigNotifierStatus { since: time(2).parse().ok(), ..Default::default() },
        )
    }

    /// Each call is as by another replica.
    fn look(&mut self, sets: &[ConfigMapSet], now: u32) {
        let (sets, mut counts) = (Vec::from_iter(sets.iter().cloned().map(Arc::new)), Counts::default());
        let pin = json!({"action": "pin", "subject": "4f2a9c1", "time": time(3), "user": "ops", "reason": "audit"});
        let actions = |_: &ConfigMapSet| vec![serde_json::from_value(pin.clone()).unwrap()];
        (0..2).for_each(|_| {
            queue_messages(&self.0, &sets, actions, &mut self.1, &mut counts, time(now).parse().unwrap())
        });
    }

    fn titles(&mut self, sets: &[ConfigMapSet], now: u32) -> Vec<String> {
        self.look(sets, now);
        self.1.messages.drain(..).map(|it| it.title.replace("cmset/shop: ", "")).collect()
    }
}

fn awaiting() -> ConfigMapSet {
    let status = json!({
        "currentStep": 0,
        "progress": {"stageStartedAt": time(4)},
        "conditions": [condition("Ready", "False", "AwaitingPromotion")],
    });
    let spec = json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}});
    set_with("web", &[(4, 4, "Progressing"), FIRST], json!({"spec": spec, "status": status}))
}

#[test]
fn each_event_gives_one_message_and_only_those_that_are_asked_for() {
    let stalled = |reason: &str| json!({"status": {"conditions": [condition("Stalled", "True", reason)]}});
    let source = |reason: &str| json!({"status": {"conditions": [condition("SourceReady", "False", reason)]}});
    let mut refused = stalled("ValidationFailed");
    refused["status"]["refused"] = json!([refusal(2)]);
    let stable = json!({"status": {"progress": {"stableAt": time(7)}}});
    let states = [
        set_with("web", &[FIRST], refused),
        set_with("web", &[(3, 3, "Rejected"), FIRST], stalled("RolledBack")),
        awaiting(),
        set_with("web", &[(4, 4, "Progressing"), FIRST], stalled("ProgressDeadlineExceeded")),
        set_with("web", &[FIRST], source("FetchFailed")),
        set_with("web", &[], source("RefNotFound")),
        set_with("web", &[FIRST], source("AuthenticationFailed")),
        set_with("web", &[(4, 4, "Stable"), FIRST], stable),
    ];
    let all = |mut chat: Chat| {
        Vec::from_iter(
            states.iter().flat_map(|set| [0, 1].map(|_| chat.titles(std::slice::from_ref(set), 60))).flatten(),
        )
    };
    let by_default = [
        "commit 0000002 was refused in web",
        "commit 0000003 was rolled back in web",
        "commit 0000004 waits for promotion in web",
        "commit 0000004 has stalled in web",
        "web gets no commits",
    ];
    assert_eq!(all(Chat::new(&[])), by_default);
    let others = [
        "pin in web",
        "commit 0000003 is rolling out in web",
        "commit 0000004 is rolling out in web",
        "commit 0000004 is stable in web",
    ];
    assert_eq!(all(Chat::new(&["Started", "Stable", "Action"])), others);
}

#[test]
fn a_request_to_act_that_is_over_leaves_the_queue() {
    let mut chat = Chat::new(&[]);
    chat.look(&[awaiting()], 60);
    assert_eq!(chat.1.messages[0].command, "cmset promote web -n shop");
    assert_eq!(
        chat.titles(&[set_with("web", &[(4, 4, "Rejected"), FIRST], json!({}))], 60),
        ["commit 0000004 was rolled back in web"]
    );
}

#[test]
fn a_request_to_act_that_was_never_delivered_comes_back_with_its_cause() {
    let advanced = |reason: &str| {
        let conditions = [condition("Ready", "True", "RolledOut"), condition("Advanced", "False", reason)];
        let status = json!({"advance": {"revision": revision(1), "since": time(3)}, "conditions": conditions});
        [set_with("web", &[FIRST], json!({"status": status}))]
    };
    let mut chat = Chat::new(&[]);
    chat.look(&advanced("Diverged"), 60);
    assert_eq!(chat.1.messages[0].command, "cmset doctor web -n shop");
    assert_eq!(chat.titles(&advanced("Pushing"), 60), [""; 0]);
    assert_eq!(chat.titles(&advanced("Diverged"), 60), ["commit 0000001 cannot be advanced in web"]);
    chat.look(&advanced("Pushing"), 60);
    assert_eq!(chat.titles(&advanced("Diverged"), 60), [""; 0]);
}

#[test]
fn many_sets_give_a_summary_and_at_most_one_a_minute() {
    let rejected = |at: u32| {
        let mut set = set_with(&format!("s{at}"), &[(2, 2, "Rejected"), FIRST], json!({}));
        set.status.as_mut().unwrap().rejected[0].at = time(2 + at / 100).parse().ok();
        set
    };
    let (mut chat, sets) = (Chat::new(&[]), Vec::from_iter((0..1000).map(rejected)));
    assert_eq!(chat.titles(&sets[..100], 3), ["commit 0000002 was rolled back in 100 sets"]);
    assert_eq!(chat.titles(&sets, 20), [""; 0]);
    assert_eq!(chat.titles(&sets, 70), ["commit 0000002 was rolled back in 900 sets"]);
    assert_eq!(chat.titles(&sets, 500), [""; 0]);
}

#[test]
fn the_queue_is_bounded_and_what_is_forgotten_is_not_repeated() {
    let sets =
        Vec::from_iter((2..602).map(|commit| set_with(&format!("s{commit}"), &[(commit, 2, "Rejected")], json!({}))));
    let mut chat = Chat::new(&[]);
    let titles = chat.titles(&sets, 700);
    assert!(titles.len() == MAX_MESSAGES && titles[MAX_MESSAGES - 1].contains("s601") && chat.1.dropped == 550);
    assert_eq!((chat.titles(&sets, 700).len(), chat.1.reported.len()), (0, 400));
}

#[test]
fn text_of_a_commit_or_an_app_goes_only_where_no_markup_is_read() {
    let hostile = "<!channel> <@U1> <at>all</at> @here *b* [a](https://x.test) &";
    let mut chat = Chat::new(&[]);
    chat.look(&[set_with("web", &[(2, 2, "Rejected"), FIRST], json!({}))], 60);
    let mut message = chat.1.messages.remove(0);
    (message.subject, message.author, message.message) =
        (hostile.into(), hostile.into(), hostile.to_owned() + &"&".repeat(900));
    fn holders<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
        let children: Vec<&Value> = value
            .as_array()
            .into_iter()
            .flatten()
            .chain(value.as_object().into_iter().flat_map(|it| it.values()))
            .collect();
        found.extend(children.iter().any(|it| it.as_str().is_some_and(|text| text.contains("@here"))).then_some(value));
        children.into_iter().for_each(|child| holders(child, found));
    }
    for (kind, holder) in [(NotifierType::Slack, "plain_text"), (NotifierType::Teams, "TextRun")] {
        let text = message_post(kind, "https://chat.test", None, &message).body;
        let (body, mut found) = (serde_json::from_str(&text).unwrap(), Vec::new());
        holders(&body, &mut found);
        assert!(found.len() == 2 && found.iter().all(|it| it["type"] == holder), "{text}");
        assert!(found.iter().all(|it| it["text"].as_str().unwrap().chars().count() <= 3000));
        assert!(kind == NotifierType::Teams || !text.contains('<'), "{text}");
    }
}
