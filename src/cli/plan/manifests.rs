//! The sets as the manifests have them before a change and after it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::api::{ConfigMapSetSpec, SourceReason};
use crate::cli::clone::git;
use crate::cli::manifest::{parse_objects, read_objects, repository_among, set_of};
use crate::git::{Checkout, Recipe, Tree};
use crate::revision::{Limits, Selection};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A file's name and its objects.
type File = (String, anyhow::Result<Vec<Value>>);

pub struct Declared {
    pub spec: ConfigMapSetSpec,
    /// Its ConfigRepository's spec, or null.
    pub repository: Value,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SetId {
    pub namespace: Option<String>,
    pub name: String,
    /// Only where several files have a set of this name and namespace.
    pub file: Option<String>,
}

#[derive(Default)]
pub struct Manifests {
    /// Each before the change and after it.
    pub sets: BTreeMap<SetId, [Option<Declared>; 2]>,
    pub notes: Vec<String>,
}

impl SetId {
    pub fn label(&self) -> String {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let file = self.file.as_ref().map(|file| format!(" in {file}")).unwrap_or_default();
        format!("{namespace}{}{file}", self.name)
    }
}

impl Manifests {
    pub async fn read(
        checkout: &Checkout,
        trees: &[Tree; 2],
        paths: &[PathBuf],
        of_base: &[PathBuf],
    ) -> anyhow::Result<Self> {
        let (mut manifests, mut before, mut after) = (Self::default(), Vec::new(), Vec::new());
        for path in paths {
            if let Some([old, new]) = from_git(checkout, trees, path).await? {
                before.extend(old);
                after.extend(new);
                continue;
            }
            let files = from_disk(path)?;
            if of_base.is_empty() {
                let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
                manifests.notes.push(format!(
                    "git does not track {name}, so its sets are taken as unchanged; see --base-filename"
                ));
                before.extend(
                    files.iter().filter_map(|(name, objects)| Some((name.clone(), Ok(objects.as_ref().ok()?.clone())))),
                );
            }
            after.extend(files);
        }
        for path in of_base {
            before.extend(from_disk(path)?);
        }
        // The change may be the one that mends a manifest.
        let before = declared(before, &mut |error| {
            manifests.notes.push(format!("before this change: {error:#}"));
            Ok(())
        })?;
        let sides = [before, declared(after, &mut Err)?];
        let is_repeated = |id: &SetId| {
            sides.iter().any(|side| {
                side.iter().filter(|(it, _)| (&it.namespace, &it.name) == (&id.namespace, &id.name)).count() > 1
            })
        };
        let repeated: Vec<SetId> = sides.iter().flatten().map(|(id, _)| id.clone()).filter(is_repeated).collect();
        for (side, sets) in sides.into_iter().enumerate() {
            for (id, set) in sets {
                let id = if repeated.contains(&id) { id } else { SetId { file: None, ..id } };
                let label = id.label();
                let earlier = manifests.sets.entry(id).or_default()[side].replace(set);
                ensure!(side == 0 || earlier.is_none(), "the set {label} is there twice; give each its namespace");
            }
        }
        ensure!(!manifests.sets.is_empty(), "the manifests hold no ConfigMapSet; check --filename");
        Ok(manifests)
    }
}

fn declared(
    files: Vec<File>,
    fail: &mut dyn FnMut(anyhow::Error) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<(SetId, Declared)>> {
    let mut objects = Vec::new();
    for (file, parsed) in files {
        objects
            .extend(parsed.or_else(|error| fail(error).map(|()| Vec::new()))?.into_iter().map(|it| (file.clone(), it)));
    }
    let repositories: Vec<&Value> =
        objects.iter().map(|(_, it)| it).filter(|it| it["kind"] == "ConfigRepository").collect();
    let mut sets = Vec::new();
    for (file, object) in &objects {
        let Some((name, spec)) = set_of(object, Path::new(file)).or_else(|error| fail(error).map(|()| None))? else {
            continue;
        };
        let namespace = &object["metadata"]["namespace"];
        let beside = repositories.iter().copied().filter(|it| it["metadata"]["namespace"] == *namespace);
        let repository = repository_among(beside, &spec).clone();
        let id = SetId { namespace: namespace.as_str().map(Into::into), name: name.into(), file: Some(file.clone()) };
        sets.push((id, Declared { spec, repository }));
    }
    Ok(sets)
}

/// A folder may hold config too, and what is wrong with that is for its set's validators to say.
fn in_folder(name: String, bytes: &[u8]) -> Option<File> {
    let objects = parse_objects(&name, bytes);
    (objects.is_ok() || String::from_utf8_lossy(bytes).contains("ConfigMapSet")).then_some((name, objects))
}

/// Absent if git does not track the path.
async fn from_git(checkout: &Checkout, trees: &[Tree; 2], path: &Path) -> anyhow::Result<Option<[Vec<File>; 2]>> {
    let Some(inside) = checkout.path_of(path).filter(|_| path != Path::new("-")) else { return Ok(None) };
    let is_file = path.is_file();
    let include = EXTENSIONS.iter().filter(|_| !is_file).map(|extension| format!("*.{extension}")).collect();
    let selection = Selection { path: inside.clone(), include, allow_empty: true, ..Selection::default() };
    let recipe = Recipe { selection, ..Recipe::default() };
    let [old, new] = trees.each_ref().map(|tree| match checkout.build(tree, &recipe, &Limits::default()) {
        Err(error) if error.reason == SourceReason::PathNotFound => Ok(None),
        built => built.map(|built| Some(built.files)).with_context(|| format!("cannot read the manifests in {path:?}")),
    });
    let (old, new) = (old?, new?);
    let is_listed = git(&["ls-files", "--error-unmatch", "--", &path.to_string_lossy()]).bytes().await.is_ok();
    if old.is_none() && !(new.is_some() && (is_listed || !path.exists())) {
        return Ok(None);
    }
    let parse = |(name, file): (String, crate::revision::File)| match is_file {
        true => Some((inside.clone(), parse_objects(&inside, &file.bytes))),
        false => in_folder(Path::new(&inside).join(name).display().to_string(), &file.bytes),
    };
    Ok(Some([old, new].map(|files| files.into_iter().flatten().filter_map(parse).collect())))
}

fn from_disk(path: &Path) -> anyhow::Result<Vec<File>> {
    if !path.is_dir() {
        return Ok(vec![(path.display().to_string(), Ok(read_objects(path)?))]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir().with_context(|| format!("cannot read {path:?}"))? {
        let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
        if kind.is_dir() {
            files.extend(from_disk(&path)?);
        } else if path.extension().is_some_and(|own| EXTENSIONS.iter().any(|extension| own == *extension)) {
            let bytes = std::fs::read(&path).with_context(|| format!("cannot read {path:?}"))?;
            files.extend(in_folder(path.display().to_string(), &bytes));
        }
    }
    Ok(files)
}
