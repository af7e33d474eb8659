//! What is wrong with a file, in words that may or may not quote it.

use crate::revision::one_line;

/// A value in memory takes up to a kilobyte, however few bytes spell it.
pub const MAX_VALUES: usize = 100_000;
pub const MAX_DEPTH: usize = 128;

/// What is wrong with a file.
#[cfg_attr(test, derive(Debug))]
pub struct Flaw {
    pub line: Option<usize>,
    /// Quotes nothing of the file.
    pub summary: String,
    /// Says more, and may quote it.
    pub detail: Option<String>,
}

impl Flaw {
    pub fn plain(line: Option<usize>, summary: impl Into<String>) -> Self {
        Self { line, summary: summary.into(), detail: None }
    }

    pub fn syntax(format: &str, line: Option<usize>, problem: &str) -> Self {
        let summary = format!("not valid {format}");
        Self { line, detail: Some(format!("{summary}: {problem}")), summary }
    }

    pub fn too_many_values(line: Option<usize>) -> Self {
        Self::plain(
            line,
            format!("too large to check or merge, at more than {MAX_VALUES} values; split it, or narrow the glob"),
        )
    }

    pub fn too_deep(line: usize) -> Self {
        Self::plain(Some(line), format!("nested more than {MAX_DEPTH} levels deep"))
    }

    pub fn describe(&self, path: &str, is_secret: bool) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let problem = self.detail.as_ref().filter(|_| !is_secret).unwrap_or(&self.summary);
        format!("{}{line}: {}", one_line(path, 200), one_line(problem, 300))
    }
}
