//! The files of a commit that a schema refers to. Nothing is ever fetched from the network.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use url::Url;

use crate::api::Format;
use crate::revision::parse::{Flaw, Text, format_of};

const MAX_REFERRED: usize = 1000;
/// What a URI cannot hold, and generators put into names such as `List<Route>`.
const FORBIDDEN: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'[')
    .add(b']')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// A schema and all that it refers to. An error names the file that cannot be read.
pub struct Bundle {
    pub root: Url,
    pub documents: HashMap<Url, Result<Value, String>>,
}

struct Reference {
    written: String,
    /// Without its fragment.
    target: Url,
}

impl Reference {
    /// The validator has the meta-schemas built in.
    fn new(written: &str, base: &Url) -> Option<Self> {
        let target = resolve(base, written).filter(|target| target.host_str() != Some("json-schema.org"))?;
        Some(Self { written: written.to_owned(), target })
    }
}

/// A path from the repository's root, as the base of its relative references.
fn url_of(path: &str) -> Option<Url> {
    Url::from_file_path(format!("/{path}")).ok().and_then(|url| url.as_str().parse().ok())
}

pub fn path_of(url: &Url) -> Option<String> {
    (url.scheme() == "file").then(|| percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy().into())
}

fn parse(path: &str, bytes: &[u8]) -> Result<Value, String> {
    let documents = Text::decode(bytes, format_of(path).unwrap_or(Format::Json)).and_then(|text| text.documents());
    Ok(documents.map_err(|flaw: Flaw| flaw.describe(path, false))?.into_iter().next().unwrap_or_default())
}

fn id_of(schema: &Value, base: &Url) -> Option<Url> {
    resolve(base, schema.get("$id").or(schema.get("id"))?.as_str()?)
}

fn resolve(base: &Url, reference: &str) -> Option<Url> {
    let mut url = base.join(reference).ok()?;
    url.set_fragment(None);
    Some(url)
}

/// Follows the references of the schema at `path`. `read` gives a file of the commit, if it has it.
pub fn gather<E>(
    path: &str,
    bytes: &[u8],
    mut read: impl FnMut(&str) -> Result<Option<Bytes>, E>,
) -> Result<Option<Bundle>, E> {
    let Some(root) = url_of(path) else { return Ok(None) };
    let mut documents = HashMap::new();
    let mut asked = HashSet::from([root.clone()]);
    // Each with the URL that it was asked for by, and that of its file.
    let mut queue = vec![(root.clone(), root.clone(), parse(path, bytes))];
    while let Some((url, file, mut document)) = queue.pop() {
        let (mut references, mut base) = (Vec::new(), url.clone());
        if let Ok(schema) = &mut document {
            base = id_of(schema, &url).unwrap_or(base);
            asked.insert(base.clone());
            collect(schema, &url, &mut references);
        }
        // Up to draft 7, an `$id` beside a `$ref` does not count. Both readings are looked for, and the validator picks.
        let without_ids = references.iter().filter_map(|it| Reference::new(&it.written, &url)).collect::<Vec<_>>();
        for reference in references.into_iter().chain(without_ids) {
            if asked.len() <= MAX_REFERRED && asked.insert(reference.target.clone()) {
                let found = find(&reference, &base, &file, &mut read)?;
                queue.extend(found.map(|(file, document)| (reference.target, file, document)));
            }
        }
        documents.insert(url, document);
    }
    Ok(Some(Bundle { root, documents }))
}

/// Also escapes each reference, since the validator takes only proper URIs.
fn collect(schema: &mut Value, base: &Url, found: &mut Vec<Reference>) {
    let own = id_of(schema, base);
    let base = own.as_ref().unwrap_or(base);
    match schema {
        Value::Array(items) => items.iter_mut().for_each(|item| collect(item, base, found)),
        Value::Object(fields) => {
            for (name, value) in fields {
                match (name.as_str(), value) {
                    ("$ref" | "$dynamicRef" | "$schema", Value::String(written)) => {
                        *written = utf8_percent_encode(written, FORBIDDEN).to_string();
                        found.extend(Reference::new(written, base));
                    }
                    (_, value) => collect(value, base, found),
                }
            }
        }
        _ => {}
    }
}

type Found = (Url, Result<Value, String>);

/// The file that stands to `file` as the target does to `base`, which is that file's `$id`. Failing that, one beside
/// it that has the target's name, and the target as its `$id`.
fn find<E>(
    Reference { written, target }: &Reference,
    base: &Url,
    file: &Url,
    read: &mut impl FnMut(&str) -> Result<Option<Bytes>, E>,
) -> Result<Option<Found>, E> {
    let is_relative = Url::parse(written).is_err();
    let related = [Some(target.to_string()), is_relative.then(|| written.clone()), base.make_relative(target)];
    let name = target.path_segments().and_then(|mut names| names.next_back()).map(|name| format!("./{name}"));
    let candidates = related.into_iter().map(|it| (it, false)).chain([(name, true)]);
    for (relative, needs_id) in candidates.filter_map(|(relative, needs_id)| Some((relative?, needs_id))) {
        // Published schemas often have an `$id` with no extension.
        for ending in ["", ".json"] {
            let url = resolve(file, &relative).and_then(|url| Url::parse(&format!("{url}{ending}")).ok());
            let Some((path, url)) = url.and_then(|url| Some((path_of(&url)?, url))) else { continue };
            let Some(document) = read(&path)?.map(|bytes| parse(&path, &bytes)) else { continue };
            if !needs_id || document.as_ref().is_ok_and(|schema| id_of(schema, &url).as_ref() == Some(target)) {
                return Ok(Some((url, document)));
            }
        }
    }
    Ok(None)
}
