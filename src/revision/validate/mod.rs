//! Checks of a revision's files: their syntax, and a JSON Schema.

mod references;
mod schema;
#[cfg(test)]
mod tests;
mod violation;

use std::collections::BTreeSet;

use serde_json::Value;

pub use self::references::gather as gather_schemas;
use super::merge::Origins;
use super::parse::{Flaw, Text, format_of};
use super::{Files, Globs, Kind};
use crate::api::{Format, SourceError, SourceReason, Validator};

const MAX_REPORTED: usize = 5;

/// Runs the validators that have `files`. `schemas` are by their paths in the repository. Nothing of the files at
/// `secret_paths` is ever quoted.
///
/// Parsing is bounded, but a schema is not: a long chain of `$ref`s aborts the process. Run others' schemas in a worker.
pub fn files(
    validators: &[Validator],
    files: &Files,
    schemas: &Files,
    secret_paths: &BTreeSet<String>,
    origins: &Origins,
) -> Result<(), SourceError> {
    let mut failures = Vec::new();
    for validator in validators {
        let schema = validator.schema.as_deref().map(|path| schema::compile(path, schemas)).transpose();
        let schema = schema.map_err(|problem| failed(format!("the schema {problem}")))?;
        for (path, file) in selected(validator, files)? {
            if let Err(flaw) = check(path, &file.bytes, validator.format, schema.as_ref()) {
                let failure = flaw.describe(path, secret_paths.contains(path)) + &origins.note(path, flaw.line);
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

fn check(path: &str, bytes: &[u8], format: Option<Format>, schema: Option<&jsonschema::Validator>) -> Result<(), Flaw> {
    let unknown =
        || Flaw::plain(None, "its extension is none of yaml, yml, json, jsonc and toml; set format, or narrow files");
    let text = Text::decode(bytes, format.or_else(|| format_of(path)).ok_or_else(unknown)?)?;
    let Some(schema) = schema else { return text.check_syntax() };

    let documents = text.documents()?;
    // A stray `---` makes an empty document, which no app takes for config. A file with nothing else must still fail.
    let is_empty = documents.iter().all(Value::is_null);
    let filled = documents.iter().enumerate().filter(|(_, document)| !document.is_null());
    for (index, document) in filled.chain(is_empty.then_some((0, &Value::Null))) {
        schema.validate(document).map_err(|error| violation::flaw(&text, index, &error))?;
    }
    Ok(())
}
