//! JSON that may have comments and trailing commas.

use jsonc_parser::ast::Value as Ast;
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseError;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ScannerOptions, parse_to_ast};
use serde_json::Value;

use super::flaw::{Flaw, MAX_DEPTH, MAX_VALUES};
use super::lines::{Lines, line_at};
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
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    let tokens = std::iter::from_fn(|| scanner.scan().ok().flatten());
    if tokens.filter(|it| matches!(it, Token::Comma | Token::OpenBracket | Token::OpenBrace)).nth(MAX_VALUES).is_some()
    {
        return Err(Flaw::too_many_values(None));
    }
    let parsed = parse_to_ast(text, &CollectOptions::default(), &OPTIONS);
    let flaw = |error: ParseError| {
        let found = text.get(error.range().start..error.range().end).unwrap_or_default();
        Flaw::syntax("JSON", Some(error.line_display()), &format!("{} at {found:?}", error.kind()))
    };
    let root = parsed.map_err(flaw)?.value;
    match root.as_ref().and_then(|root| too_deep(root, 0)) {
        Some(offset) => Err(Flaw::too_deep(line_at(text.as_bytes(), offset))),
        None => Ok(root),
    }
}

pub fn value(text: &str) -> Result<Value, Flaw> {
    let root = syntax_tree(text)?.ok_or_else(|| Flaw::syntax("JSON", Some(1), "the file has no value"))?;
    Ok(root.into())
}

/// Where the first value that is nested too deep begins.
fn too_deep(value: &Ast<'_>, depth: usize) -> Option<usize> {
    match value {
        _ if depth > MAX_DEPTH => Some(value.start()),
        Ast::Array(array) => array.elements.iter().find_map(|item| too_deep(item, depth + 1)),
        Ast::Object(object) => object.properties.iter().find_map(|property| too_deep(&property.value, depth + 1)),
        _ => None,
    }
}

/// Each scalar is its text.
pub fn tree(text: &str) -> Result<Option<Node<String>>, Flaw> {
    Ok(syntax_tree(text)?.map(|root| node(text, &Lines::of(text), root)))
}

fn node(text: &str, lines: &Lines, value: Ast<'_>) -> Node<String> {
    let line = lines.at(value.start());
    let shape = match value {
        Ast::Array(array) => Shape::List(array.elements.into_iter().map(|item| node(text, lines, item)).collect()),
        Ast::Object(object) => {
            let members = object.properties.into_iter().map(|property| {
                let (key, line) = (property.name.text(text).to_owned(), lines.at(property.name.start()));
                Member::new(property.name.into_string(), key, line, node(text, lines, property.value))
            });
            Shape::Map(members.collect())
        }
        scalar => Shape::Scalar(scalar.text(text).to_owned()),
    };
    Node::new(line, shape)
}
