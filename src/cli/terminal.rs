//! Output. Text from a repository or a cluster stays text, and colour goes only to a terminal.

use std::io::{IsTerminal, Write};

use jiff::Timestamp;

/// Whether a character could control a terminal, or reorder a line.
pub fn is_control_or_bidi(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with every such character but the tab replaced.
pub fn printable(text: &str) -> String {
    text.replace(|letter| letter != '\t' && is_control_or_bidi(letter), "\u{fffd}")
}

pub fn printable_lines(text: &str) -> String {
    text.replace("\r\n", "\n").split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// JSON allows some control and bidi characters in a string, so those are escaped too. It reads back the same.
pub fn json(value: &impl serde::Serialize) -> anyhow::Result<String> {
    let escaped =
        |it: char| if it != '\n' && is_control_or_bidi(it) { format!("\\u{:04x}", u32::from(it)) } else { it.into() };
    Ok(serde_json::to_string_pretty(value)?.chars().map(escaped).collect::<String>() + "\n")
}

/// The reader of standard output has gone, as `head` does once it has its lines. No error is printed for it.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct BrokenPipe;

pub fn print(text: &(impl AsRef<[u8]> + ?Sized)) -> anyhow::Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Err(BrokenPipe.into()),
        written => Ok(written?),
    }
}

/// To standard error, made printable. Nobody can be told if that fails.
pub fn eprint(text: &str) {
    write!(std::io::stderr(), "{}", printable_lines(text)).ok();
}

pub fn warn(message: &str) {
    eprint(&format!("warning: {}\n", printable(message)));
}

/// Tells a person what takes the time. It is a whole line, as git may ask for a password after it.
pub fn progress(doing: &str) {
    if std::io::stderr().is_terminal() {
        writeln!(std::io::stderr(), "{}...", printable(doing)).ok();
    }
}

/// Whether the cursor can be moved on this stream.
pub fn is_screen(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Each is its ANSI code.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain = 0,
    Bold = 1,
    Faint = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Style {
    /// `text` made printable, in this style if standard output shows it.
    pub fn paint(self, text: &str) -> String {
        let wanted = self != Self::Plain && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        match wanted && is_screen(&std::io::stdout()) {
            true => format!("\x1b[{}m{}\x1b[0m", self as u8, printable(text)),
            false => printable(text),
        }
    }
}

pub type Row = Vec<(Style, String)>;

pub fn plain(text: impl ToString) -> (Style, String) {
    (Style::Plain, text.to_string())
}

/// Columns as kubectl prints them. One that is empty in every row is left out.
pub fn table(headings: &[&str], rows: &[Row]) -> String {
    let headings: Row = headings.iter().map(|heading| (Style::Bold, (*heading).to_owned())).collect();
    let width = |row: &Row, column: usize| row.get(column).map_or(0, |(_, text)| text.chars().count());
    let widest = |column| rows.iter().map(|row| width(row, column)).max().unwrap_or(0);
    let filled = (0..headings.len()).map(|column| (column, widest(column))).filter(|(_, widest)| *widest > 0);
    let columns: Vec<_> = filled.map(|(column, widest)| (column, widest.max(width(&headings, column)))).collect();
    let line = |row: &Row| {
        let cell = |&(column, room): &(usize, usize)| {
            let text = row.get(column).filter(|(_, text)| !text.is_empty()).map(|(style, text)| style.paint(text));
            text.unwrap_or_default() + &" ".repeat(room - width(row, column) + 3)
        };
        columns.iter().map(cell).collect::<String>().trim_end().to_owned() + "\n"
    };
    std::iter::once(&headings).chain(rows).map(line).collect()
}

/// Such as `5m ago`. Under a minute it does not count, so that a watched screen stays still.
pub fn ago(time: Timestamp, now: Timestamp) -> String {
    match now.as_second().saturating_sub(time.as_second()) / 60 {
        ..1 => "just now".into(),
        minutes @ 1..120 => format!("{minutes}m ago"),
        minutes @ 120..2880 => format!("{}h ago", minutes / 60),
        minutes => format!("{}d ago", minutes / 1440),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_escape_sequence_reaches_the_terminal() {
        let hostile = "fix\x1b[2J\r\u{9b}1m\u{202e}é";
        assert_eq!(printable(hostile), "fix\u{fffd}[2J\u{fffd}\u{fffd}1m\u{fffd}é");
        assert_eq!(printable_lines("a\r\n\tb\x07\n"), "a\n\tb\u{fffd}\n");
        assert_eq!(json(&hostile).unwrap(), "\"fix\\u001b[2J\\r\\u009b1m\\u202eé\"\n");
    }

    #[test]
    fn a_table_lines_up_and_leaves_out_empty_columns() {
        let rows = [vec![plain("é"), plain(""), plain("x")], vec![plain("longer"), plain(""), plain("")]];
        assert!(table(&["A", "B", "C"], &rows).ends_with("\né        x\nlonger\n"));
    }
}
