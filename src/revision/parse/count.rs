//! How many values a JSON or TOML text holds, found without building them.

use crate::api::Format;

/// Every value but the first follows a mark of its own, so their count is an upper bound. It stops once past `limit`.
pub fn values(mut text: &[u8], format: Format, limit: usize) -> usize {
    let is_toml = format == Format::Toml;
    // The brackets that are open in a TOML value, and whether a key is being read: only there does a dot make a table.
    let (mut count, mut open, mut in_key) = (0, Vec::new(), true);
    while let Some((&byte, rest)) = text.split_first().filter(|_| count <= limit) {
        text = rest;
        match byte {
            b'"' => text = after_string(rest, byte, is_toml),
            b',' | b'[' | b'{' if !is_toml => count += 1,
            _ if !is_toml => {}
            b'\'' => text = after_string(rest, byte, is_toml),
            b'#' => text = &rest[rest.iter().take_while(|byte| !matches!(byte, b'\n' | b'\r')).count()..],
            b'.' | b'[' if in_key => count += 1,
            b'=' => (count, in_key) = (count + 1, false),
            b'[' => {
                count += 1;
                open.push(byte);
            }
            b'{' if !in_key => {
                in_key = true;
                open.push(byte);
            }
            b',' if open.last() == Some(&b'{') => in_key = true,
            b',' => count += 1,
            b']' | b'}' => in_key &= open.pop().is_none(),
            b'\n' if open.is_empty() => in_key = true,
            _ => {}
        }
    }
    count
}

/// `text` starts after the opening quote. A string that is not closed ends with its line, where a parser carries on.
fn after_string(text: &[u8], quote: u8, is_toml: bool) -> &[u8] {
    let long = text.strip_prefix(&[quote; 2]).filter(|_| is_toml);
    let mut text = long.unwrap_or(text);
    loop {
        text = match text {
            [] => return text,
            [b'\\', b'\\' | b'"', rest @ ..] if quote == b'"' => rest,
            [b'\n', ..] if long.is_none() => return text,
            [byte, rest @ ..] if long.is_none() && *byte == quote => return rest,
            // Up to two more quotes are the end of the content.
            _ if text.starts_with(&[quote; 3]) => {
                return &text[text.iter().take(5).take_while(|byte| **byte == quote).count()..];
            }
            [_, rest @ ..] => rest,
        };
    }
}
