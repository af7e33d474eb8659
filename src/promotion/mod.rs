//! How far a commit has come: merged, on trial, stable, advanced, and stable in the sets that follow that branch.
//! It reads only the sets' statuses, so those may come from several clusters.

#[cfg(test)]
mod tests;

use kube::ResourceExt;
use serde::Serialize;

use crate::api::{
    Advanced, Change, CommitId, ConditionExt, ConditionType, ConfigMapSet, ConfigMapSetStatus, HistoryEntry, Outcome,
    Refusal,
};

/// How many branches in a row a commit is followed through.
const MAX_BRANCHES: usize = 4;

/// A set in one of the clusters.
pub struct Place<'a> {
    pub context: Option<&'a str>,
    pub set: &'a ConfigMapSet,
    /// The same text for each spelling of its repository's URL; absent if that may not be read.
    pub repository: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Promotion {
    pub commit: CommitId,
    pub author: String,
    pub subject: String,
    pub stages: Vec<Stage>,
    /// The UIDs of the sets in its stages.
    #[serde(skip)]
    pub sets: Vec<String>,
}

pub const ON_TRIAL: &str = "on trial";
pub const ADVANCED: &str = "advanced";

#[derive(Debug, Serialize)]
pub struct Stage {
    /// `merged`, `on trial`, `stable` or `advanced`.
    pub name: &'static str,
    /// A branch, or a set as `namespace/name`, after its context if there is one.
    pub place: String,
    pub state: State,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Done,
    Now,
    Later,
    Failed,
}

/// Where a set's status has a commit.
#[derive(Clone, Copy)]
enum Position<'a> {
    Refused(&'a Refusal),
    /// It waits for the rollout under way.
    Next,
    /// In the history, at this index.
    Entry(usize),
}

impl Place<'_> {
    pub fn name(&self) -> String {
        let context = self.context.map(|context| format!("{context}: ")).unwrap_or_default();
        format!("{context}{}/{}", self.set.namespace().unwrap_or_default(), self.set.name_any())
    }

    /// Whether it follows the branch that `other` advances.
    pub fn follows(&self, other: &Place) -> bool {
        let followed = self.set.spec.source.git.as_ref().and_then(|git| git.reference.followed_branch());
        other.set.spec.advance.as_ref().is_some_and(|advance| Some(advance.branch.as_str()) == followed)
            && self.repository.as_ref().zip(other.repository.as_ref()).is_none_or(|(own, its)| own == its)
            && !self.is(other)
    }

    fn is(&self, other: &Place) -> bool {
        let (own, its) = (&self.set.metadata, &other.set.metadata);
        (&own.name, &own.namespace, self.context) == (&its.name, &its.namespace, other.context)
    }
}

/// Of the commit `sha`, or else of the set's last change. Absent if the set's status does not name it.
pub fn trace(place: &Place, sha: Option<&str>, all: &[Place]) -> Option<Promotion> {
    let (status, git) = place.set.status.as_ref().zip(place.set.spec.source.git.as_ref())?;
    let (position, change) = find(status, sha)?;
    let (kind, name) = git.reference.describe();
    let later = sha.filter(|sha| !change.commit.as_ref().is_some_and(|commit| commit.matches(sha)));
    let remark = later.map(|sha| format!("commit {sha:.7} came after it, and changed none of this set's files"));
    let mut stages = vec![stage("merged", format!("{kind} {name}"), (State::Done, remark.unwrap_or_default()))];
    let verdict = verdict(status, position);
    let stable = match &verdict {
        (State::Done, _) => verdict.clone(),
        _ => (State::Later, String::new()),
    };
    let trial = if verdict.0 == State::Done { (State::Done, String::new()) } else { verdict };
    stages.extend([stage(ON_TRIAL, place.name(), trial), stage("stable", place.name(), stable)]);
    let commit = change.commit?;
    let unlisted = Vec::from_iter(all.iter().filter(|other| !other.is(place)));
    let (arrivals, sets) = (arrivals((place, position), &commit, all), Vec::from_iter(place.set.uid()));
    let mut onward = Onward { commit: &commit, arrivals, unlisted, stages, sets };
    onward.add(place, Some(position), MAX_BRANCHES);
    let Onward { stages, sets, .. } = onward;
    Some(Promotion { commit, author: change.author, subject: change.subject, stages, sets })
}

