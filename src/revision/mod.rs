//! The files of a revision: their identity, archive, checks and limits. No I/O.

mod age;
pub mod archive;
pub mod decrypt;
pub mod diff;
mod files;
mod glob;
mod limits;
mod memory;
pub mod merge;
mod parse;
mod paths;
mod selection;
mod sizes;
mod sops;
pub mod validate;
pub mod variables;

pub use files::*;
pub use glob::{Globs, Kind};
pub use limits::*;
pub use memory::*;
pub use paths::*;
pub use selection::*;
pub use sizes::*;

/// Makes text from a repository or a server fit for a status or a terminal. It counts characters, and adds `…` to a text
/// that it cuts, so it is no bound in bytes.
pub fn one_line(text: &str, max_letters: usize) -> String {
    let mut letters = text.trim().chars().map(|letter| if letter.is_control() { ' ' } else { letter });
    let mut line: String = letters.by_ref().take(max_letters).collect();
    line.extend(letters.next().map(|_| '…'));
    line
}

/// Twelve hex digits that change when `value` does.
pub fn fingerprint(value: &impl serde::Serialize) -> String {
    FileHash::of(&serde_json::to_vec(value).unwrap_or_default()).to_string()[..12].to_owned()
}

/// Plain files from `(path, text)` pairs.
#[cfg(test)]
pub fn text_files(files: &[(&str, &str)]) -> Files {
    let file = |text: &str| File { bytes: text.to_owned().into(), executable: false };
    files.iter().map(|(path, text)| ((*path).to_owned(), file(text))).collect()
}
