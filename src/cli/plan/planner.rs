//! Builds each set before the change and after it, and compares.

use std::collections::BTreeMap;

use anyhow::anyhow;
use serde::Serialize;

use super::effect::{Effect, outdates_pods};
use super::links;
use super::manifests::{Declared, Manifests, SetId};
use super::model::{Plan, SetPlan};
use crate::api::{GitRef, RevisionName, SourceError, SourceReason};
use crate::cli::validation::{Validation, spec_flaws};
use crate::cli::{local, manifest};
use crate::git::{Built, Checkout, Linked, Recipe, Tree};
use crate::revision::diff::{self, FileDiff, Hidden};
use crate::revision::{File, Files, Globs, Kind, Limits, Manifest};

/// Indexes into a pair of trees or sets.
const BEFORE: usize = 0;
const AFTER: usize = 1;

pub struct Planner<'a> {
    pub checkout: &'a Checkout,
    /// Before the change and after it.
    pub trees: [Tree; 2],
    /// The base's short name.
    pub branch: &'a str,
    /// The clone's own repository, if the manifests name it. Sets of any other have no files here.
    pub origin: Option<String>,
    pub validation: Validation,
    pub linked: Linked,
    pub limits: Limits,
}

/// A set on one side of the change.
struct Side<'a> {
    set: &'a Declared,
    tree: Tree,
    /// Not for a ConfigMap source, or another repository.
    is_in_clone: bool,
    built: Result<Built, SourceError>,
}

impl Side<'_> {
    fn is_same_as(&self, other: &Self) -> bool {
        (&self.set.spec, &self.set.repository) == (&other.set.spec, &other.set.repository)
            && local::is_same([(&self.built, &self.tree), (&other.built, &other.tree)])
    }
}

