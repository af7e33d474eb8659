//! The table of modules in `docs/architecture.md`.

use std::collections::BTreeMap;
use std::path::Path;

/// The row of each entry, counted from the top. An entry is a path below `src/`, such as `api` or `controller/index`.
pub struct Table(pub BTreeMap<String, usize>);

impl Table {
    pub fn parse(manual: &str) -> Self {
        let lines = manual.lines().skip_while(|line| !line.starts_with("| `src/` |")).skip(2);
        let mut rows = BTreeMap::new();
        for (row, cell) in lines.map_while(|line| line.split('|').nth(1)).enumerate() {
            rows.extend(cell.split(',').map(|entry| (entry.trim().trim_matches('`').to_owned(), row)));
        }
        Self(rows)
    }

    /// The longest entry that `file` is, or is below.
    pub fn entry_of(&self, file: &str) -> Option<&str> {
        let module = Path::new(file).with_extension("");
        self.0.keys().filter(|entry| module.starts_with(entry)).max_by_key(|entry| entry.len()).map(String::as_str)
    }

    /// Whether `to` is in the row of `from`, or above it. `lib.rs` has no row, and may use them all.
    pub fn allows(&self, from: &str, to: &str) -> bool {
        let row = |file| self.entry_of(file).map_or(usize::MAX, |entry| self.0[entry]);
        row(to) <= row(from)
    }
}

#[test]
fn the_longest_entry_gives_a_file_its_row() {
    let table = Table::parse("| `src/` | Holds |\n|---|---|\n| `a`, `c/index` | |\n| `c/delivery` | |\n| `c` | |\n");
    assert_eq!(table.entry_of("c/index.rs"), Some("c/index"));
    assert_eq!(table.entry_of("c/index/pods.rs"), Some("c/index"));
    assert_eq!(table.entry_of("c/indexer.rs"), Some("c"));
    assert_eq!(table.entry_of("api/mod.rs"), None);
    assert!(table.allows("c/delivery/mod.rs", "c/index/pods.rs") && table.allows("a.rs", "c/index.rs"));
    assert!(!table.allows("c/index/pods.rs", "c/delivery/mod.rs") && !table.allows("c/delivery.rs", "c/mod.rs"));
}
