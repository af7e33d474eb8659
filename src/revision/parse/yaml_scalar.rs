//! Writes a string in YAML's block context, so that readers of both 1.1 and 1.2 get it back.

use std::sync::LazyLock;

use regex_lite::Regex;

/// What either version, or go-yaml, takes for another type than a string.
static TYPED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let words = r"~|null|y|n|yes|no|on|off|true|false|<<|=|[-+]?\.(inf|nan)";
    let numbers = r"[-+]?(0[xob][0-9a-f_]+|(\.[0-9][0-9_]*|[0-9][0-9_]*(:[0-5]?[0-9])*(\.[0-9_]*)?)(e[-+]?[0-9]+)?)";
    Regex::new(&format!(r"^(?i:|{words}|{numbers}|[0-9]{{4}}-[0-9][0-9]?-[0-9][0-9]?([t ].*)?)$")).ok()
});

fn is_printable(letter: char) -> bool {
    !letter.is_control() && !matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Whether the text can stand without quotes, whatever type it then has.
pub fn can_be_plain(text: &str) -> bool {
    let is_indicator = |mark: &str| text == mark || text.strip_prefix(mark).is_some_and(|rest| rest.starts_with(' '));
    text.chars().all(is_printable)
        && !text.starts_with([' ', '#', ',', '[', ']', '{', '}', '&', '*', '!', '|', '>', '\'', '"', '%', '@', '`'])
        && !["-", "?", ":", "---", "..."].into_iter().any(is_indicator)
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
}

/// On one line, in the plainest style that keeps it a string.
pub fn string(text: &str) -> String {
    if TYPED.as_ref().is_none_or(|typed| typed.is_match(text)) {
        double_quoted(text)
    } else if can_be_plain(text) {
        text.to_owned()
    } else {
        single_quoted(text)
    }
}

/// In double quotes, if single ones cannot hold it.
pub fn single_quoted(text: &str) -> String {
    if text.chars().all(is_printable) { format!("'{}'", text.replace('\'', "''")) } else { double_quoted(text) }
}

pub fn double_quoted(text: &str) -> String {
    let escaped = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        '\n' => r"\n".into(),
        '\r' => r"\r".into(),
        '\t' => r"\t".into(),
        _ if is_printable(letter) => letter.into(),
        _ => format!("\\u{:04X}", u32::from(letter)),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

/// A literal block with no line break at its end, if the text needs no indicator of indentation or of blank lines.
pub fn literal(text: &str, indent: usize) -> Option<String> {
    let fits = text.chars().all(|letter| is_printable(letter) || matches!(letter, '\n' | '\t'))
        && !text.is_empty()
        && !text.starts_with([' ', '\t', '\n'])
        && !text.ends_with("\n\n");
    let line = |line: &str| if line.is_empty() { "\n".to_owned() } else { format!("\n{:indent$}{line}", "") };
    fits.then(|| {
        (if text.ends_with('\n') { "|" } else { "|-" }).to_owned() + &text.lines().map(line).collect::<String>()
    })
}
