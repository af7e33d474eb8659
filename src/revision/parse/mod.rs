//! Reads config files within a budget, and says on which line one is wrong.

pub mod count;
pub mod dotenv;
mod flaw;
pub mod jsonc;
mod lines;
pub mod properties;
mod text;
pub mod tree;
pub mod yaml;
pub mod yaml_scalar;

pub use flaw::{Flaw, MAX_VALUES};
pub use lines::{Lines, line_at};
pub use text::{Text, format_of, from_utf8};
