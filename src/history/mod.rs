//! A set's long record, as a pure function of the statuses that it has had. Taking one in twice changes nothing, so
//! a new replica, and anyone who reads the record, can bring it up to date from the set alone.

mod actions;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use kube::ResourceExt;

pub use self::actions::{Signed, asked_for, freeze_asked_for, is_pin, pin_of};
use crate::api::{
    Change, ConfigHistorySpec, ConfigMapSet, ConfigMapSetStatus, FreezeStatus, HistoryEntry, Outcome, Period,
    RecordedAction, RecordedChange, Refusal, RevisionName, Times, keys,
};
use crate::rollout::clip;

/// With the limits on texts, these keep the object below what the API server takes, even if every byte is escaped.
const MAX_CHANGES: usize = 200;
const MAX_ACTIONS: usize = 200;
const MAX_PERIODS: usize = 1000;
const MAX_AUTHOR: usize = 60;
const MAX_SUBJECT: usize = 120;
const MAX_CAUSE: usize = 280;

/// What a set shows at one moment, of what the record keeps.
#[derive(PartialEq)]
pub struct Snapshot {
    /// Oldest first.
    changes: Vec<RecordedChange>,
    /// The versions beside the main one, with their stable revisions.
    stable: Vec<(String, RevisionName)>,
    /// Each revision that is in a pod, and since when; absent while no pod has reported.
    running: Option<Vec<(RevisionName, Timestamp)>>,
    pub actions: Vec<RecordedAction>,
    freeze: Option<FreezeStatus>,
    pin: Option<String>,
    /// The reason for a pin, which only the webhook takes away.
    reason: Option<String>,
}

impl Snapshot {
    /// `signed` are the actions whose users the webhook saw. Absent until the set has been planned.
    pub fn of(set: &ConfigMapSet, signed: Vec<RecordedAction>) -> Option<Self> {
        let status = set.status.as_ref().filter(|status| status.observed_generation > 0)?;
        let main = status.history.iter().rev().map(|entry| given(None, entry, status));
        let versions = status.versions.iter().filter_map(|it| Some(given(Some(&it.name), it.change.as_ref()?, status)));
        let refusals = status.refused.iter().filter(|refusal| refusal.first_commit.is_some()).map(refused);
        let running = status.running.iter().map(|running| (running.revision.clone(), running.since));
        Some(Self {
            changes: main.chain(versions).chain(refusals).collect(),
            stable: status
                .versions
                .iter()
                .filter_map(|it| Some((it.name.clone(), it.stable_revision.clone()?)))
                .collect(),
            running: (status.ready_replicas == 0 || !status.running.is_empty()).then(|| running.collect()),
            actions: signed.into_iter().chain(actions::answered(set)).collect(),
            freeze: status.freeze.clone(),
            pin: pin_of(set).cloned(),
            reason: set.annotations().get(keys::REASON).cloned(),
        })
    }

    /// Whether a refused commit or a version's change has left the status, from which a new owner catches up.
    pub fn omits_a_change_of(&self, earlier: &Self) -> bool {
        let is_shown = |old: &RecordedChange| {
            self.changes.iter().any(|new| (&new.version, &new.change.commit) == (&old.version, &old.change.commit))
        };
        earlier.changes.iter().any(|old| (old.version.is_some() || old.revision.is_none()) && !is_shown(old))
    }

    /// `now` is when the set was seen like this.
    pub fn add_to(&self, record: &mut ConfigHistorySpec, now: Timestamp) {
        self.add_changes(&mut record.changes);
        self.actions.iter().for_each(|action| actions::add(&mut record.actions, action));
        // The pin of a set that is new to the record was no action.
        let before = std::mem::replace(&mut record.pin, self.pin.clone());
        if record.since.is_some() {
            actions::explain_pin(&mut record.actions, (before, self.pin.clone()), self.reason.as_deref(), now);
        }
        if let Some(freeze) = &self.freeze {
            actions::explain_freeze(&mut record.actions, freeze);
        }
        record.actions.sort_by_key(|action| std::cmp::Reverse(action.time));
        record.actions.truncate(MAX_ACTIONS);
        self.add_periods(record, now);
    }

