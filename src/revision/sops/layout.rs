//! Where an encrypted file has its values and its metadata.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::revision::parse::MAX_VALUES;

/// The key of the metadata.
pub const SOPS: &str = "sops";
/// Each value keeps the keys above it, and is authenticated with them. So their bytes are bounded by the file's.
const PATH_BYTES_PER_BYTE: usize = 64;
const MAX_PATH_BYTES: usize = 32 << 20;
const KEY_OVERHEAD: usize = 32;

/// How many bytes of paths are left to a file.
pub struct Budget(usize);

impl Budget {
    pub fn of(text: &str) -> Self {
        Self(text.len().saturating_mul(PATH_BYTES_PER_BYTE).min(MAX_PATH_BYTES))
    }

    pub fn spend(&mut self, path: &[String], more: usize) -> Option<()> {
        let left = self.0.checked_sub(more + path.iter().map(|key| key.len() + KEY_OVERHEAD).sum::<usize>());
        self.0 = left.unwrap_or_default();
        left.map(drop)
    }
}

pub struct Layout {
    /// In the order of the text, which is the MAC's.
    pub leaves: Vec<Leaf>,
    /// By a name for each value that ends with its own key.
    pub metadata: BTreeMap<String, String>,
    /// The text of the metadata.
    pub cuts: Vec<Range<usize>>,
    budget: Budget,
}

pub struct Leaf {
    /// Its keys. An item of a list adds none.
    pub path: Vec<String>,
    pub bytes: Range<usize>,
    pub value: Value,
    pub position: Position,
}

pub enum Value {
    Text(String),
    /// A number or a boolean, as the MAC takes it.
    Typed(String),
    /// Null, or an empty list, mapping or section.
    Nothing,
}

/// In YAML, what a value's spelling depends on.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Position {
    #[default]
    Inline,
    /// After a key at this column.
    Key(usize),
    Item,
    /// The first item of a list whose items are all comments.
    OnlyComments,
}

impl Value {
    pub fn of(value: serde_json::Value) -> Self {
        match value {
            serde_json::Value::String(text) => Self::Text(text),
            serde_json::Value::Bool(flag) => Self::Typed(if flag { "True" } else { "False" }.into()),
            serde_json::Value::Number(number) => Self::Typed(match number.as_i64() {
                Some(whole) => whole.to_string(),
                None => number.as_f64().unwrap_or_default().to_string(),
            }),
            _ => Self::Nothing,
        }
    }

    pub fn for_mac(&self) -> &str {
        match self {
            Self::Text(text) | Self::Typed(text) => text,
            Self::Nothing => "",
        }
    }
}

impl Layout {
    pub fn of(text: &str) -> Self {
        Self { leaves: Vec::new(), metadata: BTreeMap::new(), cuts: Vec::new(), budget: Budget::of(text) }
    }

    pub fn cut(&mut self, bytes: Range<usize>) {
        match self.cuts.last_mut().filter(|last| last.end == bytes.start) {
            Some(last) => last.end = bytes.end,
            None => self.cuts.push(bytes),
        }
    }

    /// Takes a value under [`SOPS`] for metadata. `None` once the file is too large.
    pub fn add(&mut self, path: &[String], bytes: Range<usize>, value: Value, position: Position) -> Option<()> {
        self.budget.spend(path, 0)?;
        match path {
            [first, rest @ ..] if first == SOPS && !rest.is_empty() => {
                // The keys of several recipients have the same path.
                let name = match rest {
                    [own] => own.clone(),
                    _ => format!("{}_{}", self.metadata.len(), rest.join("_")),
                };
                self.metadata.entry(name).or_insert_with(|| value.for_mac().to_owned());
            }
            _ => self.leaves.push(Leaf { path: path.to_vec(), bytes, value, position }),
        }
        (self.leaves.len() + self.metadata.len() <= MAX_VALUES).then_some(())
    }
}
