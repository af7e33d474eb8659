//! `cmset history`

use jiff::Timestamp;
use serde_json::json;

use super::flags::SetArgs;
use super::terminal::{self, Row, Style, ago, plain, table};
use crate::api::{ConfigMapSetStatus, HistoryEntry, Outcome};
use crate::revision::one_line;

pub fn run(args: &SetArgs) -> anyhow::Result<()> {
    let status = args.run(async |remote| remote.get().await)?.status.unwrap_or_default();
    if args.wants_json() {
        let ConfigMapSetStatus { history, target_revision, stable_revision, rejected, .. } = status;
        return terminal::print(&terminal::json(&json!({
            "set": args.set,
            "targetRevision": target_revision,
            "stableRevision": stable_revision,
            "history": history,
            "rejected": rejected,
        }))?);
    }
    if status.history.is_empty() {
        return terminal::print(&format!("{0} has no revision yet; `cmset status {0}` says why\n", args.set));
    }
    terminal::print(&render(&status, Timestamp::now()))
}

fn render(status: &ConfigMapSetStatus, now: Timestamp) -> String {
    let stable = status.history.iter().position(|entry| Some(&entry.revision) == status.stable_revision.as_ref());
    let row = |(at, entry): (usize, &HistoryEntry)| -> Row {
        let roles = [(at == 0, "target"), (Some(at) == stable, "stable")];
        let roles: Vec<_> = roles.into_iter().filter_map(|(holds, role)| holds.then_some(role)).collect();
        let style = match entry.outcome {
            Outcome::Progressing => Style::Yellow,
            Outcome::Stable => Style::Green,
            Outcome::Rejected | Outcome::Refused => Style::Red,
            Outcome::Superseded => Style::Faint,
        };
        vec![
            plain(entry.change.commit.as_ref().map_or("", |commit| commit.short())),
            plain(&entry.revision),
            (style, format!("{:?}", entry.outcome)),
            (Style::Bold, roles.join(", ")),
            plain(ago(entry.change.time, now)),
            plain(one_line(&entry.change.author, 24)),
            plain(&entry.change.subject),
        ]
    };
    let rows: Vec<_> = status.history.iter().enumerate().map(row).collect();
    table(&["COMMIT", "REVISION", "OUTCOME", "NOW", "WHEN", "AUTHOR", "SUBJECT"], &rows)
}