impl Planner<'_> {
    pub async fn plan(mut self, base: String, manifests: Manifests) -> anyhow::Result<Plan> {
        let mut plan = Plan { base, notes: manifests.notes.clone(), ..Plan::default() };
        let mut touched = BTreeMap::new();
        for (id, declared) in &manifests.sets {
            let mut notes = Vec::new();
            let [old, new] = [BEFORE, AFTER].map(|side| self.side(declared, side, &mut notes).transpose());
            let named = |error: SourceError| anyhow!("{}: {error}", id.label());
            let may_be_broken =
                |new: &Side| manifests.lack_base && (new.built.is_err() || !new.set.broken_rules().is_empty());
            match [old.map_err(named)?, new.map_err(named)?] {
                [Some(old), Some(new)] if old.is_same_as(&new) && !may_be_broken(&new) => {
                    plan.untouched_sets += 1;
                    let why = |error: SourceError| {
                        format!("{} gives no revision, with this change or without: {error}", id.label())
                    };
                    plan.notes.extend(new.built.err().map(why));
                }
                sides => drop(touched.insert(id, self.compare(id, sides, notes).await)),
            }
        }
        let is_changed = |id: &SetId| touched.get(id).is_some_and(|set| set.from != set.to);
        let links: Vec<_> = touched.keys().map(|id| links::notes(id, &manifests, is_changed)).collect();
        for (mut set, notes) in touched.into_values().zip(links) {
            set.notes.extend(notes);
            plan.sets.push(set);
        }
        plan.sets.sort_by_key(|set| !set.is_refused());
        Ok(plan)
    }

    /// An error is the clone's fault, and not the change's.
    fn side<'d>(
        &self,
        declared: &'d [Option<Declared>; 2],
        side: usize,
        notes: &mut Vec<String>,
    ) -> Option<Result<Side<'d>, SourceError>> {
        let set = declared[side].as_ref()?;
        let is_foreign = self.origin.as_ref().zip(set.address()).is_some_and(|(origin, its)| *origin != its);
        let Some(own) = set.reference().filter(|_| !is_foreign) else {
            notes.extend(
                (is_foreign && side == AFTER)
                    .then(|| "its files are in another repository, and are not checked".into()),
            );
            let tree = self.trees[side].clone();
            return Some(Ok(Side { set, tree, is_in_clone: false, built: Ok(Built::default()) }));
        };
        let has_moved = declared.iter().flatten().any(|other| other.reference() != Some(own));
        let (tree, note) = self.tree_of(own, has_moved);
        notes.extend(note.filter(|_| side == AFTER));
        let tree = tree.unwrap_or_else(|| self.trees[side].clone());
        let repository = serde_json::to_value(&set.repository).unwrap_or_default();
        let recipe = Recipe::of(&set.spec, manifest::linked(&repository, self.linked));
        Some(match self.checkout.build(&tree, &recipe, &self.limits) {
            Err(error) if error.reason == SourceReason::FetchFailed => Err(error),
            built => Ok(Side { set, tree, is_in_clone: true, built }),
        })
    }

    /// The tree of a ref that the change pins or moves. Any other is taken to get the change, now or later.
    fn tree_of(&self, reference: &GitRef, has_moved: bool) -> (Option<Tree>, Option<String>) {
        let (kind, name) = reference.describe();
        let revision = match (reference, reference.followed_branch()) {
            (GitRef { commit: Some(sha), .. }, _) => Some(sha.clone()),
            (_, Some(branch)) if branch == self.branch || branch == "HEAD" => return (None, None),
            _ if !has_moved => {
                return (None, Some(format!("it follows {kind} {name}, and gets this change when that does")));
            }
            (_, Some(branch)) => Some(format!("refs/remotes/origin/{branch}")),
            (GitRef { tag: Some(tag), .. }, _) => Some(format!("refs/tags/{}", tag.trim_start_matches("refs/tags/"))),
            _ => reference.name.clone(),
        };
        match revision.and_then(|revision| self.checkout.tree(Some(&revision)).ok()) {
            Some(tree) => (Some(tree), None),
            None => (
                None,
                Some(format!("its ref ({kind} {name}) is not in this clone, so the files are those of the change")),
            ),
        }
    }

    async fn compare(&mut self, id: &SetId, sides: [Option<Side<'_>>; 2], mut notes: Vec<String>) -> SetPlan {
        let [old, new] = &sides;
        let mut errors = Vec::new();
        if let Some(Side { set, built, is_in_clone, .. }) = new {
            let spec = &set.spec;
            errors.extend(set.broken_rules());
            // The controller sees only what the API server takes.
            if errors.is_empty() {
                errors.extend(spec_flaws(spec));
            }
            let verdict = match built {
                Ok(_) if !is_in_clone => Ok(()),
                Ok(built) => self.validation.run(spec, built, |note| notes.push(note)).await,
                Err(error) => Err(error.clone()),
            };
            errors.extend(verdict.err().map(|error| format!("{}: {error}", error.reason)));
        }
        if let Some((old, new)) = old.as_ref().zip(new.as_ref()) {
            let changes_selector = old.set.spec.selector != new.set.spec.selector;
            errors.extend(
                changes_selector.then(|| "spec.selector is immutable; make a new set to select other pods".into()),
            );
            let outdates = outdates_pods(&old.set.spec, &new.set.spec);
            notes.extend(
                outdates.then(|| "running pods must be recreated to get the new mounts, variables or strategy".into()),
            );
            let has_new_schema = matches!((&old.built, &new.built), (Ok(old), Ok(new)) if old.schemas != new.schemas);
            notes.extend(has_new_schema.then(|| "its schema changes".into()));
        }
        let built = sides.each_ref().map(|side| side.as_ref().filter(|it| it.is_in_clone)?.built.as_ref().ok());
        let [from, to] =
            built.map(|built| built.map(|it| RevisionName::new(&id.name, &Manifest::of(&it.files).digest())));
        let mut files = match built {
            [old, Some(new)] => diff::between(old.map_or(&Files::new(), |old| &old.files), &new.files),
            _ => Vec::new(),
        };
        hide_secrets(&mut files, &sides);
        let effect = match (old, new) {
            (_, None) => Effect::Delete,
            _ if !errors.is_empty() => Effect::None,
            (None, _) => Effect::Create,
            (_, Some(new)) if from != to => Effect::of_new_files(new.set.spec.load.strategy),
            _ => Effect::None,
        };
        let manifest = spec_diff("(spec)", &sides, |set| Some(&set.spec));
        let repository = spec_diff("(its ConfigRepository's spec)", &sides, |set| set.repository.as_ref());
        let (namespace, name) = (id.namespace.clone(), id.name.clone());
        SetPlan {
            namespace,
            name,
            label: id.label(),
            errors,
            effect,
            pods: None,
            from,
            to,
            files,
            manifest,
            repository,
            notes,
        }
    }
}

/// A file that should be encrypted and is not must not spread further.
fn hide_secrets(files: &mut [FileDiff], sides: &[Option<Side>; 2]) {
    for globs in sides.iter().flatten().filter_map(|side| Globs::new(side.set.spec.sops_globs()).ok()) {
        for file in files.iter_mut().filter(|file| !file.hunks.is_empty() && globs.selects(&file.path, Kind::File)) {
            (file.hunks, file.hidden) = (Vec::new(), Some(Hidden::Encrypted));
        }
    }
}

/// With the defaults filled in, so that only a change of meaning shows.
fn spec_diff<S: Serialize>(
    name: &str,
    sides: &[Option<Side>; 2],
    spec: fn(&Declared) -> Option<&S>,
) -> Option<FileDiff> {
    let [old, new] = sides.each_ref().map(|side| {
        let bytes = serde_yaml::to_string(spec(side.as_ref()?.set)?).ok()?.into();
        Some(Files::from([(name.to_owned(), File { bytes, executable: false })]))
    });
    diff::between(&old?, &new?).pop()
}
