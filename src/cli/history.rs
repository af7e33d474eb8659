//! `cmset history`

use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;

use super::cluster::SetClient;
use super::flags::SetArgs;
use super::terminal::{self, Row, Style, plain, table, warn};
use crate::api::{
    ConfigHistory, ConfigHistorySpec, ConfigMapSet, ConfigMapSetStatus, Outcome, RecordedAction, RecordedChange,
};
use crate::history::{is_pin, running_at, up_to_date};
use crate::revision::one_line;

/// How often, and how far apart, the record is read while it lacks an action that the set shows.
const LOOKS: usize = 8;
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: SetArgs,
    /// Say what the pods ran at this time, such as 2026-03-01T02:30:00Z, or this long ago, such as 90m
    #[arg(long, value_name = "TIME", value_parser = moment)]
    at: Option<Timestamp>,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = text.parse().ok().and_then(|ago: crate::api::Duration| Timestamp::now().checked_sub(ago.0).ok());
    let cure = "give a time with its zone, such as 2026-03-01T02:30:00Z or \"2026-03-01 03:30+01:00\", or a duration such as 90m";
    ago.or(text.parse().ok()).ok_or(cure)
}

pub fn run(Args { target, at }: &Args) -> anyhow::Result<()> {
    let (set, record) = target.run(read)?;
    let (name, status) = (&target.set, set.status.unwrap_or_default());
    if let Some(time) = at {
        return what_ran(target, &record, *time);
    }
    if target.wants_json() {
        let ConfigMapSetStatus { history, target_revision, stable_revision, rejected, .. } = status;
        return terminal::print(&terminal::json(&json!({
            "set": name,
            "targetRevision": target_revision,
            "stableRevision": stable_revision,
            "history": history,
            "rejected": rejected,
            "changes": record.changes,
            "actions": record.actions,
        }))?);
    }
    if record.changes.is_empty() && record.actions.is_empty() {
        let namespace = set.metadata.namespace.unwrap_or_default();
        return terminal::print(&format!(
            "{name} has no revision yet; `cmset status {name} -n {namespace}` says why\n"
        ));
    }
    terminal::print(&render(&record, &status))
}

/// The record comes first, so that the set is never the older of the two.
async fn read(client: &SetClient) -> anyhow::Result<(ConfigMapSet, ConfigHistorySpec)> {
    let records = client.cluster.api::<ConfigHistory>();
    let mut looks = 0;
    loop {
        let stored = client.cluster.call(records.get_opt(&client.name)).await;
        let set = client.get().await?;
        let stored =
            stored.inspect_err(|error| warn(&format!("only what the set's status keeps is shown, as {error:#}")));
        let stored = stored.ok().flatten().map(|record| record.spec);
        let record = up_to_date(stored.clone().unwrap_or_default(), &set, Timestamp::now());
        looks += 1;
        if looks == LOOKS || stored.is_none_or(|stored| stored.actions == record.actions) {
            return Ok((set, record));
        }
        tokio::time::sleep(POLL).await;
    }
}

