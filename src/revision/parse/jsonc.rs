//! JSON that may have comments and trailing commas.

use jsonc_parser::ast::Value as Ast;
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseError;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde_json::Value;

use super::flaw::{Flaw, MAX_DEPTH, MAX_VALUES};
use super::lines::Lines;
use super::tree::{Member, Node, Shape};

/// The parser's defaults take most of JSON5 too, which readers of JSONC refuse.
const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// `None` for a text that has nothing but comments.
pub fn syntax_tree(text: &str) -> Result<Option<Ast<'_>>, Flaw> {
    if text.bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count() > MAX_VALUES {
        return Err(Flaw::too_many_values(None));
    }
    let parsed = parse_to_ast(text, &CollectOptions::default(), &OPTIONS);
    let flaw = |error: ParseError| {
        let found = text.get(error.range().start..error.range().end).unwrap_or_default();
        Flaw::syntax("JSON", Some(error.line_display()), &format!("{} at {found:?}", error.kind()))
    };
    Ok(parsed.map_err(flaw)?.value)
}

pub fn value(text: &str) -> Result<Value, Flaw> {
    tree(text)?.ok_or_else(|| Flaw::syntax("JSON", Some(1), "the file has no value"))?;
    Ok(syntax_tree(text)?.map(Value::from).unwrap_or_default())
}

/// Each scalar is its text.
pub fn tree(text: &str) -> Result<Option<Node<String>>, Flaw> {
    syntax_tree(text)?.map(|root| node(text, &Lines::of(text), root, 0)).transpose()
}

fn node(text: &str, lines: &Lines, value: Ast<'_>, depth: usize) -> Result<Node<String>, Flaw> {
    let line = lines.at(value.start());
    let shape = match value {
        _ if depth > MAX_DEPTH => return Err(Flaw::too_deep(line)),
        Ast::Array(array) => {
            let items = array.elements.into_iter().map(|item| node(text, lines, item, depth + 1));
            Shape::List(items.collect::<Result<_, _>>()?)
        }
        Ast::Object(object) => {
            let members = object.properties.into_iter().map(|property| {
                let (key, line) = (property.name.text(text).to_owned(), lines.at(property.name.start()));
                Ok(Member::new(property.name.into_string(), key, line, node(text, lines, property.value, depth + 1)?))
            });
            Shape::Map(members.collect::<Result<_, _>>()?)
        }
        scalar => Shape::Scalar(scalar.text(text).to_owned()),
    };
    Ok(Node::new(line, shape))
}
