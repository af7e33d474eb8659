//! Java's `.properties`, split into entries that keep their text. The crates for it give only the values.

use super::flaw::{Flaw, MAX_VALUES};
use super::tree::{Member, Node, Shape};

const BLANKS: [char; 3] = [' ', '\t', '\u{c}'];

/// Each member's scalar is the whole entry, with its key.
pub fn entries(text: &str) -> Result<Vec<Member<String>>, Flaw> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut lines, mut found) = (text.lines().zip(1..), Vec::new());
    while let Some((first, number)) = lines.next() {
        let mut line = first.trim_start_matches(BLANKS);
        // Spring begins another document there, in which a key may repeat for another profile.
        if matches!(first.trim_end(), "#---" | "!---") {
            return Err(Flaw::plain(Some(number), "it has several documents; give each profile a file of its own"));
        }
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let (mut written, mut joined) = (String::new(), String::new());
        while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            let start = &line[..line.len() - 1];
            joined += start.trim_start_matches(BLANKS);
            match lines.next().filter(|(next, _)| !next.trim_start_matches(BLANKS).is_empty()) {
                Some((next, _)) => (written, line) = (written + line + "\n", next),
                // Left in, the backslash would take the next entry for the rest of this one.
                None => (written, line) = (written + start, ""),
            }
        }
        joined += line.trim_start_matches(BLANKS);
        written += line;
        if found.len() >= MAX_VALUES {
            return Err(Flaw::too_many_values(Some(number)));
        }
        let name = key(&joined).map_err(|problem| Flaw::plain(Some(number), problem))?;
        found.push(Member::new(name, String::new(), number, Node::new(number, Shape::Scalar(written))));
    }
    Ok(found)
}

fn key(entry: &str) -> Result<String, &'static str> {
    let (mut units, mut letters) = (Vec::new(), entry.chars());
    while let Some(letter) = letters.next().filter(|it| !BLANKS.contains(it) && !matches!(it, '=' | ':')) {
        let letter = match letter {
            '\u{a0}' | '\u{200b}' => return Err("the key has a no-break space or an invisible one; type it again"),
            '\\' => match letters.next().unwrap_or('\\') {
                'u' => {
                    let unit = u16::from_str_radix(&letters.by_ref().take(4).collect::<String>(), 16);
                    units.push(unit.map_err(|_| "\\u needs four hex digits; write a backslash as \\\\")?);
                    continue;
                }
                'f' => '\u{c}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                escaped => escaped,
            },
            letter => letter,
        };
        units.extend_from_slice(letter.encode_utf16(&mut [0; 2]));
    }
    Ok(String::from_utf16_lossy(&units))
}
