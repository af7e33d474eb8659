//! Which field breaks a schema, and how.

use std::cmp::Reverse;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use crate::revision::parse::{Flaw, Text};

pub fn flaw(text: &Text<'_>, document: usize, error: &ValidationError<'_>) -> Flaw {
    let error = cause(error);
    let pointer = error.instance_path().as_str().split('/').skip(1);
    let mut field: Vec<_> = pointer.map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
    if let ValidationErrorKind::AdditionalProperties { unexpected } = error.kind() {
        field.extend(unexpected.first().cloned());
    }
    let problem = match error.instance().as_ref() {
        Value::Object(_) | Value::Array(_) => error.masked_with("the value").to_string(),
        found if matches!(error.kind(), ValidationErrorKind::Constant { .. }) => format!("{error}, not {found}"),
        _ => error.to_string(),
    };
    Flaw {
        line: text.line_of(document, &field),
        summary: format!("it breaks the schema's rule #{}", error.schema_path().as_str()),
        detail: Some(if field.is_empty() { problem } else { format!("{}: {problem}", field.join(".")) }),
    }
}

fn depth(error: &ValidationError<'_>) -> usize {
    error.instance_path().as_str().matches('/').count()
}

/// Whether the error says that the value at this depth has none of the types that a schema allows.
fn is_other_type(error: &ValidationError<'_>, at: usize) -> bool {
    use ValidationErrorKind::{AnyOf, FalseSchema, OneOfNotValid, Type};
    match error.kind() {
        _ if depth(error) != at => false,
        AnyOf { context } | OneOfNotValid { context } => {
            context.iter().all(|errors| errors.iter().any(|inner| is_other_type(inner, at)))
        }
        kind => matches!(kind, Type { .. } | FalseSchema),
    }
}

/// For an `anyOf` or `oneOf`, the error in the alternative that the value most likely meant: one of its type, whose
/// constant fields it has, and that it breaks least.
fn cause<'a>(error: &'a ValidationError<'a>) -> &'a ValidationError<'a> {
    use ValidationErrorKind::{AnyOf, Constant, Enum, OneOfNotValid};
    let (AnyOf { context } | OneOfNotValid { context }) = error.kind() else { return error };
    let own = depth(error);
    let is_other_kind = |it: &&ValidationError<'_>| {
        depth(it) <= own + 1
            && match it.kind() {
                Enum { options } => options.as_array().is_some_and(|options| options.len() == 1),
                kind => matches!(kind, Constant { .. }),
            }
    };
    let mut ranked = Vec::new();
    for errors in context {
        let causes: Vec<&ValidationError<'_>> = errors.iter().map(|it| cause(it)).collect();
        let wrong_kind = causes.iter().copied().find(is_other_kind);
        let deepest = causes.iter().copied().rev().max_by_key(|it| depth(it));
        if let Some(shown) = wrong_kind.or(deepest).filter(|_| !errors.iter().any(|it| is_other_type(it, own))) {
            ranked.push(((wrong_kind.is_some(), depth(shown) == own, errors.len(), Reverse(depth(shown))), shown));
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    match ranked[..] {
        // To name one of two that are as likely would mislead, and tell no field.
        [(first, best), (second, _), ..] if first == second && depth(best) == own => error,
        [(_, best), ..] => best,
        [] => error,
    }
}