fn stage(name: &'static str, place: String, (state, message): (State, String)) -> Stage {
    Stage { name, place, state, message }
}

fn find<'a>(status: &'a ConfigMapSetStatus, sha: Option<&str>) -> Option<(Position<'a>, Change)> {
    let is_it = |change: &Change| sha.is_none_or(|sha| change.matches(sha).is_some());
    let refusal = status.refusal().filter(|refusal| refusal.first_commit.is_some() && is_it(&refusal.change));
    let next = status.progress.next.as_ref().map(|next| Change { commit: next.commit.clone(), ..Change::default() });
    let entry = status.history.iter().enumerate().find(|(_, entry)| is_it(&entry.change));
    refusal
        .map(|refusal| (Position::Refused(refusal), refusal.change.clone()))
        .or(next.filter(is_it).map(|change| (Position::Next, change)))
        .or(entry.map(|(at, entry)| (Position::Entry(at), entry.change.clone())))
}

/// Whether the commit is stable in this set.
fn verdict(status: &ConfigMapSetStatus, position: Position) -> (State, String) {
    let message = |kind: ConditionType| status.condition(kind).map(|it| it.message.clone()).unwrap_or_default();
    let at = match position {
        Position::Refused(refusal) => return (State::Failed, format!("refused: {}", refusal.message)),
        Position::Next => return (State::Later, "it waits for the rollout under way".into()),
        Position::Entry(at) => at,
    };
    let Some(entry) = status.history.get(at) else { return (State::Later, String::new()) };
    match entry.outcome {
        Outcome::Rejected => {
            let cause = status.rejection(&entry.revision).map(|rejection| format!(": {}", rejection.cause));
            (State::Failed, format!("rejected{}", cause.unwrap_or_default()))
        }
        Outcome::Stable if at == 0 && status.progress.failing_since.is_some() => {
            (State::Failed, message(ConditionType::Stalled))
        }
        Outcome::Stable => (State::Done, String::new()),
        _ if at == 0 => (State::Now, message(ConditionType::Ready)),
        _ => match status.verdict_after(at) {
            Some((later, true)) => (State::Done, format!("as part of {}", name_of(later))),
            Some((later, false)) => {
                (State::Failed, format!("overtaken, and then undone or rejected by {}", name_of(later)))
            }
            None => (State::Now, "overtaken by a later commit, which is on trial".into()),
        },
    }
}

fn name_of(entry: &HistoryEntry) -> String {
    entry.change.name().unwrap_or_else(|| entry.revision.to_string())
}

/// What a set has done with a commit towards the branch that it advances.
struct Handover<'a> {
    commit: &'a CommitId,
    is_stable: bool,
    /// The set's changes that have the commit.
    since: &'a [HistoryEntry],
    /// The set's last push, if that has the commit.
    last: Option<&'a Advanced>,
}

impl<'a> Handover<'a> {
    fn new(status: &'a ConfigMapSetStatus, position: Option<Position>, commit: &'a CommitId) -> Self {
        let is_stable = position.is_some_and(|position| verdict(status, position).0 == State::Done);
        let since: &[HistoryEntry] = match position {
            Some(Position::Entry(at)) if is_stable => status.history.get(..=at).unwrap_or_default(),
            // It may have been pushed before it failed.
            Some(Position::Entry(at)) => status.history.get(at..=at).unwrap_or_default(),
            _ => &[],
        };
        let last = status.advance.as_ref().and_then(|advance| advance.last.as_ref());
        let last = last
            .filter(|last| since.iter().any(|it| it.revision == last.revision && it.times.seen_at <= Some(last.at)));
        Self { commit, is_stable, since, last }
    }

