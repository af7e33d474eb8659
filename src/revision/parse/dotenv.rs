//! Dotenv files: `NAME=value` lines with quotes, `export` and comments, and no expansion.
//!
//! The dotenv crates expand `$NAME` from their own process's environment, which here would be the controller's.

use super::flaw::{Flaw, MAX_VALUES};

const BLANKS: [char; 2] = [' ', '\t'];
/// What word processors and chat programs put for quotes and spaces.
const LOOK_ALIKES: [char; 7] = ['“', '”', '„', '‘', '’', '\u{a0}', '\u{200b}'];

/// No `Debug`: the value may be a secret.
pub struct Assignment {
    pub name: String,
    pub value: String,
    pub line: usize,
    /// As it is written, without its comment.
    pub text: String,
    /// Whether SOPS takes the value otherwise: it has no quotes, and a comment, a space or `\n` that would count there.
    pub is_unclear_to_sops: bool,
}

/// No flaw quotes the text, since a line that cannot be read may be part of a secret.
pub fn assignments(text: &str) -> Result<Vec<Assignment>, Flaw> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut rest, mut line, mut found) = (text.as_str(), 1, Vec::new());
    while !rest.is_empty() {
        rest = rest.trim_start_matches(BLANKS);
        let mut length = 0;
        if !rest.is_empty() && !rest.starts_with(['#', '\n']) {
            let (name, value, end) = assignment(rest).map_err(|problem| Flaw::plain(Some(line), problem))?;
            let written =
                first_line(rest).split_once('=').map_or("", |(_, written)| written.trim_start_matches(BLANKS));
            let is_unclear_to_sops = !written.starts_with(['"', '\'']) && (written != value || value.contains(r"\n"));
            found.push(Assignment {
                name: name.to_owned(),
                value,
                line,
                text: rest[..end].to_owned(),
                is_unclear_to_sops,
            });
            length = end;
        }
        if found.len() > MAX_VALUES {
            return Err(Flaw::too_many_values(Some(line)));
        }
        line += 1 + rest[..length].matches('\n').count();
        rest = rest[length..].split_once('\n').map_or("", |(_, after)| after);
    }
    Ok(found)
}

fn first_line(text: &str) -> &str {
    text.split('\n').next().unwrap_or_default()
}

/// The name and the value that `text` begins with, and where they end.
fn assignment(text: &str) -> Result<(&str, String, usize), &'static str> {
    let (left, right) = first_line(text)
        .split_once('=')
        .ok_or("this is no NAME=value; begin a comment with #, and put a value of several lines in quotes")?;
    let left_trimmed = left.trim_end_matches(BLANKS);
    let exported = left_trimmed.strip_prefix("export").filter(|name| name.starts_with(BLANKS));
    let name = exported.map_or(left_trimmed, |name| name.trim_start_matches(BLANKS));
    if name.contains(LOOK_ALIKES) {
        return Err("the name has a no-break space, an invisible one or a curly quote; type it again");
    }
    if name.is_empty() || name.contains(BLANKS) {
        return Err("this is no NAME=value: the name is empty, or has a space");
    }
    let start = left.len() + 1 + (right.len() - right.trim_start_matches(BLANKS).len());
    let Some(quote) = text[start..].chars().next().filter(|first| matches!(first, '"' | '\'')) else {
        let comment = right.match_indices('#').map(|(at, _)| at).find(|at| right[..*at].ends_with(BLANKS));
        let written = right[..comment.unwrap_or(right.len())].trim_end_matches(BLANKS);
        let value = written.trim_start_matches(BLANKS);
        if value.starts_with(LOOK_ALIKES) || value.ends_with(['\u{a0}', '\u{200b}']) {
            return Err("a curly quote, a no-break space or an invisible one is at an end of the value; \
                        type it again, or put the value in straight quotes if that is meant");
        }
        if value.starts_with('`') && value.matches('`').count() == 1 && comment.is_some() {
            return Err("only some readers take a backtick for a quote; put the value in single or double quotes");
        }
        return Ok((name, value.to_owned(), left.len() + 1 + written.len()));
    };
    let (value, length) = quoted(&text[start + 1..], quote).ok_or("the quote that opens here is never closed")?;
    let end = start + 1 + length;
    let after = first_line(&text[end..]).trim_start_matches(BLANKS);
    if !after.is_empty() && !after.starts_with('#') {
        return Err(
            "text follows the value's closing quote; put the whole value in double quotes, with \\\" for one inside",
        );
    }
    Ok((name, value, end))
}

/// The value that follows an opening quote, and its length with the closing one.
fn quoted(text: &str, quote: char) -> Option<(String, usize)> {
    let (mut value, mut letters) = (String::new(), text.char_indices());
    loop {
        match letters.next()? {
            (at, letter) if letter == quote => return Some((value, at + 1)),
            (_, '\\') if quote == '"' => match letters.next()?.1 {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                escaped @ ('"' | '\\' | '$') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            (_, letter) => value.push(letter),
        }
    }
}

/// A line that reads back as this name and value.
pub fn line(name: &str, value: &str) -> String {
    if value.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.,:/@+=%".contains(letter)) {
        return format!("{name}={value}\n");
    }
    let escapes = [('\\', r"\\"), ('"', "\\\""), ('$', r"\$"), ('\n', r"\n"), ('\r', r"\r")];
    let escaped = escapes.iter().fold(value.to_owned(), |text, (letter, escape)| text.replace(*letter, escape));
    format!("{name}=\"{escaped}\"\n")
}
