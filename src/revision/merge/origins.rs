//! Which layer each file, and each line of a merged file, came from.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::revision::one_line;
use crate::revision::parse::MAX_VALUES;
use crate::revision::parse::tree::Node;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Origin {
    /// Paths in the repository, lowest layer first.
    files: Vec<String>,
    /// For each line, which of the files it is from, and from which of its lines.
    lines: Vec<(usize, usize)>,
}

impl Origin {
    /// Of a file that is taken as it is.
    pub fn whole(file: String) -> Self {
        Self { files: vec![file], lines: Vec::new() }
    }
}

/// By path in the revision; empty for a set without overlays.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Origins {
    of_files: BTreeMap<String, Origin>,
    lines: usize,
}

impl Origins {
    /// Past a bound on all files' lines, it keeps only a file's layers.
    pub fn insert(&mut self, path: String, mut origin: Origin) {
        if self.lines + origin.lines.len() > MAX_VALUES {
            origin.lines = Vec::new();
        }
        self.lines += origin.lines.len();
        self.of_files.insert(path, origin);
    }

    /// What follows a message about a line of a file: ` (from prod/app.yaml:3)`, or nothing.
    pub fn note(&self, path: &str, line: Option<usize>) -> String {
        let origin = self.of_files.get(path).or_else(|| self.of_files.get(&format!("{path}.age")));
        let Some(Origin { files, lines }) = origin else { return String::new() };
        let exact = line.and_then(|line| {
            let (layer, line) = lines.get(line.checked_sub(1)?)?;
            Some(format!("{}:{line}", files.get(*layer)?))
        });
        format!(" (from {})", one_line(&exact.unwrap_or_else(|| files.join(" and ")), 300))
    }
}

/// A merged file while it is printed.
#[derive(Default)]
pub struct Output {
    text: String,
    lines: Vec<(usize, usize)>,
}

impl Output {
    /// Adds `text`, which may have several lines, and a line break.
    pub fn line<S>(&mut self, from: &Node<S>, text: &str) {
        self.lines.extend(text.split('\n').map(|_| (from.layer, from.line)));
        self.text.extend([text, "\n"]);
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn finish(self, files: Vec<String>) -> (Bytes, Origin) {
        (self.text.into(), Origin { files, lines: self.lines })
    }
}
