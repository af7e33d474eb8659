//! Bounded wording for the status.

use crate::api::{Change, RevisionName};

pub const MAX_MESSAGE: usize = 2048;
const NAMES_SHOWN: usize = 3;

/// At most `limit` bytes of `text`, on one line.
pub fn clip(text: &str, limit: usize) -> String {
    let text = text.trim();
    let (kept, mark) = match text.len() <= limit {
        true => (text, ""),
        false => (&text[..text.floor_char_boundary(limit.saturating_sub(3))], "..."),
    };
    kept.replace(char::is_control, " ") + mark
}

pub fn count(number: usize) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

pub fn pods(number: usize) -> String {
    format!("{number} {}", if number == 1 { "pod" } else { "pods" })
}

/// Such as `5 pods (a, b, c, ...)`. Sorted, so that the order of the input cannot change the status.
pub fn named<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let mut names: Vec<_> = names.into_iter().collect();
    names.sort_unstable();
    let more = if names.len() > NAMES_SHOWN { ", ..." } else { "" };
    let shown = names[..names.len().min(NAMES_SHOWN)].join(", ");
    (!names.is_empty()).then(|| format!("{} ({shown}{more})", pods(names.len())))
}

pub fn content(change: Option<&Change>, revision: &RevisionName) -> String {
    let remark = change.and_then(Change::remark).map(|remark| format!(", {remark}")).unwrap_or_default();
    match change.and_then(|change| change.commit.as_ref()) {
        Some(commit) => format!("commit {} ({revision}{remark})", commit.short()),
        None => format!("revision {revision}"),
    }
}
