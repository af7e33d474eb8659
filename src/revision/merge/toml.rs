//! Reads TOML with its spelling, and prints it with a header for each table.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::origins::Output;
use crate::revision::parse::tree::{Member, Node, Shape};
use crate::revision::parse::{Flaw, Lines, Text};

/// Each scalar is its text.
pub fn tree(text: &Text<'_>) -> Result<Node<String>, Flaw> {
    text.check_syntax()?;
    let text = &text.as_str().replace("\r\n", "\n");
    let root = DeTable::parse(text).map_err(|error| Flaw::syntax("TOML", None, error.message()))?;
    Ok(Node::new(1, table(text, &Lines::of(text), root.get_ref())))
}

fn table(text: &str, lines: &Lines, table: &DeTable<'_>) -> Shape<String> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let members = entries.into_iter().map(|(key, value)| {
        let written = text.get(key.span()).unwrap_or_default().to_owned();
        Member::new(key.get_ref().to_string(), written, lines.at(key.span().start), node(text, lines, value))
    });
    Shape::Map(members.collect())
}

fn node(text: &str, lines: &Lines, value: &Spanned<DeValue<'_>>) -> Node<String> {
    let shape = match value.get_ref() {
        DeValue::Table(inner) => table(text, lines, inner),
        DeValue::Array(items) => Shape::List(items.iter().map(|item| node(text, lines, item)).collect()),
        _ => Shape::Scalar(text.get(value.span()).unwrap_or_default().to_owned()),
    };
    Node::new(lines.at(value.span().start), shape)
}

pub fn print(root: &Node<String>, output: &mut Output) {
    section(root, "", output);
}

/// A header repeats the keys above it, so under a long one the rest is written inline.
const LONGEST_HEADER: usize = 200;

fn section(table: &Node<String>, path: &str, output: &mut Output) {
    let Shape::Map(members) = &table.shape else { return };
    let is_table = |node: &Node<String>| matches!(node.shape, Shape::Map(_));
    let has_header = |member: &&Member<String>| match &member.node.shape {
        _ if path.len() + member.key.len() > LONGEST_HEADER => false,
        Shape::List(items) => !items.is_empty() && items.iter().all(is_table),
        _ => is_table(&member.node),
    };
    let (sections, values): (Vec<_>, Vec<_>) = members.iter().partition(has_header);
    values.into_iter().for_each(|member| output.line(&member.node, &assignment(member)));
    for Member { key, node, .. } in sections {
        let (tables, header) = match &node.shape {
            Shape::List(items) => (items.as_slice(), format!("[[{path}{key}]]")),
            _ => (std::slice::from_ref(node), format!("[{path}{key}]")),
        };
        for table in tables {
            if !output.is_empty() {
                output.line(table, "");
            }
            output.line(table, &header);
            section(table, &format!("{path}{key}."), output);
        }
    }
}

fn assignment(member: &Member<String>) -> String {
    format!("{} = {}", member.key, inline(&member.node))
}

fn inline(node: &Node<String>) -> String {
    match &node.shape {
        Shape::Scalar(text) => text.clone(),
        Shape::List(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Shape::Map(members) => format!("{{{}}}", members.iter().map(assignment).collect::<Vec<_>>().join(", ")),
    }
}
