//! SOPS' dotenv, in which all that follows the first `=` is the value, quotes included.

use super::layout::{Layout, Position, SOPS, Value};

pub fn layout(text: &str) -> Option<Layout> {
    let (mut layout, mut start) = (Layout::of(text), 0);
    for whole in text.split_inclusive('\n') {
        let line = whole.trim_end_matches('\n');
        if !line.is_empty() && !line.starts_with('#') {
            let (name, value) = line.split_once('=')?;
            let path = match name.strip_prefix("sops_") {
                Some(own) => {
                    layout.cut(start..start + whole.len());
                    vec![SOPS.to_owned(), own.to_owned()]
                }
                None => vec![name.to_owned()],
            };
            let bytes = start + name.len() + 1..start + line.len();
            layout.add(&path, bytes, Value::Text(value.replace(r"\n", "\n")), Position::Inline)?;
        }
        start += whole.len();
    }
    Some(layout)
}
