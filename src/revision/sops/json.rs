//! JSON, which also holds a binary file as its one value.

use jsonc_parser::ast::Value as Ast;
use jsonc_parser::common::Ranged;

use super::cipher::{Plain, Type};
use super::layout::{Layout, Position, SOPS, Value};
use crate::revision::parse::jsonc;

pub fn layout(text: &str) -> Option<Layout> {
    let Ast::Object(root) = jsonc::syntax_tree(text).ok()?? else { return None };
    let mut layout = Layout::of(text);
    let at = root.properties.iter().position(|property| property.name.as_str() == SOPS)?;
    let own = root.properties.get(at)?.range();
    // One comma goes with it.
    layout.cut(match (root.properties[..at].last(), root.properties.get(at + 1)) {
        (Some(before), _) => before.end()..own.end,
        (None, Some(after)) => own.start..after.start(),
        (None, None) => root.range.start + 1..root.range.end - 1,
    });
    walk(Ast::Object(root), &mut Vec::new(), &mut layout).map(|()| layout)
}

fn walk(value: Ast<'_>, path: &mut Vec<String>, layout: &mut Layout) -> Option<()> {
    match value {
        Ast::Array(array) => array.elements.into_iter().try_for_each(|item| walk(item, path, layout)),
        Ast::Object(object) => object.properties.into_iter().try_for_each(|property| {
            path.push(property.name.into_string());
            walk(property.value, path, layout)?;
            path.pop().map(drop)
        }),
        scalar => layout.add(path, scalar.start()..scalar.end(), Value::of(scalar.into()), Position::Inline),
    }
}

pub fn spell(plain: &Plain) -> String {
    if matches!(plain.kind, Type::Bool | Type::Number) {
        return plain.text();
    }
    // Go escapes what HTML or JavaScript would act on.
    let escaped = |letter: char| match letter {
        '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.into(),
    };
    serde_json::Value::from(plain.text()).to_string().chars().map(escaped).collect()
}
