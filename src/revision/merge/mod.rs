//! Merges the layers of a file key by key, as RFC 7386 does.
//!
//! What is printed here is hashed, so `fixtures/merge` freezes it: other bytes would roll every pod of such a set.

mod json;
mod layer;
mod origins;
mod patch;
#[cfg(test)]
mod tests;
mod toml;
mod yaml;

use bytes::Bytes;

pub use self::layer::Layer;
use self::layer::{read, refused};
use self::origins::Output;
pub use self::origins::{Origin, Origins};
use self::patch::fold;
use super::parse::tree::{Member, Node, Shape};
use super::parse::{Flaw, Text, dotenv, format_of, from_utf8, jsonc, properties};
use super::{decrypt, sops};
use crate::api::{Format, SourceError};

/// `path` is the file's in the revision, and `layers` are lowest first.
pub fn file(path: &str, layers: &[Layer]) -> Result<(Bytes, Origin), SourceError> {
    let name = path.rsplit('/').next().unwrap_or(path);
    let leave_out = format!("add \"!{name}\" to merge, so that it is replaced whole");
    let is_encrypted = |layer: &&Layer| decrypt::plain_path(path).is_some() || sops::is_encrypted(&layer.bytes);
    if let Some(layer) = layers.iter().find(is_encrypted) {
        return Err(refused(format!("{:?}: it is encrypted; {leave_out}", layer.path)));
    }
    let (mut output, lowercase) = (Output::default(), name.to_ascii_lowercase());
    match format_of(name) {
        Some(Format::Yaml) => yaml::merge(layers, &mut output)?,
        Some(Format::Json | Format::Jsonc) => {
            let trees = read(layers, |bytes| jsonc::tree(from_utf8(bytes)?))?;
            let trees = trees.into_iter().enumerate().filter_map(|(layer, tree)| Some((layer, tree?)));
            fold(trees, json::is_null).iter().for_each(|merged| json::print(merged, &mut output));
        }
        Some(Format::Toml) => {
            let trees = read(layers, |bytes| toml::tree(&Text::decode(bytes, Format::Toml)?))?;
            fold(trees.into_iter().enumerate(), |_| false).iter().for_each(|merged| toml::print(merged, &mut output));
        }
        None if lowercase.ends_with(".properties") => by_key(layers, properties::entries, &mut output)?,
        None if lowercase.ends_with(".env") || lowercase.starts_with(".env.") => {
            by_key(layers, dotenv_entries, &mut output)?;
        }
        None => {
            return Err(refused(format!(
                "{path:?}: its extension is none of yaml, yml, json, jsonc, toml, env and properties; {leave_out}"
            )));
        }
    }
    Ok(output.finish(layers.iter().map(|layer| layer.path.clone()).collect()))
}

fn dotenv_entries(text: &str) -> Result<Vec<Member<String>>, Flaw> {
    let entry = |it: dotenv::Assignment| {
        Member::new(it.name, String::new(), it.line, Node::new(it.line, Shape::Scalar(it.text)))
    };
    Ok(dotenv::assignments(text)?.into_iter().map(entry).collect())
}

/// For a format with one level, whose scalars are whole entries.
fn by_key(
    layers: &[Layer],
    entries: fn(&str) -> Result<Vec<Member<String>>, Flaw>,
    output: &mut Output,
) -> Result<(), SourceError> {
    let trees = read(layers, |bytes| Ok(Node::new(1, Shape::Map(entries(from_utf8(bytes)?)?))))?;
    if let Some(Node { shape: Shape::Map(members), .. }) = fold(trees.into_iter().enumerate(), |_| false) {
        for Member { node, .. } in &members {
            if let Shape::Scalar(entry) = &node.shape {
                output.line(node, entry);
            }
        }
    }
    Ok(())
}
