//! The files that are merged into one.

use bytes::Bytes;

use crate::api::{SourceError, SourceReason};
use crate::revision::parse::Flaw;

/// One layer's file, by its path in the repository.
pub struct Layer {
    pub path: String,
    pub bytes: Bytes,
}

pub fn refused(problem: String) -> SourceError {
    SourceReason::InvalidContent.because(format!("cannot merge {problem}"))
}

pub fn read<T>(layers: &[Layer], parse: impl Fn(&[u8]) -> Result<T, Flaw>) -> Result<Vec<T>, SourceError> {
    layers.iter().map(|it| parse(&it.bytes).map_err(|flaw| refused(flaw.describe(&it.path, false)))).collect()
}
