//! The sets as the manifests have them before a change and after it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::{ConfigMapSetSpec, ConfigNotifierSpec, ConfigRepositorySpec, GitRef, SourceReason, broken_rules};
use crate::cli::clone::git;
use crate::cli::manifest::{parse_objects, read_objects, read_spec, set_of};
use crate::git::{Checkout, Recipe, Tree, repository_of};
use crate::revision::{Limits, Selection};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A file's name and its objects.
type File = (String, anyhow::Result<Vec<Value>>);

pub struct Declared {
    pub spec: ConfigMapSetSpec,
    /// The set as it is written.
    object: Value,
    /// Absent if the manifests lack it.
    pub repository: Option<ConfigRepositorySpec>,
    /// Whether they have other ConfigRepositories for its namespace.
    pub has_other_repositories: bool,
}

impl Declared {
    /// Why the API server would refuse it.
    pub fn broken_rules(&self) -> Vec<String> {
        broken_rules(&self.object)
    }

    pub fn reference(&self) -> Option<&GitRef> {
        self.spec.source.git.as_ref().map(|git| &git.reference)
    }

    /// The same text for each spelling of its repository's URL.
    pub fn address(&self) -> Option<String> {
        repository_of(&self.repository.as_ref()?.url)
    }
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
    /// Whether some are not known as they were, and may be what the change has broken.
    pub lack_base: bool,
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
        let mut all_have_base = true;
        for path in paths {
            let tracked = from_git(checkout, trees, path).await?;
            all_have_base &= tracked.as_ref().is_some_and(|[old, _]| !old.is_empty());
            if let Some([old, new]) = tracked {
                let moved = format!("the base has no {path:?}; if its sets were elsewhere, give that with -f too");
                manifests.notes.extend((old.is_empty() && of_base.is_empty() && paths.len() == 1).then_some(moved));
                before.extend(old);
                after.extend(new);
                continue;
            }
            let files = from_disk(path)?;
            if of_base.is_empty() {
                manifests.lack_base = true;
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
        ensure!(of_base.is_empty() || !all_have_base, "git has these manifests' base, so leave out --base-filename");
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
    let mut repositories = BTreeMap::<_, BTreeMap<_, ConfigRepositorySpec>>::new();
    for (file, object) in &objects {
        let (namespace, name) = (object["metadata"]["namespace"].as_str(), object["metadata"]["name"].as_str());
        let read = match object["kind"].as_str() {
            Some("ConfigRepository") => {
                checked(object).map(|it| drop(repositories.entry(namespace).or_default().insert(name, it)))
            }
            Some("ConfigNotifier") => checked::<ConfigNotifierSpec>(object).map(drop),
            _ => Ok(()),
        };
        let kind = object["kind"].as_str().unwrap_or_default();
        read.with_context(|| format!("{file}: {kind} {}", name.unwrap_or_default())).or_else(&mut *fail)?;
    }
    let mut sets = Vec::new();
    for (file, object) in &objects {
        let set = set_of(object, Path::new(file)).with_context(|| file.clone());
        let Some((name, spec)) = set.or_else(|error| fail(error).map(|()| None))? else { continue };
        let namespace = object["metadata"]["namespace"].as_str();
        let beside = repositories.get(&namespace).zip(spec.source.git.as_ref());
        let repository = beside.and_then(|(all, git)| all.get(&Some(git.repository.as_str())).cloned());
        let id = SetId { namespace: namespace.map(Into::into), name: name.into(), file: Some(file.clone()) };
        let has_other_repositories = beside.is_some() && repository.is_none();
        sets.push((id, Declared { spec, object: object.clone(), repository, has_other_repositories }));
    }
    Ok(sets)
}

fn checked<S: Serialize + DeserializeOwned>(object: &Value) -> anyhow::Result<S> {
    let (spec, broken) = (read_spec(&object["spec"])?, broken_rules(object));
    ensure!(broken.is_empty(), "{}", broken.join("; "));
    Ok(spec)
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