    fn add_changes(&self, changes: &mut Vec<RecordedChange>) {
        // One that the set no longer shows has been overtaken.
        changes
            .iter_mut()
            .filter(|it| it.outcome == Outcome::Progressing)
            .for_each(|it| it.outcome = Outcome::Superseded);
        for new in &self.changes {
            let earlier =
                |old: &&mut RecordedChange| old.version == new.version && old.times.seen_at <= new.times.seen_at;
            let is_same =
                |old: &&mut RecordedChange| old.revision == new.revision && old.change.commit == new.change.commit;
            let mut earlier =
                changes.iter_mut().filter(earlier).filter(|old| new.revision.is_none() || old.revision.is_some());
            let known = match new.times.seen_at {
                // A set that lost its status sees its last change anew.
                Some(_) => earlier
                    .next()
                    .filter(|old| is_same(old) || (old.revision.is_some() && old.revision == new.revision)),
                None => earlier.find(is_same),
            };
            match known {
                Some(old) => update(old, new),
                None => {
                    let at = changes.partition_point(|old| old.times.seen_at > new.times.seen_at);
                    changes.insert(at, new.clone());
                }
            }
        }
        for (version, stable) in &self.stable {
            let newest = changes
                .iter_mut()
                .find(|it| it.version.as_ref() == Some(version) && it.revision.as_ref() == Some(stable));
            if let Some(change) = newest.filter(|it| it.outcome == Outcome::Superseded) {
                change.outcome = Outcome::Stable;
            }
        }
        changes.truncate(MAX_CHANGES);
    }

    fn add_periods(&self, record: &mut ConfigHistorySpec, now: Timestamp) {
        let oldest = self
            .running
            .iter()
            .flatten()
            .map(|(_, since)| *since)
            .chain(self.changes.iter().filter_map(|it| it.times.seen_at));
        record.since.get_or_insert(oldest.fold(now, Ord::min));
        let Some(running) = &self.running else { return };
        let periods = &mut record.periods;
        for period in periods.iter_mut().filter(|period| period.until.is_none()) {
            period.until = running.iter().all(|(revision, _)| *revision != period.revision).then_some(now);
        }
        for (revision, since) in running {
            if !periods.iter().any(|period| period.revision == *revision && period.until.is_none()) {
                periods.insert(0, Period { revision: revision.clone(), from: *since, until: None });
            }
        }
        while let Some(at) =
            periods.iter().rposition(|period| period.until.is_some()).filter(|_| periods.len() > MAX_PERIODS)
        {
            record.since = record.since.max(periods.remove(at).until);
        }
    }
}

fn update(old: &mut RecordedChange, new: &RecordedChange) {
    if old.times.seen_at == new.times.seen_at {
        old.times = new.times;
    }
    if old.outcome != new.outcome {
        let earlier = match old.outcome {
            Outcome::Rejected => old.cause.take().map(|it| clip(&format!("rejected before a retry: {it}"), MAX_CAUSE)),
            _ => old.cause.take(),
        };
        (old.outcome, old.cause) = (new.outcome, new.cause.clone().or(earlier));
    }
}

fn shortened(change: &Change) -> Change {
    Change { author: clip(&change.author, MAX_AUTHOR), subject: clip(&change.subject, MAX_SUBJECT), ..change.clone() }
}

fn given(version: Option<&String>, entry: &HistoryEntry, status: &ConfigMapSetStatus) -> RecordedChange {
    let rejection = status.rejection(&entry.revision).filter(|_| entry.outcome == Outcome::Rejected);
    RecordedChange {
        version: version.cloned(),
        change: shortened(&entry.change),
        revision: Some(entry.revision.clone()),
        outcome: entry.outcome,
        cause: rejection.map(|rejection| clip(&rejection.cause, MAX_CAUSE)),
        times: entry.times,
    }
}

fn refused(refusal: &Refusal) -> RecordedChange {
    RecordedChange {
        version: refusal.version.clone(),
        change: shortened(&refusal.change),
        revision: None,
        outcome: Outcome::Refused,
        cause: Some(clip(&format!("{}: {}", refusal.reason, refusal.message), MAX_CAUSE)),
        times: Times { seen_at: Some(refusal.since), ..Times::default() },
    }
}

/// The record with what the set shows now, which the controller may not have written yet.
pub fn up_to_date(mut record: ConfigHistorySpec, set: &ConfigMapSet, now: Timestamp) -> ConfigHistorySpec {
    if let Some(snapshot) = Snapshot::of(set, Vec::new()) {
        snapshot.add_to(&mut record, now);
    }
    record
}

/// The revisions that pods ran at `time`, each with the newest change that had given it by then.
pub fn running_at(record: &ConfigHistorySpec, time: Timestamp) -> Vec<(&Period, Option<&RecordedChange>)> {
    let periods =
        record.periods.iter().filter(|period| period.from <= time && period.until.is_none_or(|until| time < until));
    let change = |period: &Period| {
        let mut earlier = record.changes.iter().filter(|change| change.times.seen_at <= Some(time));
        earlier.find(|change| change.revision.as_ref() == Some(&period.revision))
    };
    periods.map(|period| (period, change(period))).collect()
}
