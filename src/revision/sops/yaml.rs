//! YAML, in which each document has the metadata, and a comment in a list is one of its items.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_saphyr::granit_parser::{Event, ScalarStyle, StructureStyle};

use super::cipher::{Plain, Type};
use super::layout::{Layout, Leaf, Position, SOPS, Value};
use crate::revision::parse::yaml::{Events, check_syntax, scalar};
use crate::revision::parse::yaml_scalar::{double_quoted, literal, string};

/// How far `sops` indents, unless it is told otherwise.
const INDENT: usize = 4;

struct Walk<'a> {
    text: &'a str,
    events: Events<'a>,
    path: Vec<String>,
    layout: Layout,
}

pub fn layout(text: &str) -> Option<Layout> {
    // That also bounds the depth.
    check_syntax(text).ok()?;
    let mut walk = Walk { text, events: Events::new(text), path: Vec::new(), layout: Layout::of(text) };
    while walk.events.start_document().ok()? {
        let root = walk.events.next().ok()?;
        walk.node(root, Position::Inline)?;
    }
    Some(walk.layout)
}

impl Walk<'_> {
    fn node(&mut self, start: Event<'_>, position: Position) -> Option<()> {
        let bytes = self.events.bytes.clone();
        // `sops` writes no tag, anchor or alias, and the MAC would not cover one.
        match start {
            Event::Scalar(text, style, 0, None) => {
                let value = match (style, text.as_ref()) {
                    (ScalarStyle::Plain, ".inf") => Value::Typed("+Inf".into()),
                    (ScalarStyle::Plain, "-.inf") => Value::Typed("-Inf".into()),
                    (ScalarStyle::Plain, ".nan") => Value::Typed("NaN".into()),
                    _ => Value::of(scalar(&text, style, None)),
                };
                self.layout.add(&self.path, bytes, value, position)
            }
            Event::SequenceStart(style, 0, None) => self.list(style, bytes.start),
            Event::MappingStart(style, 0, None) => self.mapping(style, bytes.start),
            _ => None,
        }
    }

    fn list(&mut self, style: StructureStyle, start: usize) -> Option<()> {
        let (first, mut count) = (self.layout.leaves.len(), 0);
        while let Some(item) = self.events.next_inside().ok()? {
            self.node(item, if style == StructureStyle::Block { Position::Item } else { Position::Inline })?;
            count += 1;
        }
        let own = self.layout.leaves.get_mut(first..)?;
        let is_comment =
            |leaf: &Leaf| leaf.position == Position::Item && leaf.value.for_mac().ends_with(",type:comment]");
        if own.len() == count && own.iter().all(is_comment) {
            own.iter_mut().take(1).for_each(|leaf| leaf.position = Position::OnlyComments);
        }
        if count == 0 { self.layout.add(&self.path, start..start, Value::Nothing, Position::Inline) } else { Some(()) }
    }

    fn mapping(&mut self, style: StructureStyle, start: usize) -> Option<()> {
        let (mut count, mut metadata) = (0, None);
        while let Some(key) = self.events.next_inside().ok()? {
            let (at, column) = (self.events.bytes.start, self.events.column);
            self.path.push(key.scalar()?.0.to_owned());
            match self.path == [SOPS] {
                true => metadata = Some((at, style == StructureStyle::Block && column == 0)),
                false => count += 1,
            }
            let value = self.events.next().ok()?;
            self.node(value, if style == StructureStyle::Block { Position::Key(column) } else { Position::Inline })?;
            self.path.pop();
        }
        if let Some((at, is_block)) = metadata {
            let inside = self.text[at..].split_inclusive('\n').enumerate();
            let lines = inside.take_while(|(index, line)| *index == 0 || line.starts_with([' ', '\n']));
            self.layout.cut(at..at + is_block.then(|| lines.map(|(_, line)| line.len()).sum::<usize>())?);
            return Some(());
        }
        if count == 0 { self.layout.add(&self.path, start..start, Value::Nothing, Position::Inline) } else { Some(()) }
    }
}

pub fn spell(text: &str, leaf: &Leaf, plain: &Plain) -> Option<(Range<usize>, String)> {
    let (before, after) = (text.get(..leaf.bytes.start)?, text.get(leaf.bytes.end..)?);
    let value = plain.text();
    let spelt = match (plain.kind, leaf.position) {
        (Type::Comment, Position::Item | Position::OnlyComments) => {
            let dash = before.trim_end().strip_suffix('-')?.len();
            let list = if leaf.position == Position::OnlyComments { " [] " } else { "" };
            return Some((dash..leaf.bytes.end, format!("{list}#{}", value.replace('\n', "\n#"))));
        }
        (Type::Comment, _) => return None,
        (Type::Bool | Type::Number | Type::Time, _) => match value.as_str() {
            "+Inf" => ".inf".into(),
            "-Inf" => "-.inf".into(),
            "NaN" => ".nan".into(),
            _ => value,
        },
        (Type::Text, _) if value.as_bytes() != plain.bytes => {
            format!("!!binary {}", BASE64_STANDARD.encode(&plain.bytes))
        }
        (Type::Text, Position::Inline) => double_quoted(&value),
        (Type::Text, position) if value.contains('\n') => {
            let indent = match position {
                Position::Key(column) => (column / INDENT + 1) * INDENT,
                _ => before.len() - before.rfind('\n').map_or(0, |at| at + 1),
            };
            // A block would take in a comment that follows on its line, or further in on the next.
            let next = after.strip_prefix('\n').map(|next| next.trim_start_matches('\n'));
            let is_alone = next.is_some_and(|next| next.len() - next.trim_start_matches(' ').len() < indent);
            // Indenting many short lines far would multiply the file's size.
            let is_modest = value.lines().count().saturating_mul(indent) <= 2 * value.len() + 256;
            (is_alone && is_modest).then(|| literal(&value, indent)).flatten().unwrap_or_else(|| double_quoted(&value))
        }
        (Type::Text, _) => string(&value),
    };
    Some((leaf.bytes.clone(), spelt))
}
