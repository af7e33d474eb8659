//! Resolves each path that a file mentions to the file that defines it, through re-exports.
//!
//! Types are not inferred, so a call of a method counts only through the import of its type or trait.

use std::collections::{BTreeMap, BTreeSet};

use crate::modules::{self, GLOB, Kind, Module, Path, Purpose, Sources};

/// One file's use of an item that another file defines.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub from: String,
    pub to: String,
    pub purpose: Purpose,
}

pub fn find(sources: &Sources) -> BTreeSet<Import> {
    let modules = modules::parse(sources);
    let mut resolver = Resolver { modules: &modules, in_progress: Vec::new() };
    let mut imports = BTreeSet::new();
    for (scope, module) in &modules {
        for (path, purpose) in BTreeSet::from_iter(&module.mentions) {
            let targets = resolver.resolve(scope, path);
            // A path that is not understood could hide an import.
            let is_ours = matches!(path[0].as_str(), "crate" | "super" | "self");
            assert!(!is_ours || !targets.is_empty(), "{}: cannot resolve {}", module.file, path.join("::"));
            for target in targets {
                if let Target::ItemIn(owner) = target
                    && modules[&owner].file != module.file
                {
                    let (from, to) = (module.file.clone(), modules[&owner].file.clone());
                    imports.insert(Import { from, to, purpose: *purpose });
                }
            }
        }
    }
    imports
}

enum Target {
    Module(Path),
    ItemIn(Path),
    /// Something of another crate.
    External,
}

struct Resolver<'a> {
    modules: &'a BTreeMap<Path, Module>,
    /// The lookups under way, since globs may lead back to where they began.
    in_progress: Vec<(Path, String)>,
}

impl Resolver<'_> {
    /// A path can have two targets, since a module and a function may share a name.
    fn resolve(&mut self, scope: &Path, path: &[String]) -> Vec<Target> {
        let mut targets = vec![Target::Module(scope.clone())];
        for segment in path {
            let module = targets.iter().find_map(|target| match target {
                Target::Module(module) => Some(module.clone()),
                _ => None,
            });
            // The rest of the path names a variant or an associated item.
            let Some(module) = module else { break };
            targets = match segment.as_str() {
                "crate" => vec![Target::Module(Path::new())],
                "self" => vec![Target::Module(module)],
                "super" => vec![Target::Module(module[..module.len() - 1].to_vec())],
                name => self.look_up(&module, name, scope),
            };
        }
        targets
    }

    /// What `name` means in `module`, as far as code in `viewer` may see it.
    fn look_up(&mut self, module: &Path, name: &str, viewer: &Path) -> Vec<Target> {
        let declarations = self.modules[module].declarations.iter();
        let visible = declarations.filter(|it| it.is_public || viewer.starts_with(module));
        let lookup = (module.clone(), name.to_owned());
        let follows_uses = !self.in_progress.contains(&lookup);
        self.in_progress.push(lookup);
        let mut targets = Vec::new();
        for declaration in visible.clone().filter(|it| it.name == name) {
            match &declaration.kind {
                Kind::Item => targets.push(Target::ItemIn(module.clone())),
                Kind::Module => targets.push(Target::Module([module.clone(), vec![name.into()]].concat())),
                Kind::Use(path) if follows_uses => match self.resolve(module, path) {
                    found if found.is_empty() => targets.push(Target::External),
                    found => targets.extend(found),
                },
                Kind::Use(_) => {}
            }
        }
        if targets.is_empty() && follows_uses {
            for glob in visible.filter(|it| it.name == GLOB) {
                let Kind::Use(path) = &glob.kind else { continue };
                for target in self.resolve(module, path) {
                    if let Target::Module(source) = target {
                        targets.extend(self.look_up(&source, name, module));
                    }
                }
            }
        }
        self.in_progress.pop();
        targets
    }
}

#[test]
fn paths_are_resolved_to_the_defining_file() {
    let sources = crate::sources_of(&[
        ("lib.rs", "mod a; mod user;"),
        ("a/mod.rs", "mod b; mod c; mod d; pub mod e; mod f; pub use b::*; pub use c::c; pub use self::d::D as E;"),
        ("a/b.rs", "pub enum B { One }"),
        ("a/c.rs", "pub fn c() {}"),
        ("a/d.rs", "id!(D, 40);"),
        ("a/e.rs", r#"#[kube(kind = "Set")] pub struct Spec;"#),
        ("a/f.rs", "pub struct Unused;"),
        (
            "user.rs",
            r#"use crate::a::{self, B::One, e::Set}; fn f(_: super::a::E) { println!("{}", a::c()); "crate::a::f"; }"#,
        ),
    ]);
    let imports = find(&sources).into_iter().filter(|import| import.purpose == Purpose::Code);
    let found: Vec<_> = imports.map(|import| format!("{} {}", import.from, import.to)).collect();
    assert_eq!(found, ["user.rs a/b.rs", "user.rs a/c.rs", "user.rs a/d.rs", "user.rs a/e.rs"]);
}

#[test]
#[should_panic(expected = "lib.rs: cannot resolve crate::Absent")]
fn a_path_that_leads_nowhere_is_not_passed_over() {
    find(&crate::sources_of(&[("lib.rs", "fn f(_: crate::Absent) {}")]));
}
