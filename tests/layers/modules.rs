//! Parses a crate into its modules: the names that each one declares, and the paths that it mentions.

use std::collections::BTreeMap;

use syn::buffer::{Cursor, TokenBuffer};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, UseTree, Visibility};

/// The text of each file, by its path below `src/`.
pub type Sources = BTreeMap<String, String>;
/// The segments of a path. A module's own path starts below the crate's root.
pub type Path = Vec<String>;

/// The name under which `use a::*` is declared.
pub const GLOB: &str = "*";

/// Why a file mentions a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Code,
    Reexport,
    Test,
}

#[derive(Default)]
pub struct Module {
    pub file: String,
    pub declarations: Vec<Declaration>,
    pub mentions: Vec<(Path, Purpose)>,
}

pub struct Declaration {
    pub name: String,
    pub is_public: bool,
    pub kind: Kind,
}

pub enum Kind {
    Item,
    Module,
    Use(Path),
}

pub fn parse(sources: &Sources) -> BTreeMap<Path, Module> {
    let mut parser = Parser { sources, modules: BTreeMap::new(), current: Path::new(), purpose: Purpose::Code };
    parser.read_file("lib.rs");
    parser.modules
}

struct Parser<'a> {
    sources: &'a Sources,
    modules: BTreeMap<Path, Module>,
    current: Path,
    purpose: Purpose,
}

impl Parser<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    fn declare(&mut self, name: &impl ToString, is_public: bool, kind: Kind) {
        self.module().declarations.push(Declaration { name: name.to_string(), is_public, kind });
    }

    fn mention(&mut self, path: Path, purpose: Purpose) {
        self.module().mentions.push((path, purpose));
    }

    fn read_file(&mut self, file: &str) {
        self.module().file = file.into();
        self.visit_file(&syn::parse_file(&self.sources[file]).expect(file));
    }

    fn read_module(&mut self, item: &ItemMod) {
        self.declare(&item.ident, is_public(&item.vis), Kind::Module);
        let (parent_file, outer_purpose) = (self.module().file.clone(), self.purpose);
        if item.attrs.iter().any(is_cfg_test) {
            self.purpose = Purpose::Test;
        }
        self.current.push(item.ident.to_string());
        if let Some((_, items)) = &item.content {
            self.module().file = parent_file;
            items.iter().for_each(|item| self.visit_item(item));
        } else {
            let stem = self.current.join("/");
            let file = format!("{stem}.rs");
            self.read_file(&if self.sources.contains_key(&file) { file } else { format!("{stem}/mod.rs") });
        }
        self.current.pop();
        self.purpose = outer_purpose;
    }

    fn read_use(&mut self, tree: &UseTree, mut path: Path, is_public: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.read_use(&step.tree, path, is_public);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.read_use(tree, path.clone(), is_public));
            }
            UseTree::Name(leaf) => (Some(&leaf.ident), None),
            UseTree::Rename(leaf) => (Some(&leaf.ident), Some(leaf.rename.to_string())),
            UseTree::Glob(_) => (None, Some(GLOB.into())),
        };
        path.extend(last.map(ToString::to_string).filter(|last| last != "self"));
        let name = alias.or(path.last().cloned()).unwrap();
        self.declare(&name, is_public, Kind::Use(path.clone()));
        self.mention(path, if is_public { self.purpose.max(Purpose::Reexport) } else { self.purpose });
    }

    /// Finds the paths among the arguments of a macro or an attribute, which `syn` leaves as tokens.
    fn read_tokens(&mut self, mut cursor: Cursor) {
        let mut follows_dot = false;
        while let Some((token, mut rest)) = cursor.token_tree() {
            if let Some((inside, ..)) = cursor.any_group() {
                self.read_tokens(inside);
            } else if cursor.ident().is_some() && !follows_dot {
                let mut path = vec![token.to_string()];
                while let Some((segment, after)) = after_colons(rest).and_then(Cursor::ident) {
                    path.push(segment.to_string());
                    rest = after;
                }
                self.mention(path, self.purpose);
            }
            // One dot comes before a field or a method. Two make a range.
            follows_dot = !follows_dot && cursor.punct().is_some_and(|(mark, _)| mark.as_char() == '.');
            cursor = rest;
        }
    }
}

impl Visit<'_> for Parser<'_> {
    fn visit_item(&mut self, item: &Item) {
        let (name, visibility) = match item {
            Item::Mod(item) => return self.read_module(item),
            Item::Use(item) => return self.read_use(&item.tree, Path::new(), is_public(&item.vis)),
            Item::Const(item) => (&item.ident, &item.vis),
            Item::Enum(item) => (&item.ident, &item.vis),
            Item::Fn(item) => (&item.sig.ident, &item.vis),
            Item::Static(item) => (&item.ident, &item.vis),
            Item::Struct(item) => (&item.ident, &item.vis),
            Item::Trait(item) => (&item.ident, &item.vis),
            Item::Type(item) => (&item.ident, &item.vis),
            _ => return visit::visit_item(self, item),
        };
        self.declare(name, is_public(visibility), Kind::Item);
        visit::visit_item(self, item);
    }

    /// Macros are not expanded. One in the place of an item is taken to define the first name among its arguments,
    /// and each type that is spelled out in them.
    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        let mut words = item.mac.tokens.clone().into_iter().map(|token| token.to_string());
        let first_name = words.find(|word| syn::parse_str::<syn::Ident>(word).is_ok());
        if let Some(name) = item.ident.as_ref().map(ToString::to_string).or(first_name) {
            self.declare(&name, true, Kind::Item);
        }
        let text = item.mac.tokens.to_string();
        let words: Vec<_> = text.split_whitespace().collect();
        for pair in words.windows(2).filter(|pair| matches!(pair[0], "struct" | "enum")) {
            self.declare(&pair[1], true, Kind::Item);
        }
        visit::visit_item_macro(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.mention(path.segments.iter().map(|segment| segment.ident.to_string()).collect(), self.purpose);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.read_tokens(TokenBuffer::new2(call.tokens.clone()).begin());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        // `#[kube(kind = "Name")]` derives a type of that name.
        if list.path.is_ident("kube") {
            let words: Vec<_> = list.tokens.clone().into_iter().map(|token| token.to_string()).collect();
            if let Some(argument) = words.windows(3).find(|words| words[0] == "kind") {
                self.declare(&argument[2].trim_matches('"'), true, Kind::Item);
            }
        }
        self.read_tokens(TokenBuffer::new2(list.tokens.clone()).begin());
    }
}

fn after_colons(cursor: Cursor) -> Option<Cursor> {
    let (first, rest) = cursor.punct()?;
    let (second, rest) = rest.punct()?;
    (first.as_char() == ':' && second.as_char() == ':').then_some(rest)
}

fn is_public(visibility: &Visibility) -> bool {
    !matches!(visibility, Visibility::Inherited)
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "test")
}
