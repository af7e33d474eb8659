//! Prints merged JSON, with a value on each line.

use super::origins::Output;
use crate::revision::parse::tree::{Node, Shape};

pub fn is_null(node: &Node<String>) -> bool {
    matches!(&node.shape, Shape::Scalar(text) if text == "null")
}

pub fn print(root: &Node<String>, output: &mut Output) {
    value(root, 0, "", "", output);
}

fn value(node: &Node<String>, indent: usize, key: &str, comma: &str, output: &mut Output) {
    let start = format!("{:indent$}{key}", "");
    let (open, close, inside): (char, char, Vec<(String, &Node<String>)>) = match &node.shape {
        Shape::Scalar(text) => return output.line(node, &format!("{start}{text}{comma}")),
        Shape::List(items) => ('[', ']', items.iter().map(|item| (String::new(), item)).collect()),
        Shape::Map(members) => ('{', '}', members.iter().map(|it| (format!("{}: ", it.key), &it.node)).collect()),
    };
    if inside.is_empty() {
        return output.line(node, &format!("{start}{open}{close}{comma}"));
    }
    output.line(node, &format!("{start}{open}"));
    for (index, (key, inner)) in inside.iter().enumerate() {
        value(inner, indent + 2, key, if index + 1 < inside.len() { "," } else { "" }, output);
    }
    output.line(node, &format!("{:indent$}{close}{comma}", ""));
}