fn stamp(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn commit_of(change: Option<&RecordedChange>) -> (Style, String) {
    plain(change.and_then(|it| it.change.commit.as_ref()).map_or("", |commit| commit.short()))
}

fn what_ran(target: &SetArgs, record: &ConfigHistorySpec, time: Timestamp) -> anyhow::Result<()> {
    let (name, when, ran) = (&target.set, stamp(time), running_at(record, time));
    ensure!(time <= Timestamp::now(), "{when} is in the future");
    let since = record.since.unwrap_or_else(Timestamp::now);
    ensure!(since <= time, "the record of what the pods of {name} ran begins at {since:.3}, which is after {when}");
    if target.wants_json() {
        let ran = ran
            .iter()
            .map(|(it, change)| json!({"revision": it.revision, "from": it.from, "until": it.until, "change": change}));
        return terminal::print(&terminal::json(&json!({"set": name, "at": time, "running": Vec::from_iter(ran)}))?);
    }
    let rows: Vec<Row> = ran
        .iter()
        .map(|(period, change)| {
            vec![
                commit_of(*change),
                plain(&period.revision),
                plain(change.and_then(|it| it.version.as_deref()).unwrap_or_default()),
                plain(stamp(period.from)),
                plain(period.until.map_or("now".into(), stamp)),
                plain(change.map(|it| one_line(&it.change.author, 24)).unwrap_or_default()),
                plain(change.map_or("", |it| &it.change.subject)),
            ]
        })
        .collect();
    let listed = table(&["COMMIT", "REVISION", "VERSION", "FROM", "UNTIL", "AUTHOR", "SUBJECT"], &rows);
    terminal::print(&match rows.is_empty() {
        true => format!("At {when} no pod had files of {name}.\n"),
        false => format!("At {when} the pods of {name} ran:\n\n{listed}"),
    })
}

/// Each row has its time, and the notes that go below it.
type Line = (Option<Timestamp>, Row, Vec<String>);

fn render(record: &ConfigHistorySpec, status: &ConfigMapSetStatus) -> String {
    let mut roles = Vec::new();
    for version in status.all_versions() {
        let name = Some(version.name).filter(|name| !name.is_empty());
        for (revision, role) in [(version.target_revision, "target"), (version.stable_revision, "stable")] {
            let newest = record
                .changes
                .iter()
                .position(|it| it.version == name && revision.is_some() && it.revision == revision);
            roles.extend(newest.map(|at| (at, role)));
        }
    }
    let roles_of =
        |at: usize| roles.iter().filter(|(its, _)| *its == at).map(|(_, role)| *role).collect::<Vec<_>>().join(", ");
    let changes = record.changes.iter().enumerate().map(|(at, change)| change_line(change, roles_of(at)));
    let mut lines: Vec<Line> = changes.chain(record.actions.iter().map(action_line)).collect();
    lines.sort_by_key(|(time, ..)| std::cmp::Reverse(*time));

    let rows: Vec<Row> = lines.iter().map(|(_, row, _)| row.clone()).collect();
    let headings =
        ["COMMIT", "REVISION", "VERSION", "OUTCOME", "NOW", "WHEN", "FIRST POD", "LAST POD", "AUTHOR", "SUBJECT"];
    let notes =
        lines.iter().map(|(.., notes)| notes.iter().map(|note| format!("  {}\n", Style::Faint.paint(note))).collect());
    let notes = std::iter::once(String::new()).chain(notes);
    table(&headings, &rows).lines().zip(notes).map(|(row, notes)| format!("{row}\n{notes}")).collect()
}

fn change_line(recorded: &RecordedChange, roles: String) -> Line {
    let RecordedChange { version, change, revision, outcome, cause, times } = recorded;
    let style = match outcome {
        Outcome::Progressing => Style::Yellow,
        Outcome::Stable => Style::Green,
        Outcome::Rejected | Outcome::Refused => Style::Red,
        Outcome::Superseded => Style::Faint,
    };
    let after = |time: Option<Timestamp>| match times.seen_at.zip(time).map(|(seen, time)| time.duration_since(seen)) {
        Some(took) if took.as_secs() < 100 => plain(format!("+{:.1}s", took.as_secs_f64())),
        Some(took) => plain(format!("+{}m", took.as_mins())),
        None => plain(""),
    };
    let row = vec![
        commit_of(Some(recorded)),
        plain(revision.as_ref().map_or("", |revision| revision.as_str())),
        plain(version.as_deref().unwrap_or_default()),
        (style, format!("{outcome:?}")),
        (Style::Bold, roles),
        plain(stamp(times.seen_at.unwrap_or(change.time))),
        after(times.first_pod_at),
        after(times.last_pod_at),
        plain(one_line(&change.author, 24)),
        plain(&change.subject),
    ];
    // A refusal's cause has the remark in it.
    let remark = change.remark().filter(|_| revision.is_some());
    (times.seen_at, row, remark.into_iter().chain(cause.clone()).collect())
}

fn action_line(recorded: &RecordedAction) -> Line {
    let RecordedAction { action, subject, time, user, reason, until, nonce, result } = recorded;
    let (commit, revision) =
        if is_pin(recorded) { (format!("{subject:.7}"), "") } else { (String::new(), subject.as_str()) };
    let row = vec![
        plain(commit),
        plain(revision),
        plain(""),
        (Style::Cyan, action.clone()),
        plain(""),
        plain(stamp(*time)),
        plain(""),
        plain(""),
        plain(user.as_deref().unwrap_or("(unknown)")),
        plain(reason.as_deref().unwrap_or_default()),
    ];
    let note = nonce.as_ref().map(|_| match result {
        Some(result) if result.accepted => result.message.clone(),
        Some(result) => format!("ignored: {}", result.message),
        None => "no answer is on record".into(),
    });
    (Some(*time), row, Vec::from_iter(note.or(until.map(|until| format!("until {until}")))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_zone() {
        assert_eq!(moment("2026-03-01 03:30+01:00"), moment("2026-03-01T02:30:00Z"));
        assert!(moment("2026-03-01 03:30").is_err() && moment("90m").unwrap() < Timestamp::now());
    }
}
