//! `cmset crds`, and the hidden `cmset api-reference`.

use std::io::Write;

/// Prints `docs/api.md`.
pub fn reference() -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(crate::api::reference()?.as_bytes())?)
}

pub fn run() -> anyhow::Result<()> {
    let mut out = std::io::stdout().lock();
    for crd in crate::api::crds() {
        write!(out, "---\n{}", serde_yaml::to_string(&crd)?)?;
    }
    Ok(())
}
