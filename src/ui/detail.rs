//! All that the page shows of one set, but for its pods.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::checks::{self, CheckRow};
use super::commands::{self, Command};
use super::steps::{Rollout, rollouts};
use super::summary::{Change, Summary};
use super::watch::Items;
use crate::api::{
    CommitId, ConditionExt, ConditionType, ConfigHistorySpec, ConfigMapSet, ConfigMapSetStatus, ConfigRevision,
    HistoryEntry, Outcome, RecordedAction, RecordedChange, RevisionName,
};
use crate::git::commit_page;
use crate::history::up_to_date;
use crate::notification::NotifierSummary;
use crate::promotion::Promotion;

/// A stored revision.
pub struct Record {
    name: RevisionName,
    commit: Option<CommitId>,
    created: Timestamp,
}

impl Record {
    pub fn of(record: ConfigRevision) -> Option<Self> {
        let (name, created) = (record.name_any().parse().ok()?, record.creation_timestamp()?.0);
        Some(Self { name, created, commit: record.spec.commit })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(flatten)]
    summary: Summary,
    facts: Vec<(&'static str, String)>,
    /// A fault of the source that the message does not tell.
    source_trouble: Option<String>,
    commands: Vec<Command>,
    rollouts: Vec<Rollout>,
    checks: Vec<CheckRow>,
    /// How far its last change has come, if it advances a branch.
    promotion: Option<Promotion>,
    notifier_troubles: Vec<String>,
    /// Newest first.
    revisions: Vec<Revision>,
    /// What the target replaces or replaced.
    previous: Option<RevisionName>,
    /// As the status has it.
    history: Vec<Entry>,
    changes: Vec<RecordedChange>,
    actions: Vec<RecordedAction>,
    /// Why those are only what the status has.
    history_trouble: Option<String>,
    /// The address of a commit's page at the git host, up to its sha.
    commit_page: Option<String>,
    has_versions: bool,
}

/// What is known of the objects that belong with a set.
pub struct Related<'a> {
    pub records: &'a Items<Record>,
    pub history: Result<Option<&'a ConfigHistorySpec>, &'a String>,
    pub repository_url: Option<&'a String>,
    pub promotion: Option<Promotion>,
    pub notifiers: Vec<NotifierSummary>,
    pub controller_is_down: bool,
    /// The controller's pod that owns the namespace.
    pub owner: Option<String>,
}

#[derive(Serialize)]
struct Revision {
    #[serde(flatten)]
    change: Change,
    roles: Vec<String>,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    entry: HistoryEntry,
    /// Why it was rejected.
    cause: Option<String>,
}

impl Detail {
    pub fn of(set: &ConfigMapSet, related: Related, flags: &[String]) -> Self {
        let record = up_to_date(related.history.ok().flatten().cloned().unwrap_or_default(), set, Timestamp::now());
        let (summary, status) =
            (Summary::of(set).unless_down(related.controller_is_down), set.status.clone().unwrap_or_default());
        let source =
            status.condition(ConditionType::SourceReady).filter(|it| it.is_false() && it.reason != summary.reason);
        let entry = |entry: &HistoryEntry| {
            let rejection = status.rejection(&entry.revision).filter(|_| entry.outcome == Outcome::Rejected);
            Entry { entry: entry.clone(), cause: rejection.map(|rejection| rejection.cause.clone()) }
        };
        let notifiers = related.notifiers.iter().map(|it| ("notifier", format!("{} ({})", it.name, it.kind.name())));
        Self {
            facts: facts(set, &status)
                .into_iter()
                .chain(notifiers)
                .chain(related.owner.map(|pod| ("replica", pod)))
                .collect(),
            promotion: related.promotion,
            notifier_troubles: related.notifiers.iter().filter_map(NotifierSummary::trouble).collect(),
            source_trouble: source.map(|source| source.message.clone()),
            commands: commands::suggest(set, &status, related.controller_is_down, flags),
            rollouts: rollouts(set, &status),
            checks: checks::rows(set, &status),
            revisions: revisions(&status, related.records),
            previous: status.replaced_by(status.target_revision.as_ref()).cloned(),
            history: status.history.iter().map(entry).collect(),
            changes: record.changes,
            actions: record.actions,
            history_trouble: related.history.err().cloned(),
            commit_page: related.repository_url.and_then(|url| commit_page(url)),
            has_versions: !set.spec.versions.is_empty(),
            summary,
        }
    }
}

fn facts(set: &ConfigMapSet, status: &ConfigMapSetStatus) -> Vec<(&'static str, String)> {
    let source = &set.spec.source;
    let mut facts = Vec::new();
    if let Some(git) = &source.git {
        facts.extend([("repository", git.repository.clone()), git.reference.describe()]);
        facts.extend(
            status.commit.as_ref().filter(|_| git.reference.commit.is_none()).map(|at| ("at", at.short().into())),
        );
        facts.extend((!git.path.is_empty()).then(|| ("path", git.path.clone())));
        facts.extend((!git.overlays.is_empty()).then(|| ("overlays", git.overlays.join(", "))));
    }
    facts.extend(source.config_map.as_ref().map(|map| ("ConfigMap", map.name.clone())));
    facts.extend(set.spec.processing());
    facts.extend(serde_json::json!(set.spec.load.strategy).as_str().map(|name| ("load strategy", name.to_owned())));
    facts.extend(set.spec.advance.as_ref().map(|it| ("advances", format!("{}, after {}", it.branch, it.after))));
    facts.extend(status.next_window_at.map(|time| ("next window", time.to_string())));
    facts
}

fn revisions(status: &ConfigMapSetStatus, records: &Items<Record>) -> Vec<Revision> {
    let mut roles = vec![(&status.target_revision, "target".to_owned()), (&status.stable_revision, "stable".into())];
    roles.extend(status.versions.iter().map(|it| (&it.target_revision, format!("version {}", it.name))));
    roles.extend(status.versions.iter().map(|it| (&it.stable_revision, format!("stable of {}", it.name))));
    roles.extend(status.pins.iter().map(|pin| (&pin.revision, "pinned".into())));
    roles.dedup();
    let mut stored: Vec<_> = records.values().collect();
    stored.sort_by_key(|record| std::cmp::Reverse(record.created));

    let names = status.history.iter().map(|entry| &entry.revision);
    let names = names.chain(roles.iter().filter_map(|(name, _)| name.as_ref()));
    let mut revisions = Vec::<Revision>::new();
    for name in names.chain(stored.iter().map(|record| &record.name)) {
        if revisions.iter().any(|known| known.change.revision.as_ref() == Some(name)) {
            continue;
        }
        let mut change = Change::to(name, status);
        change.commit = change.commit.or_else(|| records.get(name.as_str())?.commit.clone());
        let own = roles.iter().filter(|(named, _)| named.as_ref() == Some(name)).map(|(_, role)| role.clone());
        let mut roles: Vec<_> = own.collect();
        if !roles.is_empty() && status.rejection(name).is_some() {
            roles.push("rejected".into());
        }
        revisions.push(Revision { change, roles });
    }
    revisions
}
