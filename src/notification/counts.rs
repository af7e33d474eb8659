//! When many sets become one summary.

use std::collections::HashMap;

/// A commit that changes more sets than this gives one summary.
pub const MAX_SETS: usize = 20;

/// How many sets each commit or event had at the last look. The sets of one commit come over some time, so whether
/// they make a summary is decided only when their number has stopped growing.
#[derive(Default)]
pub struct Counts {
    before: HashMap<String, usize>,
    now: HashMap<String, usize>,
    /// Whether anything waits for another look.
    pub is_unsettled: bool,
}

impl Counts {
    pub(super) fn begin_look(&mut self) {
        *self = Self { before: std::mem::take(&mut self.now), ..Self::default() };
    }

    pub(super) fn has_settled(&mut self, key: &str, count: usize) -> bool {
        self.now.insert(key.to_owned(), count);
        let has_settled = self.before.get(key) == Some(&count);
        self.is_unsettled |= !has_settled;
        has_settled
    }
}

/// Such as `a, b, c and 18 more`.
pub fn some_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.collect();
    match names.split_at_checked(3) {
        Some((shown, more)) if !more.is_empty() => format!("{} and {} more", shown.join(", "), more.len()),
        _ => names.join(", "),
    }
}
