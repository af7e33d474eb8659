//! Turns the events that a notifier has not reported yet into messages in its queue.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::counts::{Counts, MAX_SETS, some_of};
use super::events::{self, Event};
use crate::api::{
    ConfigMapSet, ConfigNotifier, ConfigNotifierStatus, Message, NotifierEvent, RecordedAction, Reported,
};
use crate::revision::{fingerprint, one_line};
use crate::rollout::advise;

pub const MAX_MESSAGES: usize = 50;
const MAX_REPORTED: usize = 400;
const MAX_WHY: usize = 550;
/// The sets that come after a summary are gathered for so long.
const BETWEEN_SUMMARIES: SignedDuration = SignedDuration::from_secs(60);

pub fn queue_messages(
    notifier: &ConfigNotifier,
    sets: &[Arc<ConfigMapSet>],
    actions: impl Fn(&ConfigMapSet) -> Vec<RecordedAction>,
    own: &mut ConfigNotifierStatus,
    counts: &mut Counts,
    now: Timestamp,
) {
    counts.begin_look();
    let actions = |set: &ConfigMapSet| if notifier.wants(NotifierEvent::Action) { actions(set) } else { Vec::new() };
    let all = sets.iter().flat_map(|set| events::of_set(set, &actions(set))).filter(|it| notifier.wants(it.kind));
    let (mut groups, mut current) = (BTreeMap::<String, Vec<Event>>::new(), HashSet::new());
    for event in all {
        current.extend(is_call_to_act(event.kind).then(|| event.id()));
        if Some(event.time) >= own.since {
            groups.entry(fingerprint(&(event.kind, &event.change.commit, &event.what))).or_default().push(event);
        }
    }
    // Nobody has had it, so it is queued again if its cause comes back.
    for over in
        own.messages.extract_if(.., |it| is_call_to_act(it.event) && it.set.is_some() && !current.contains(&it.id))
    {
        own.reported.retain(|it| it.id != over.id);
    }

    let reported: HashMap<String, Timestamp> = own.reported.iter().map(|it| (it.id.clone(), it.time)).collect();
    let mut new = Vec::new();
    for (key, group) in &groups {
        let summarised = reported.get(key).copied();
        let fresh: Vec<_> =
            group.iter().filter(|it| Some(it.time) > summarised && !reported.contains_key(&it.id())).collect();
        let Some(last) = fresh.iter().max_by_key(|event| event.time) else { continue };
        if summarised.is_some_and(|time| now.duration_since(time) < BETWEEN_SUMMARIES) {
            counts.is_unsettled = true;
        } else if !counts.has_settled(key, fresh.len()) {
            continue;
        } else if group.len() > MAX_SETS && fresh.len() > 1 {
            own.reported.retain(|it| it.id != *key);
            own.reported.push(Reported { id: key.clone(), time: last.time });
            new.push(summary(notifier, last, &fresh));
        } else {
            own.reported.extend(fresh.iter().map(|event| Reported { id: event.id(), time: event.time }));
            new.extend(fresh.iter().map(|event| message(notifier, event)));
        }
    }
    new.sort_by_key(|message| (message.time, message.event));
    own.messages.extend(new);
    trim(own);
}

/// These ask for someone to act, and are of no use once that is over.
fn is_call_to_act(event: NotifierEvent) -> bool {
    matches!(event, NotifierEvent::AwaitingPromotion | NotifierEvent::Stalled)
}

fn title(notifier: &ConfigNotifier, event: &Event, sets: &str) -> String {
    let what = match (event.kind, &event.change.commit) {
        (NotifierEvent::Action, _) => format!("{} in {sets}", event.what),
        (_, Some(commit)) => format!("commit {} {} in {sets}", commit.short(), event.what),
        (_, None) => format!("{sets} {}", event.what),
    };
    format!("{}: {what}", notifier.context())
}

fn message(notifier: &ConfigNotifier, event: &Event) -> Message {
    let (namespace, name) = (notifier.namespace().unwrap_or_default(), event.set.name_any());
    let status = event.set.status.iter().flat_map(|status| status.all_versions());
    let is_past = event.kind == NotifierEvent::RolledBack
        && status.filter_map(|version| version.change).all(|entry| entry.change.commit != event.change.commit);
    let remark = event.change.remark().map(|remark| format!(" ({remark})")).unwrap_or_default();
    Message {
        id: event.id(),
        event: event.kind,
        time: event.time,
        commit: event.change.commit.clone(),
        author: event.change.author.clone(),
        subject: format!("{}{remark}", event.change.subject),
        title: title(notifier, event, &name),
        message: one_line(&event.why, MAX_WHY),
        command: match is_past {
            true => format!("cmset history {name} -n {namespace}"),
            false => advise(event.set, None, false).command,
        },
        namespace,
        set: Some(name),
    }
}

fn summary(notifier: &ConfigNotifier, last: &Event, all: &[&Event]) -> Message {
    let names = some_of(all.iter().filter_map(|event| event.set.metadata.name.as_deref()));
    let one = message(notifier, last);
    Message {
        set: None,
        title: title(notifier, last, &format!("{} sets", all.len())),
        message: one_line(&format!("The sets are {names}. In {}: {}", last.set.name_any(), last.why), MAX_WHY),
        command: format!("cmset status -n {}", one.namespace),
        ..one
    }
}

/// `since` moves past each event that is forgotten, or it would be found again.
fn trim(own: &mut ConfigNotifierStatus) {
    let surplus = own.messages.len().saturating_sub(MAX_MESSAGES);
    own.messages.drain(..surplus).for_each(|_| own.dropped += 1);
    own.reported.sort_by_key(|reported| reported.time);
    let surplus = own.reported.len().saturating_sub(MAX_REPORTED);
    let forgotten = own.reported.drain(..surplus).next_back();
    own.since = own.since.max(forgotten.and_then(|it| it.time.checked_add(SignedDuration::from_nanos(1)).ok()));
}
