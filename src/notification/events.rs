//! What one set's status says has happened to it.

use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::SourceReason::{AuthenticationFailed, DecryptionFailed, RefNotFound, RepositoryNotFound};
use crate::api::{
    Change, ConditionExt, ConditionType, ConfigMapSet, ConfigMapSetStatus, NotifierEvent, Reason, RecordedAction,
    Rejection, VersionStatus,
};
use crate::revision::fingerprint;

pub struct Event<'a> {
    pub kind: NotifierEvent,
    pub set: &'a ConfigMapSet,
    pub time: Timestamp,
    /// Tells it from the set's other events of its kind.
    key: String,
    pub change: Change,
    /// Such as `was rolled back`, said of the commit. For an action, its name.
    pub what: String,
    pub why: String,
}

impl Event<'_> {
    pub fn id(&self) -> String {
        fingerprint(&(self.set.name_any(), self.kind, &self.key))
    }
}

pub fn of_set<'a>(set: &'a ConfigMapSet, actions: &[RecordedAction]) -> Vec<Event<'a>> {
    let Some(status) = &set.status else { return Vec::new() };
    let event = |kind: NotifierEvent, time: Timestamp, change: Option<&Change>, what: &str, why: &str| {
        let change = change.cloned().unwrap_or_default();
        Event {
            kind,
            set,
            time,
            key: format!("{time} {:?}", change.commit),
            change,
            what: what.into(),
            why: why.into(),
        }
    };
    let mut all = Vec::new();
    let versions = status.all_versions();
    for entry in status.history.iter().chain(versions.iter().skip(1).filter_map(|version| version.change.as_ref())) {
        let (change, why) = (Some(&entry.change), format!("its revision is {}", entry.revision));
        all.extend(entry.times.seen_at.map(|time| event(NotifierEvent::Started, time, change, "is rolling out", &why)));
        all.extend(
            entry.times.last_pod_at.map(|it| event(NotifierEvent::RolledOut, it, change, "is on all pods", &why)),
        );
    }
    let ready = status.condition(ConditionType::Ready);
    for version in &versions {
        if let Some((time, stable)) = version.progress.stable_at.zip(version.stable_revision.as_ref()) {
            let why = format!("{stable} passed its trial");
            let stable_event = event(NotifierEvent::Stable, time, status.change_to(stable), "is stable", &why);
            all.push(Event { key: format!("{time} {stable}"), ..stable_event });
        }
        if let Some(ready) = ready.filter(|ready| ready.reason() == Reason::AwaitingPromotion)
            && set.spec.rollout.step(version.current_step).is_some_and(|step| step.manual)
            && let Some(began) = version.progress.stage_started_at
        {
            let (time, change) = (version.progress.reached_at.unwrap_or(began), change_of(version));
            let waits = event(NotifierEvent::AwaitingPromotion, time, change, "waits for promotion", &ready.message);
            all.push(Event { key: format!("{began} {}", version.name), ..waits });
        }
    }
    for refusal in status.refused.iter().filter(|refusal| refusal.first_commit.is_some()) {
        let why = format!("{}: {}", refusal.reason, refusal.message);
        all.push(event(NotifierEvent::Refused, refusal.since, Some(&refusal.change), "was refused", &why));
    }
    for (rejection, time) in status.rejected.iter().filter_map(|rejection| Some((rejection, rejection.at?))) {
        let bare = Change { commit: rejection.commit.clone(), ..Change::default() };
        let change = status.change_to(&rejection.revision).filter(|it| it.commit == bare.commit).unwrap_or(&bare);
        all.push(event(NotifierEvent::RolledBack, time, Some(change), fate(set, status, rejection), &rejection.cause));
    }
    if let Some(stalled) = status.condition(ConditionType::Stalled).filter(|stalled| stalled.is_true()) {
        let (time, why) = (stalled.last_transition_time.0, format!("{}: {}", stalled.reason, stalled.message));
        let at_fault =
            |it: &&VersionStatus| it.progress.failing_since.is_some() || it.target_revision != it.stable_revision;
        let change = match stalled.reason() {
            Reason::RolledBack | Reason::RolloutHalted => None,
            Reason::Source(_) if status.refused.iter().any(|refusal| refusal.first_commit.is_some()) => None,
            Reason::FailingAfterChange | Reason::ProgressDeadlineExceeded | Reason::AnalysisInconclusive => {
                Some(versions.iter().find(at_fault).and_then(change_of))
            }
            _ => Some(None),
        };
        let stall = change.map(|change| event(NotifierEvent::Stalled, time, change, "has stalled", &why));
        all.extend(stall.map(|stall| Event { key: format!("{time} {}", stalled.reason), ..stall }));
    }
    // These stall no set, but no commit reaches it until someone acts. A new set may still wait for its branch.
    if let Some(source) = status.condition(ConditionType::SourceReady).filter(|source| source.is_false())
        && matches!(
            source.reason(),
            Reason::Source(AuthenticationFailed | RefNotFound | RepositoryNotFound | DecryptionFailed)
        )
        && status.target_revision.is_some()
        && status.refused.iter().all(|refusal| refusal.first_commit.is_none())
    {
        let (time, why) = (source.last_transition_time.0, format!("{}: {}", source.reason, source.message));
        let stall = event(NotifierEvent::Stalled, time, None, "gets no commits", &why);
        all.push(Event { key: format!("{time} {}", source.reason), ..stall });
    }
    let advanced = status.condition(ConditionType::Advanced).filter(|it| it.reason().is_failed_push());
    // A push that fails once for want of a server is soon tried again.
    if let Some((advanced, advance)) =
        advanced.filter(|it| it.reason() != Reason::PushFailed).zip(status.advance.as_ref())
        && let Some((revision, since)) = advance.revision.as_ref().zip(advance.since)
    {
        let (time, why) =
            (since.max(advanced.last_transition_time.0), format!("{}: {}", advanced.reason, advanced.message));
        let stall = event(NotifierEvent::Stalled, time, status.change_to(revision), "cannot be advanced", &why);
        all.push(Event { key: format!("{revision} {}", advanced.reason), ..stall });
    }
    for action in actions {
        let user = action.user.as_ref().map(|user| format!(" by {user}")).unwrap_or_default();
        let reason = action.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let why = format!("{} of {}{user}{reason}", action.action, action.subject);
        let change = action.subject.parse().ok().and_then(|revision| status.change_to(&revision));
        let key = format!("{} {} {}", action.time, action.action, action.subject);
        all.push(Event { key, ..event(NotifierEvent::Action, action.time, change, &action.action, &why) });
    }
    all
}

fn change_of(version: &VersionStatus) -> Option<&Change> {
    version.change.as_ref().map(|entry| &entry.change)
}

fn fate(set: &ConfigMapSet, status: &ConfigMapSetStatus, rejection: &Rejection) -> &'static str {
    match (rejection.requested || set.spec.rollout.auto_rollback) && status.stable_revision.is_some() {
        true => "was rolled back",
        false => "was rejected, and is still on its pods",
    }
}
