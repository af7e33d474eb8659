//! Sets as a manifest gives them.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::terminal;
use crate::api::{ConfigMapSetSpec, without_nulls};
use crate::git::Linked;
use crate::revision::validate;

pub fn note(set: &str, message: &str) {
    terminal::eprint(&format!("note: {set}: {message}\n"));
}

/// Of a file, or of standard input for `-`.
pub fn read_objects(path: &Path) -> anyhow::Result<Vec<Value>> {
    let mut bytes = Vec::new();
    if path == Path::new("-") {
        io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    }
    parse_objects(&path.to_string_lossy(), &bytes)
}

pub fn parse_objects(path: &str, bytes: &[u8]) -> anyhow::Result<Vec<Value>> {
    let documents = validate::read_yaml(path, bytes).map_err(|problem| anyhow!(problem))?;
    let objects = documents.iter().flat_map(|document| match &document["items"] {
        Value::Array(items) => items.as_slice(),
        _ => std::slice::from_ref(document),
    });
    Ok(objects.cloned().collect())
}

/// The sets that take their files from git, with their names.
pub fn sets_among(objects: &[Value], path: &Path) -> anyhow::Result<Vec<(String, ConfigMapSetSpec)>> {
    let mut sets = Vec::new();
    for object in objects {
        match set_of(object, path)? {
            Some((name, spec)) if spec.source.git.is_some() => sets.push((name.to_owned(), spec)),
            Some((name, _)) => note(name, "its source is a ConfigMap, so there is nothing to check here"),
            None => {}
        }
    }
    ensure!(!sets.is_empty(), "{path:?} holds no ConfigMapSet with a git source");
    Ok(sets)
}

/// Its name and its spec, if it is a set.
pub fn set_of<'a>(object: &'a Value, path: &Path) -> anyhow::Result<Option<(&'a str, ConfigMapSetSpec)>> {
    if object["kind"] != "ConfigMapSet" {
        let is_ours = object["apiVersion"].as_str().is_some_and(|version| version.starts_with("cmset.dev/"));
        let is_set_like = !object["spec"]["source"].is_null();
        ensure!(!(is_ours && is_set_like), "a set in {path:?} has the kind {}, not ConfigMapSet", object["kind"]);
        return Ok(None);
    }
    let name = object["metadata"]["name"].as_str().with_context(|| format!("a set in {path:?} has no name"))?;
    let spec: ConfigMapSetSpec = read_spec(&object["spec"]).with_context(|| name.to_owned())?;
    let has_one_source = spec.source.git.is_some() != spec.source.config_map.is_some();
    ensure!(has_one_source, "{name}: spec.source: give exactly one of git and configMap");
    Ok(Some((name, spec)))
}

/// What the flags or a ConfigRepository's spec ask for.
pub fn linked(repository: &Value, flags: Linked) -> Linked {
    Linked {
        submodules: flags.submodules || repository["submodules"] == true,
        lfs: flags.lfs || repository["lfs"] == true,
    }
}

/// The spec of a set's ConfigRepository, or null.
pub fn repository_among<'a>(objects: impl IntoIterator<Item = &'a Value>, set: &ConfigMapSetSpec) -> &'a Value {
    let named = set.source.git.as_ref().map(|git| git.repository.as_str());
    let is_its = |it: &&Value| it["kind"] == "ConfigRepository" && it["metadata"]["name"].as_str() == named;
    objects.into_iter().find(is_its).map_or(&Value::Null, |repository| &repository["spec"])
}

pub fn read_spec<S: Serialize + DeserializeOwned>(written: &Value) -> anyhow::Result<S> {
    let written = without_nulls(written);
    let spec = serde_path_to_error::deserialize(&written)
        .map_err(|error| anyhow!("{}: {}", format!("spec.{}", error.path()).trim_end_matches('.'), error.inner()))?;
    // A misspelt `validate` would otherwise pass everything.
    match lost_field(&written, &serde_json::to_value(&spec)?) {
        Some(field) => bail!("spec{field}: unknown field"),
        None => Ok(spec),
    }
}

/// A field that says something in `written`, and did not survive being read.
fn lost_field(written: &Value, read: &Value) -> Option<String> {
    match written {
        Value::Object(fields) => {
            fields.iter().find_map(|(name, value)| Some(format!(".{name}{}", lost_field(value, &read[name])?)))
        }
        Value::Array(items) if items.is_empty() || !read.is_null() => {
            items.iter().enumerate().find_map(|(at, item)| Some(format!("[{at}]{}", lost_field(item, &read[at])?)))
        }
        _ => (read.is_null() && *written != "" && *written != false).then(String::new),
    }
}
