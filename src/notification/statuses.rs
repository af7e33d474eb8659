//! Brings a notifier's commit statuses up to date with its sets. Each keeps only its newest state, so a host that is
//! back gets no stale ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::SignedDuration;

use super::commit_states::{self, NEVER_RUN, NO_PODS, Observed};
use super::counts::{Counts, MAX_SETS, some_of};
use crate::api::CommitState::{self, Failure, Overtaken, Pending, Success};
use crate::api::{CommitId, CommitStatus, ConditionType, ConfigMapSet, ConfigNotifierStatus, NotifierType};

pub const MAX_STATUSES: usize = 400;
const FAILED_SO_FAR: &str = "Failed in some sets, and still rolling out in others";

pub fn queue_statuses(
    kind: NotifierType,
    sets: &[Arc<ConfigMapSet>],
    own: &mut ConfigNotifierStatus,
    counts: &mut Counts,
) {
    counts.begin_look();
    let mut by_commit = BTreeMap::<CommitId, Vec<Observed>>::new();
    for observed in sets.iter().flat_map(|set| commit_states::of_set(set, kind)) {
        by_commit.entry(observed.status.commit.clone()).or_default().push(observed);
    }
    let mut summarised = Vec::new();
    for known in &mut own.statuses {
        let of_commit = by_commit.get(&known.commit).map_or(&[][..], Vec::as_slice);
        let summary = summary(of_commit).filter(|_| known.set.is_none());
        summarised.extend(known.set.is_none().then(|| known.commit.clone()));
        match summary.as_ref().or(of_commit.iter().find(|it| it.status.set == known.set)) {
            Some(observed) => update(known, observed),
            None if known.state == Pending && !sets.iter().any(|set| may_find_again(set, known)) => {
                (known.state, known.description, known.queued) =
                    (Overtaken, "Overtaken before its trial ended".into(), true);
            }
            None => {}
        }
    }
    let mut added = Vec::new();
    for (commit, of_commit) in by_commit.iter().filter(|(commit, _)| !summarised.contains(commit)) {
        let is_new = |status: &&CommitStatus| {
            Some(status.time) >= own.since
                && !own.statuses.iter().any(|it| (&it.commit, &it.set) == (commit, &status.set))
        };
        let new: Vec<_> = of_commit.iter().map(|it| &it.status).filter(is_new).collect();
        if new.is_empty() || !counts.has_settled(commit.as_str(), of_commit.len()) {
            continue;
        }
        match of_commit.len() > MAX_SETS {
            true => added.extend(summary(of_commit).map(|it| it.status)),
            false => added.extend(new.into_iter().cloned()),
        }
    }
    added.sort_by_key(|status| status.time);
    own.statuses.extend(added);
    trim(own);
}

/// While its repository gives no answer, a set does not name the commit that waits for its rollout.
fn may_find_again(set: &ConfigMapSet, known: &CommitStatus) -> bool {
    known.set.as_ref().is_none_or(|name| name.split('/').next() == set.metadata.name.as_deref())
        && set.status.as_ref().is_some_and(|it| it.is_false(ConditionType::SourceReady) && it.refused.is_empty())
}

fn update(known: &mut CommitStatus, Observed { status: new, is_current }: &Observed) {
    let knows_less = match known.state {
        Pending => false,
        // A set forgets old commits, and that pods failed on one after its trial.
        _ if new.sets < known.sets => true,
        Failure if known.description == FAILED_SO_FAR && new.state == Failure => false,
        Failure => !is_current,
        // A summary has not waited for the sets that had no pods, and only their failure changes it.
        Success => known.set.is_none() && new.sets == known.sets && new.state != Failure,
        Overtaken => false,
    };
    let has_news = new.state != known.state
        || (new.description != known.description && (new.state == Pending || new.set.is_none()));
    if has_news && !knows_less {
        *known = CommitStatus { time: known.time.max(new.time), ..new.clone() };
    }
    known.time = known.time.max(new.time);
}

/// It has numbers only once no set is pending, or each set's verdict would be another write to the host.
fn summary(of_commit: &[Observed]) -> Option<Observed> {
    let newest = &of_commit.iter().max_by_key(|it| it.status.time)?.status;
    let with = |state: CommitState| of_commit.iter().map(|it| &it.status).filter(move |it| it.state == state);
    let all = of_commit.len();
    // A set that is scaled to zero would keep it pending for ever.
    let is_idle = |status: &CommitStatus| [NO_PODS, NEVER_RUN].contains(&status.description.as_str());
    let idle = of_commit.iter().filter(|it| is_idle(&it.status)).count();
    let (state, description) = match [Failure, Pending, Overtaken].map(|it| with(it).filter(|it| !is_idle(it)).count())
    {
        _ if idle == all => with(Pending).next().map_or((Overtaken, NEVER_RUN.into()), |_| (Pending, NO_PODS.into())),
        [0, 0, 0] if idle > 0 => (Success, format!("Stable in {} of {all} sets; the others have no pods", all - idle)),
        [0, 0, 0] => (Success, format!("Stable in {all} sets")),
        [0, 0, overtaken] => (Overtaken, format!("Overtaken in {overtaken} of {all} sets, and failed in none")),
        [0, ..] => (Pending, format!("Rolling out in more than {MAX_SETS} sets")),
        [failed, 0, _] => {
            let names = some_of(with(Failure).filter_map(|it| it.set.as_deref()));
            let cause = with(Failure).next().map_or("", |it| &it.description);
            (Failure, format!("Failed in {failed} of {all} sets ({names}). {cause}"))
        }
        _ => (Failure, FAILED_SO_FAR.into()),
    };
    let (sets, branch) = (i32::try_from(all).ok(), of_commit.first()?.status.branch.clone());
    let status = CommitStatus { set: None, sets, branch, state, description, ..newest.clone() };
    Some(Observed { status, is_current: of_commit.iter().any(|it| it.is_current) })
}

/// Those that are done with go first. `since` moves past each, or it would be found again.
fn trim(own: &mut ConfigNotifierStatus) {
    let is_open = |status: &CommitStatus| status.queued || status.state == Pending;
    while own.statuses.len() > MAX_STATUSES {
        let oldest = own.statuses.iter().enumerate().min_by_key(|(_, status)| (is_open(status), status.time));
        let gone = own.statuses.remove(oldest.map_or(0, |(at, _)| at));
        own.dropped += i64::from(is_open(&gone));
        own.since = own.since.max(gone.time.checked_add(SignedDuration::from_nanos(1)).ok());
    }
}
