//! Checks of a revision's files: their syntax, and a JSON Schema.

mod count;
mod document;
mod flaw;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::BTreeSet;

use document::Text;
use flaw::Flaw;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use super::{Files, Globs, Kind, one_line};
use crate::api::{Format, SourceError, SourceReason, Validator};

const MAX_REPORTED: usize = 5;

/// Runs the validators that have `files`. `schemas` are by their path in the spec. Nothing of the files at
/// `secret_paths` is ever quoted.
///
/// Parsing is bounded, but a schema is not: a long chain of `$ref`s aborts the process. Run others' schemas in a worker.
pub fn files(
    validators: &[Validator],
    files: &Files,
    schemas: &Files,
    secret_paths: &BTreeSet<String>,
) -> Result<(), SourceError> {
    let mut failures = Vec::new();
    for validator in validators {
        let schema = validator.schema.as_deref().map(|path| compile(path, schemas)).transpose()?;
        for (path, file) in selected(validator, files)? {
            if let Err(flaw) = check(path, &file.bytes, validator.format, schema.as_ref()) {
                let failure = flaw.describe(path, secret_paths.contains(path));
                failures.extend((!failures.contains(&failure)).then_some(failure));
            }
            if failures.len() > MAX_REPORTED {
                return Err(failed(failures[..MAX_REPORTED].join("; ") + "; and more"));
            }
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failed(failures.join("; "))) }
}

/// The files that a validator's glob picks.
pub fn selected<'a>(
    validator: &Validator,
    files: &'a Files,
) -> Result<impl Iterator<Item = (&'a String, &'a super::File)>, SourceError> {
    let glob = Globs::new(validator.files.as_slice()).map_err(failed)?;
    Ok(files.iter().filter(move |(path, _)| glob.selects(path, Kind::File)))
}

/// The documents of a YAML file, as JSON.
pub fn read_yaml(path: &str, bytes: &[u8]) -> Result<Vec<Value>, String> {
    let documents = Text::decode(bytes, Format::Yaml).and_then(|text| text.documents());
    documents.map_err(|flaw| flaw.describe(path, false))
}

fn failed(message: String) -> SourceError {
    SourceReason::ValidationFailed.because(message)
}

fn format_of(path: &str) -> Option<Format> {
    match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "yaml" | "yml" => Some(Format::Yaml),
        "json" => Some(Format::Json),
        "toml" => Some(Format::Toml),
        _ => None,
    }
}

fn compile(path: &str, schemas: &Files) -> Result<jsonschema::Validator, SourceError> {
    let file = schemas.get(path).ok_or_else(|| failed(format!("the schema {path:?} is missing")))?;
    let documents = Text::decode(&file.bytes, format_of(path).unwrap_or(Format::Json))
        .and_then(|text| text.documents())
        .map_err(|flaw| failed(format!("the schema {}", flaw.describe(path, false))))?;
    jsonschema::options().offline().build(documents.first().unwrap_or(&Value::Null)).map_err(|error| {
        let cure = match error.kind() {
            ValidationErrorKind::Referencing(_) => "; a $ref can only point within the same file",
            _ => "",
        };
        let (place, problem) = (error.instance_path().as_str(), error.to_string());
        failed(one_line(&format!("the schema {path} is not a JSON Schema at #{place}: {problem}"), 400) + cure)
    })
}

fn check(path: &str, bytes: &[u8], format: Option<Format>, schema: Option<&jsonschema::Validator>) -> Result<(), Flaw> {
    let unknown =
        || Flaw::plain(None, "its extension is none of yaml, yml, json and toml; set format, or narrow files");
    let text = Text::decode(bytes, format.or_else(|| format_of(path)).ok_or_else(unknown)?)?;
    let Some(schema) = schema else { return text.check_syntax() };

    let documents = text.documents()?;
    // A stray `---` makes an empty document, which no app takes for config. A file with nothing else must still fail.
    let is_empty = documents.iter().all(Value::is_null);
    let filled = documents.iter().enumerate().filter(|(_, document)| !document.is_null());
    for (index, document) in filled.chain(is_empty.then_some((0, &Value::Null))) {
        schema.validate(document).map_err(|error| violation(&text, index, &error))?;
    }
    Ok(())
}

fn violation(text: &Text<'_>, document: usize, error: &jsonschema::ValidationError<'_>) -> Flaw {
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