    /// Without the repository, a commit is known to have this one only if this set has named it since.
    fn arrival_at<'b>(&self, follower: &Place<'b>) -> Option<Position<'b>> {
        let has_it = |other: &CommitId| {
            other == self.commit
                || self.last.is_some_and(|last| last.commit == *other)
                || self.since.iter().any(|entry| entry.change.matches(other.as_str()).is_some())
        };
        arrival(follower.set.status.as_ref()?, &has_it)
    }
}

type Arrivals<'a> = Vec<(&'a Place<'a>, Position<'a>)>;

/// The sets that the commit has reached from the first. Of several that advance a branch, any may have brought it.
fn arrivals<'a>(first: (&'a Place<'a>, Position<'a>), commit: &CommitId, all: &'a [Place<'a>]) -> Arrivals<'a> {
    let (mut found, mut unvisited) = (vec![first], vec![first]);
    while let Some((place, position)) = unvisited.pop() {
        let Some(status) = &place.set.status else { continue };
        let handover = Handover::new(status, Some(position), commit);
        for follower in all.iter().filter(|other| other.follows(place)) {
            if !found.iter().any(|(known, _)| known.is(follower))
                && let Some(position) = handover.arrival_at(follower)
            {
                found.push((follower, position));
                unvisited.push((follower, position));
            }
        }
    }
    found
}

/// The stages after a commit's first set. Each set is listed once, though several may advance its branch.
struct Onward<'a> {
    commit: &'a CommitId,
    arrivals: Arrivals<'a>,
    unlisted: Vec<&'a Place<'a>>,
    stages: Vec<Stage>,
    sets: Vec<String>,
}

impl Onward<'_> {
    /// Adds the stages after `place`, which has the commit at `position`, if it has it at all.
    fn add(&mut self, place: &Place, position: Option<Position>, depth: usize) {
        let Some((status, spec)) = place.set.status.as_ref().zip(place.set.spec.advance.as_ref()).filter(|_| depth > 0)
        else {
            return;
        };
        let handover = Handover::new(status, position, self.commit);
        let advanced = match (handover.last, status.condition(ConditionType::Advanced).filter(|_| handover.is_stable)) {
            (Some(last), _) => (State::Done, format!("it has commit {}", last.commit.short())),
            (None, Some(why)) if why.reason().is_failed_push() => (State::Failed, why.message.clone()),
            (None, Some(why)) => (State::Now, why.message.clone()),
            (None, None) => (State::Later, String::new()),
        };
        self.stages.push(stage(ADVANCED, format!("branch {}", spec.branch), advanced));

        let followers: Vec<&Place> = self.unlisted.extract_if(.., |other| other.follows(place)).collect();
        for follower in followers {
            let known = self.arrivals.iter().find(|(known, _)| known.is(follower));
            let position = known.map(|(_, position)| *position).or_else(|| handover.arrival_at(follower));
            let state = match (follower.set.status.as_ref().zip(position), handover.last) {
                (Some((its, position)), _) => verdict(its, position),
                (None, Some(_)) => (State::Now, "the commit has not arrived".into()),
                (None, None) => (State::Later, String::new()),
            };
            self.stages.push(stage("stable", follower.name(), state));
            self.sets.extend(follower.set.uid());
            self.add(follower, position, depth - 1);
        }
    }
}

/// The first of the set's changes that has the commit.
fn arrival<'a>(status: &'a ConfigMapSetStatus, has_it: &dyn Fn(&CommitId) -> bool) -> Option<Position<'a>> {
    let brings = |change: &Change| change.commit.iter().chain(&change.tip).any(has_it);
    let entry = status.history.iter().rposition(|entry| brings(&entry.change)).map(Position::Entry);
    let refusal = status.refusal().filter(|refusal| brings(&refusal.change)).map(Position::Refused);
    let next =
        status.progress.next.iter().filter_map(|next| next.commit.as_ref()).any(has_it).then_some(Position::Next);
    // The commit may have changed none of this set's files.
    let unchanged = status.commit.iter().any(has_it).then_some(Position::Entry(0));
    entry.or(refusal).or(next).or(unchanged)
}
