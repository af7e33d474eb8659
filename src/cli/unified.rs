//! One file's diff, in git's unified form.

use super::terminal::Style;
use crate::revision::diff::{FileDiff, Hidden};

pub fn lines(diff: &FileDiff) -> Vec<(Style, String)> {
    let side = |mark: &str, folder: &str, mode: Option<u16>| match mode {
        Some(_) => (Style::Bold, format!("{mark} {folder}/{}", diff.path)),
        None => (Style::Bold, format!("{mark} /dev/null")),
    };
    let mut lines = vec![side("---", "a", diff.old_mode), side("+++", "b", diff.new_mode)];
    if let Some((old, new)) = diff.old_mode.zip(diff.new_mode).filter(|(old, new)| old != new) {
        lines.push((Style::Cyan, format!("The mode changes from {old} to {new}.")));
    }
    lines.extend(diff.hidden.map(|hidden| {
        let why = match hidden {
            Hidden::Binary => "binary",
            Hidden::Encrypted => "encrypted",
            Hidden::TooLarge => "over 1 MiB",
        };
        (Style::Cyan, format!("The content differs, and is not shown: it is {why}."))
    }));
    for hunk in &diff.hunks {
        lines.push((Style::Cyan, hunk.header.clone()));
        lines.extend(hunk.lines.iter().map(|line| {
            let style = match line.sign {
                '-' => Style::Red,
                '+' => Style::Green,
                _ => Style::Plain,
            };
            // A change of line ends has to show, or the two sides would look the same.
            (style, format!("{}{}", line.sign, line.text.replace('\r', "^M")))
        }));
    }
    lines
}
