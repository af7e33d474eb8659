//! Gets a revision's environment variables to the kubelet, together with its files.
//!
//! The controller writes them into Secrets of the pod, which the kubelet reads at each start of a container. Its copy
//! may lag, and the same Secrets, mounted here, show that copy.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::bail;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::download::Download;
use super::folders::Folders;
use crate::protocol::{Part, VariablesWrite};
use crate::revision::{FileHash, Manifest};

const POLL: Duration = Duration::from_millis(20);
/// The kubelet may refresh its volumes before it has the write.
const ASK_AGAIN: Duration = Duration::from_secs(2);
const ATTEMPTS: usize = 5;
/// How often a pod with variables looks whether its Secrets are still there.
const CHECK_EVERY: Duration = Duration::from_secs(10);

/// What the checkpoint keeps.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Writes {
    /// The last that the kubelet was seen to have.
    seen: Option<VariablesWrite>,
    /// A later one, which may have been made.
    asked: Option<VariablesWrite>,
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The write that gives the variables of these files, unless the kubelet has them for certain.
    pub fn begin(&mut self, folders: &Folders, files: BTreeMap<String, FileHash>) -> Option<VariablesWrite> {
        let wanted = VariablesWrite { id: fastrand::u32(..), files };
        if wanted.files.is_empty() || self.asked.is_none() && self.is_still_shown(folders, &wanted) {
            return None;
        }
        // An attempt that goes on keeps its id, or a slow kubelet would never catch up.
        self.asked.take_if(|asked| asked.files != wanted.files);
        Some(self.asked.get_or_insert(wanted).clone())
    }

    /// Whether the kubelet shows an earlier write of the same variables.
    fn is_still_shown(&self, folders: &Folders, wanted: &VariablesWrite) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.files == wanted.files && is_shown(folders, seen))
    }

    /// Returns when the kubelet has the write that was asked for. That needs no controller, once it is made.
    pub async fn shown(&self, folders: &Folders) {
        let Some(asked) = &self.asked else { return std::future::pending().await };
        while !is_shown(folders, asked) {
            sleep(POLL).await;
        }
    }

    pub fn finish(&mut self) {
        self.seen = self.asked.take();
    }

    /// Whether the kubelet shows a write that this reloader does not know of, on which a container may have started.
    pub fn is_overwritten(&self, folders: &Folders) -> bool {
        let known: Vec<String> = self.seen.iter().chain(&self.asked).map(|write| write.id.to_string()).collect();
        self.seen.is_some() && shown_ids(folders).flatten().any(|id| !known.contains(&id))
    }

    /// Returns when a Secret has been deleted or overwritten.
    pub async fn lost(&self, folders: &Folders) {
        let Some(seen) = &self.seen else { return std::future::pending().await };
        loop {
            sleep(CHECK_EVERY).await;
            if !is_shown(folders, seen) {
                return;
            }
        }
    }
}

/// The revision's dotenv files that the pod takes. An app that is started without one could do harm, so a revision
/// from before the set named it is not put in place.
pub fn files(folders: &Folders, manifest: &Manifest) -> anyhow::Result<BTreeMap<String, FileHash>> {
    let hash = |path: &String| match manifest.0.get(path) {
        Some(entry) => Ok((path.clone(), entry.hash)),
        None => bail!(
            "it has no {path:?} for this pod's variables; go to a commit that has, or change env and recreate the pod"
        ),
    };
    folders.variables.iter().map(|it| hash(&it.file)).collect()
}

fn shown_ids(folders: &Folders) -> impl Iterator<Item = Option<String>> {
    folders.variables.iter().map(|it| std::fs::read_to_string(&it.id_file).ok())
}

fn is_shown(folders: &Folders, write: &VariablesWrite) -> bool {
    shown_ids(folders).all(|id| id == Some(write.id.to_string()))
}

/// Has the kubelet look at a write that is made, and returns why it has not shown it after a while.
pub async fn refresh(download: &Download<'_>) -> anyhow::Result<Infallible> {
    for _ in 0..ATTEMPTS {
        download.piece(Part::Refresh).await?;
        sleep(ASK_AGAIN).await;
    }
    bail!("its variables are in the pod's Secret, but the kubelet has not shown that yet")
}
