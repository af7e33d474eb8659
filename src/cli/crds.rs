//! `cmset crds`, and the hidden `cmset api-reference`.

use super::terminal::print;

/// Prints `docs/api.md`.
pub fn reference() -> anyhow::Result<()> {
    print(&crate::api::reference()?)
}

pub fn run() -> anyhow::Result<()> {
    for crd in crate::api::crds() {
        print(&format!("---\n{}", serde_yaml::to_string(&crd)?))?;
    }
    Ok(())
}
