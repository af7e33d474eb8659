//! The top-level modules use one another only as the table in `docs/architecture.md` allows.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{read_dir, read_to_string};
use std::path::Path;

type Imports = BTreeMap<String, BTreeSet<String>>;

/// Each module's row in the table, from the top.
fn rows() -> BTreeMap<String, usize> {
    let manual = read_to_string("docs/architecture.md").unwrap();
    let table = manual.lines().skip_while(|line| !line.starts_with("| `src/` |")).skip(2);
    let cells = table.map_while(|line| line.split('|').nth(1));
    let names = |(row, cell): (usize, &str)| {
        cell.split(',').map(|name| (name.trim().trim_matches('`').to_owned(), row)).collect::<Vec<_>>()
    };
    cells.enumerate().flat_map(names).collect()
}

fn source_of(path: &Path) -> String {
    match read_dir(path) {
        Ok(entries) => entries.map(|entry| source_of(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}

/// The modules in `crate::a::B` and `crate::{a, b::{C, D}}`.
fn modules_named_in(source: &str) -> BTreeSet<String> {
    let first_word = |text: &str| -> String {
        text.trim_start().chars().take_while(|letter| letter.is_alphanumeric() || *letter == '_').collect()
    };
    let mut modules = BTreeSet::new();
    for path in source.split("crate::").skip(1) {
        modules.insert(first_word(path));
        let mut depth = 0;
        for (at, letter) in path.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            if depth <= 0 {
                break;
            }
            if depth == 1 && matches!(letter, '{' | ',') {
                modules.insert(first_word(&path[at + 1..]));
            }
        }
    }
    modules.remove("");
    modules
}

fn imports() -> Imports {
    let paths = read_dir("src").unwrap().map(|entry| entry.unwrap().path());
    let named = paths.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), path));
    let modules = named.filter(|(name, _)| name != "lib" && name != "bin");
    modules
        .map(|(name, path)| {
            let mut used = modules_named_in(&source_of(&path));
            used.remove(&name);
            (name, used)
        })
        .collect()
}

/// The modules that are in a circle, or use one that is.
fn in_circles(mut imports: Imports) -> Vec<String> {
    while let Some(leaf) = imports.keys().find(|name| imports[*name].iter().all(|used| !imports.contains_key(used))) {
        imports.remove(&leaf.clone());
    }
    imports.into_keys().collect()
}

#[test]
fn a_module_uses_only_its_own_row_and_those_above() {
    let (rows, imports) = (rows(), imports());
    assert!(rows.keys().eq(imports.keys()), "the table has {:?}, and src has {:?}", rows.keys(), imports.keys());
    for (module, used) in &imports {
        let below: Vec<_> = used.iter().filter(|used| rows[*used] > rows[module]).collect();
        assert!(below.is_empty(), "{module} uses {below:?}");
    }
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    assert_eq!(in_circles(imports()), [""; 0]);
}

#[test]
fn the_reloader_knows_no_planner_and_k8s_no_object_type() {
    let imports = imports();
    assert!(!imports["reloader"].contains("rollout") && !imports["k8s"].contains("api"));
}

#[test]
fn grouped_imports_and_circles_are_found() {
    let found = modules_named_in("use crate::{a, b::{C, D},\n e};\nfn f() { crate::g::h(i, j) }");
    assert_eq!(Vec::from_iter(found), ["a", "b", "e", "g"]);
    let imports = [("a", "b"), ("b", "a"), ("c", "d")].map(|(name, used)| (name.into(), [used.into()].into()));
    assert_eq!(in_circles(imports.into()), ["a", "b"]);
}
