//! Compiles a JSON Schema from the files of a commit.

use std::collections::HashMap;
use std::convert::Infallible;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ReferencingError, Retrieve, Uri, Validator};
use serde_json::Value;
use url::Url;

use super::references::{Bundle, gather, path_of};
use crate::revision::{Files, one_line};

struct Referred(HashMap<Url, Result<Value, String>>);

impl Retrieve for Referred {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let mut url = Url::parse(uri.as_str())?;
        url.set_fragment(None);
        let missing = || match path_of(&url) {
            Some(path) => format!("{path:?}, which the commit lacks"),
            None => format!("{url}, which is never fetched; commit it beside the schema, with that as its $id"),
        };
        Ok(self.0.get(&url).cloned().ok_or_else(missing)??)
    }
}

/// `schemas` are by their paths in the repository. The error follows "the schema".
pub fn compile(path: &str, schemas: &Files) -> Result<Validator, String> {
    let missing = || format!("{path:?} is missing");
    let read = |path: &str| Ok::<_, Infallible>(schemas.get(path).map(|file| file.bytes.clone()));
    let Ok(bundle) = gather(path, &schemas.get(path).ok_or_else(missing)?.bytes, read);
    let Bundle { root, documents } = bundle.ok_or_else(missing)?;
    let schema = documents.get(&root).cloned().ok_or_else(missing)??;
    let options = jsonschema::options().with_base_uri(root.as_str()).with_retriever(Referred(documents));
    options.build(&schema).map_err(|error| {
        let place = error.instance_path().as_str();
        match error.kind() {
            ValidationErrorKind::Referencing(ReferencingError::Unretrievable { source, .. }) => {
                one_line(&format!("{path} refers to {source}"), 600)
            }
            kind => {
                let cure = match schema.get("$schema").is_some() || matches!(kind, ValidationErrorKind::Referencing(_))
                {
                    true => "",
                    false => "; it is read as draft 2020-12, so name an older draft in $schema",
                };
                one_line(&format!("{path} is not a JSON Schema at #{place}: {error}"), 400) + cure
            }
        }
    })
}
