//! Modules use one another only as the table in `docs/architecture.md` allows, and no files import each other in a
//! circle.
#![cfg(test)]

mod circles;
mod imports;
mod modules;
mod table;

use std::collections::BTreeSet;
use std::fs::{read_dir, read_to_string};
use std::path::Path;
use std::sync::LazyLock;

use imports::Import;
use modules::{Purpose, Sources};
use table::Table;

/// Only unit tests are built with it, in any row.
const SAMPLES: &str = "controller/samples.rs";

static SOURCES: LazyLock<Sources> = LazyLock::new(|| read_sources(Path::new("src")));
static IMPORTS: LazyLock<BTreeSet<Import>> =
    LazyLock::new(|| imports::find(&SOURCES).into_iter().filter(|import| import.to != SAMPLES).collect());
static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(&read_to_string("docs/architecture.md").unwrap()));

fn read_sources(path: &Path) -> Sources {
    match read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| read_sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => {
            [(path.strip_prefix("src").unwrap().display().to_string(), read_to_string(path).unwrap())].into()
        }
        Err(_) => Sources::new(),
    }
}

fn sources_of(files: &[(&str, &str)]) -> Sources {
    files.iter().map(|&(file, text)| (file.into(), text.into())).collect()
}

/// The imports as pairs of entries of the table.
fn module_imports() -> impl Iterator<Item = (&'static str, &'static str)> {
    IMPORTS.iter().filter_map(|import| TABLE.entry_of(&import.from).zip(TABLE.entry_of(&import.to)))
}

fn circles_of_files<'a>(imports: impl Iterator<Item = &'a Import>) -> Vec<String> {
    let of_code = imports.filter(|import| import.purpose == Purpose::Code);
    circles::find(of_code.map(|import| (import.from.as_str(), import.to.as_str())))
}

#[test]
fn the_table_lists_the_modules_that_exist() {
    let files = SOURCES.keys().filter(|file| *file != "lib.rs" && !file.starts_with("bin/"));
    let entries: BTreeSet<_> = files.map(|file| TABLE.entry_of(file).ok_or(file).expect("it has no row")).collect();
    let empty: Vec<_> = TABLE.0.keys().filter(|entry| !entries.contains(entry.as_str())).collect();
    assert!(empty.is_empty(), "the table has {empty:?}, and src does not");
}

#[test]
fn a_module_uses_only_its_own_row_and_those_above() {
    let downward: Vec<_> = IMPORTS.iter().filter(|import| !TABLE.allows(&import.from, &import.to)).collect();
    assert!(downward.is_empty(), "these use a row below their own: {downward:#?}");
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    assert_eq!(circles::find(module_imports()), [""; 0]);
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles = circles_of_files(IMPORTS.iter());
    assert!(circles.is_empty(), "move what these files share into a file of its own:\n{}", circles.join("\n"));
}

#[test]
fn the_reloader_knows_no_planner_git_or_client_and_k8s_no_object_type() {
    let unknown_to_the_reloader = ["rollout/", "git/", "k8s/", "store/", "controller/"].map(|to| ("reloader/", to));
    for (from, to) in unknown_to_the_reloader.into_iter().chain([("k8s/", "api/")]) {
        assert_eq!(IMPORTS.iter().find(|import| import.from.starts_with(from) && import.to.starts_with(to)), None);
    }
}

#[test]
fn a_parent_and_a_child_that_use_each_other_are_a_circle() {
    let circles = |parent: &str| {
        let parent = format!("mod child; pub use child::Child; pub struct Parent; {parent}");
        let child = "use super::Parent; pub struct Child(Parent);";
        let sources = sources_of(&[("lib.rs", "mod a;"), ("a/mod.rs", &parent), ("a/child.rs", child)]);
        circles_of_files(imports::find(&sources).iter())
    };
    for parent in ["fn f(_: Child) {}", "fn f(_: child::Child) {}", "fn f() { dbg!(crate::a::Child); }"] {
        assert_eq!(circles(parent), ["a/child.rs -> a/mod.rs -> a/child.rs"], "{parent}");
    }
    for parent in ["", "#[cfg(test)] mod tests { use super::Child; }"] {
        assert_eq!(circles(parent), [""; 0], "{parent}");
    }
}
