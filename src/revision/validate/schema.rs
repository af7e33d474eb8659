//! Compiles a JSON Schema from the files of a commit.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ReferencingError, Retrieve, Uri, Validator};
use serde_json::Value;
use url::Url;

use super::references::{Bundle, gather, path_of};
use crate::revision::{Files, one_line};

struct Referred(Arc<HashMap<Url, Result<Value, String>>>);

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
    let documents = Arc::new(documents);
    let options = jsonschema::options().with_base_uri(root.as_str()).with_retriever(Referred(documents.clone()));
    options.build(&schema).map_err(|error| {
        let place = error.instance_path().as_str();
        match error.kind() {
            ValidationErrorKind::Referencing(ReferencingError::Unretrievable { source, .. }) => {
                one_line(&format!("{path} refers to {source}"), 600)
            }
            ValidationErrorKind::Referencing(_) if documents.len() > 1 => {
                one_line(&format!("{path}, or a file that it refers to, has a $ref that leads nowhere: {error}"), 400)
            }
            kind => {
                // The error has a place, but no file.
                let has_it = |schema: &Value| schema.pointer(place) == Some(error.instance().as_ref());
                let referred = documents.iter().filter(|(_, it)| it.as_ref().is_ok_and(has_it) && !has_it(&schema));
                let file = referred.map(|(url, _)| path_of(url).unwrap_or_else(|| url.to_string())).min();
                let cure = match schema.get("$schema").is_some() || matches!(kind, ValidationErrorKind::Referencing(_))
                {
                    true => "",
                    false => "; if it is for a draft before 2020-12, name that in $schema",
                };
                one_line(&format!("{} is not a JSON Schema at #{place}: {error}", file.as_deref().unwrap_or(path)), 400)
                    + cure
            }
        }
    })
}
