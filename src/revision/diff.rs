//! What changed between two revisions. The text is as committed: whoever shows it has to keep it from acting.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use super::{File, Files, decrypt, sops};

const CONTEXT_LINES: usize = 3;
const MAX_TEXT: usize = 1 << 20;
/// After this long the rest is still correct, but no longer the shortest.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FileDiff {
    pub path: String,
    /// 644 or 755; absent on the side that lacks the file.
    pub old_mode: Option<u16>,
    pub new_mode: Option<u16>,
    /// Why the bytes differ and yet there are no hunks.
    pub hidden: Option<Hidden>,
    pub hunks: Vec<Hunk>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Hidden {
    Binary,
    Encrypted,
    TooLarge,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Hunk {
    /// Such as `@@ -1,3 +1,4 @@`.
    pub header: String,
    pub lines: Vec<Line>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Line {
    /// As in a unified diff: `-`, `+`, a space, or `\` for the note that the line before has no newline.
    pub sign: char,
    /// Without its newline.
    pub text: String,
}

/// The files that differ, in the order of their paths.
pub fn between(old: &Files, new: &Files) -> Vec<FileDiff> {
    let deadline = Instant::now() + TIMEOUT;
    let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changed = paths.into_iter().filter(|path| old.get(*path) != new.get(*path));
    changed.map(|path| of_file(path, [old.get(path), new.get(path)], deadline)).collect()
}

fn of_file(path: &str, sides: [Option<&File>; 2], deadline: Instant) -> FileDiff {
    let [old_mode, new_mode] = sides.map(|side| side.map(|file| if file.executable { 755 } else { 644 }));
    let bytes = sides.map(|side| side.map_or(&[][..], |file| &file.bytes));
    let texts = bytes.map(|bytes| std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')));
    let (hidden, hunks) = match texts {
        _ if bytes[0] == bytes[1] => (None, Vec::new()),
        _ if decrypt::plain_path(path).is_some() || bytes.into_iter().any(sops::is_encrypted) => {
            (Some(Hidden::Encrypted), Vec::new())
        }
        [Some(old), Some(new)] if old.len().max(new.len()) <= MAX_TEXT => (None, hunks(old, new, deadline)),
        [Some(_), Some(_)] => (Some(Hidden::TooLarge), Vec::new()),
        _ => (Some(Hidden::Binary), Vec::new()),
    };
    FileDiff { path: path.to_owned(), old_mode, new_mode, hidden, hunks }
}

fn hunks(old: &str, new: &str, deadline: Instant) -> Vec<Hunk> {
    // As in git, only a newline ends a line.
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().deadline(deadline).diff_slices(&old, &new);
    let mut hunks = Vec::new();
    for hunk in diff.unified_diff().context_radius(CONTEXT_LINES).iter_hunks() {
        let mut lines = Vec::new();
        for change in hunk.iter_changes() {
            let sign = match change.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            let text = change.value().strip_suffix('\n');
            lines.push(Line { sign, text: text.unwrap_or(change.value()).to_owned() });
            lines.extend(text.is_none().then(|| Line { sign: '\\', text: " No newline at end of file".into() }));
        }
        hunks.push(Hunk { header: hunk.header().to_string(), lines });
    }
    hunks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::revision::text_files;

    #[test]
    fn changed_lines_come_with_their_context() {
        let old = text_files(&[("a", "1\n2\n3\n4\n5\n6\n"), ("same", "x")]);
        let diffs = between(&old, &text_files(&[("a", "1\n2\n3\n4\n5\nsix"), ("same", "x")]));
        let [FileDiff { hunks, .. }] = &diffs[..] else { panic!("{diffs:?}") };
        let lines: Vec<_> = hunks[0].lines.iter().map(|line| format!("{}{}", line.sign, line.text)).collect();
        assert_eq!(hunks[0].header, "@@ -3,4 +3,4 @@");
        assert_eq!(lines, [" 3", " 4", " 5", "-6", "+six", "\\ No newline at end of file"]);
    }

    #[test]
    fn what_has_no_lines_to_show_is_still_listed() {
        let large = "x".repeat(MAX_TEXT + 1);
        let old = text_files(&[("bin", "\0"), ("empty", ""), ("key.age", "a"), ("run", "x")]);
        let mut new = text_files(&[("bin", "\0\0"), ("key.age", "b"), ("large", &large), ("run", "x")]);
        new.get_mut("run").unwrap().executable = true;
        let seen: Vec<_> =
            between(&old, &new).iter().map(|it| (it.old_mode, it.new_mode, it.hidden, it.hunks.len())).collect();
        let expected = [
            (Some(644), Some(644), Some(Hidden::Binary), 0),
            (Some(644), None, None, 0),
            (Some(644), Some(644), Some(Hidden::Encrypted), 0),
            (None, Some(644), Some(Hidden::TooLarge), 0),
            (Some(644), Some(755), None, 0),
        ];
        assert_eq!(seen, expected);
    }
}
