//! Merges YAML document by document, and prints it in block style.

use std::collections::HashMap;

use super::layer::{Layer, read, refused};
use super::origins::Output;
use super::patch::fold;
use crate::api::{Format, SourceError};
use crate::revision::parse::tree::{Node, Shape};
use crate::revision::parse::yaml::{self, Scalar};
use crate::revision::parse::yaml_scalar::{double_quoted, literal};
use crate::revision::parse::{Flaw, Text};

/// YAML allows 1,024 characters for a key with no `?` before it.
const LONGEST_SIMPLE_KEY: usize = 1000;

fn is_null(node: &Node<Scalar>) -> bool {
    matches!(&node.shape, Shape::Scalar(it) if it.value.is_null()) && node.tag.as_ref().is_none_or(|it| it == "!!null")
}

fn spelling(node: &Node<Scalar>) -> Option<&str> {
    if let Shape::Scalar(scalar) = &node.shape { scalar.spelling.as_deref() } else { None }
}

/// A stray `---` makes one, and so does an overlay whose lines are all commented out. Neither means null.
fn is_empty(document: &Node<Scalar>) -> bool {
    is_null(document) && spelling(document) == Some("")
}

/// The line of one that was meant as a space. It makes another key or a text, and so a silently different result.
fn no_break_space(node: &Node<Scalar>) -> Option<usize> {
    let is_mistyped =
        |text: &str| !text.starts_with(['"', '\'']) && (text.starts_with('\u{a0}') || text.contains(":\u{a0}"));
    match &node.shape {
        Shape::Scalar(_) => spelling(node).filter(|text| is_mistyped(text)).map(|_| node.line),
        Shape::List(items) => items.iter().find_map(no_break_space),
        Shape::Map(members) => members
            .iter()
            .find_map(|it| if is_mistyped(&it.key) { Some(it.node.line) } else { no_break_space(&it.node) }),
    }
}

fn documents(bytes: &[u8]) -> Result<Vec<Node<Scalar>>, Flaw> {
    let text = Text::decode(bytes, Format::Yaml)?;
    let documents = yaml::trees(text.as_str()).map_err(|flaw| text.add_hint(flaw))?;
    if let Some(line) = documents.iter().find_map(no_break_space) {
        return Err(Flaw::plain(
            Some(line),
            "a colon or an indent has a no-break space, which is not a space; type it again",
        ));
    }
    // `port:8080` is such a text, and would replace the whole file.
    let is_bare = |it: &&Node<Scalar>| !is_null(it) && spelling(it).is_some_and(|text| !text.starts_with(['"', '\'']));
    match documents.iter().find(is_bare) {
        Some(bare) => {
            Err(Flaw::plain(Some(bare.line), "this is one text with no keys; put a space after each key's colon"))
        }
        None => Ok(documents),
    }
}

/// The line of a key that is left over a mapping, as when its last line has been commented out.
fn emptied_mapping(below: &Node<Scalar>, patch: &Node<Scalar>) -> Option<usize> {
    match (&below.shape, &patch.shape) {
        (Shape::Map(old), Shape::Map(changes)) => {
            let old: HashMap<&String, &Node<Scalar>> = old.iter().map(|it| (&it.name, &it.node)).collect();
            changes.iter().find_map(|change| emptied_mapping(old.get(&change.name)?, &change.node))
        }
        (Shape::Map(old), _) if !old.is_empty() && is_empty(patch) => Some(patch.line),
        _ => None,
    }
}

pub fn merge(layers: &[Layer], output: &mut Output) -> Result<(), SourceError> {
    // For each document of the first layer that has any, that and its patches.
    let mut stacks: Vec<Vec<(usize, Node<Scalar>)>> = Vec::new();
    let mut first = "";
    for (index, (layer, mut documents)) in layers.iter().zip(read(layers, documents)?).enumerate() {
        // Empty documents between others keep their places.
        let start = documents.iter().position(|document| !is_empty(document)).unwrap_or_default();
        let end = documents.iter().rposition(|document| !is_empty(document)).map_or(0, |last| last + 1);
        let filled = end - start;
        if stacks.is_empty() {
            (stacks, first) = (vec![Vec::new(); filled], &layer.path);
        }
        if filled == 0 || filled == stacks.len() {
            documents.drain(..start);
        } else if documents.len() != stacks.len() {
            return Err(refused(format!(
                "{:?} over {first:?}: they have {filled} and {} documents; give both the same number, with {{}} for one that stays as it is",
                layer.path,
                stacks.len()
            )));
        }
        for (stack, document) in stacks.iter_mut().zip(documents).filter(|(_, document)| !is_empty(document)) {
            if let Some(line) = stack.iter().find_map(|(_, below)| emptied_mapping(below, &document)) {
                let problem = "this key has nothing after it, which would delete all that is under it; write null if that is meant, and otherwise remove it";
                return Err(refused(Flaw::plain(Some(line), problem).describe(&layer.path, false)));
            }
            stack.push((index, document));
        }
    }
    for (index, stack) in stacks.into_iter().enumerate() {
        let document = fold(stack.into_iter(), is_null);
        if index > 0 {
            output.line(&Node::new(1, Shape::Scalar(())), "---");
        }
        document.inspect(|document| print(document, "", 0, output));
    }
    Ok(())
}

/// `start` is the line so far: nothing, or up to a key's colon or an item's dash. What is inside goes at `indent`.
fn print(node: &Node<Scalar>, start: &str, indent: usize, output: &mut Output) {
    let line = |value: &str| {
        let words = [start, node.tag.as_deref().unwrap_or_default(), value];
        words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    };
    let inside: Vec<(String, &Node<Scalar>)> = match &node.shape {
        Shape::Scalar(Scalar { spelling: Some(spelling), .. }) => return output.line(node, &line(spelling)),
        Shape::Scalar(Scalar { value, .. }) => {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            return output.line(node, &line(&literal(&text, indent.max(2)).unwrap_or_else(|| double_quoted(&text))));
        }
        Shape::List(items) if items.is_empty() => return output.line(node, &line("[]")),
        Shape::Map(members) if members.is_empty() => return output.line(node, &line("{}")),
        Shape::List(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
        Shape::Map(members) => {
            let key = |key: &str| match key.len() {
                ..=LONGEST_SIMPLE_KEY => format!("{key}:"),
                _ => format!("? {key}\n{:indent$}:", ""),
            };
            members.iter().map(|member| (key(&member.key), &member.node)).collect()
        }
    };
    let follows_dash = start.ends_with('-') && node.tag.is_none();
    if !follows_dash && !line("").is_empty() {
        output.line(node, &line(""));
    }
    for (index, (mark, inner)) in inside.into_iter().enumerate() {
        let start =
            if index == 0 && follows_dash { format!("{start} {mark}") } else { format!("{:indent$}{mark}", "") };
        print(inner, &start, indent + 2, output);
    }
}
