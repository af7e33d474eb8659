//! INI as go-ini prints it.

use super::layout::{Layout, Position, SOPS, Value};

pub fn layout(text: &str) -> Option<Layout> {
    let (mut layout, mut section, mut start) = (Layout::of(text), "DEFAULT".to_owned(), 0);
    while let Some(whole) = text[start..].split_inclusive('\n').next() {
        let (line, mut end) = (whole.trim(), start + whole.len());
        if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            section = name.to_owned();
            if name != SOPS {
                layout.add(&[section.clone()], end..end, Value::Nothing, Position::Inline)?;
            }
        } else if !line.is_empty() && !line.starts_with([';', '#']) {
            let (key, rest) = quoted(text[start..].trim_start(), &["\"\"\"", "`", "\""])
                .map(|(key, rest)| Some((key, rest.trim_start_matches(' '))))
                .unwrap_or_else(|| whole.find(['=', ':']).map(|at| (whole[..at].trim(), &text[start + at..])))?;
            let written = rest.strip_prefix(['=', ':'])?.trim_start_matches([' ', '\t']);
            let (value, after) = quoted(written, &["\"\"\"", "`"]).unwrap_or_else(|| {
                let (value, after) = written.split_at(written.find('\n').unwrap_or(written.len()));
                let inside = value.trim_end().strip_prefix('"').and_then(|it| it.strip_suffix('"'));
                (inside.filter(|it| !it.contains('"')).unwrap_or(value.trim_end()), after)
            });
            let bytes = text.len() - written.len()..text.len() - after.len();
            end = after.find('\n').map_or(text.len(), |at| bytes.end + at + 1);
            layout.add(&[section.clone(), key.to_owned()], bytes, Value::Text(value.to_owned()), Position::Inline)?;
        }
        if section == SOPS {
            // The blank line before the section goes with it.
            let is_after_blank = layout.cuts.is_empty() && text[..start].ends_with("\n\n");
            layout.cut(start - usize::from(is_after_blank)..end);
        }
        start = end;
    }
    Some(layout)
}

/// What is between the quotes that `text` begins with, and what follows them.
fn quoted<'a>(text: &'a str, quotes: &[&str]) -> Option<(&'a str, &'a str)> {
    let quote = quotes.iter().find(|quote| text.starts_with(**quote))?;
    text[quote.len()..].split_once(quote)
}

pub fn spell(value: &str) -> String {
    if value.contains(['\n', '`']) {
        format!("\"\"\"{value}\"\"\"")
    } else if value.contains(['#', ';']) {
        format!("`{value}`")
    } else if value.trim() != value {
        format!("\"{value}\"")
    } else {
        value.to_owned()
    }
}

/// Its first line has its mark already.
pub fn spell_comment(comment: &str) -> String {
    let line = |(index, line): (usize, &str)| match line.strip_prefix([';', '#']) {
        _ if index == 0 => line.to_owned(),
        Some(words) => format!("\n{} {}", &line[..1], words.trim()),
        None => format!("\n; {line}"),
    };
    comment.split('\n').enumerate().map(line).collect()
}
