//! Where the reloader keeps one set.

use std::path::{Path, PathBuf};

use crate::protocol::read_id_path;
use crate::revision::FileHash;
use crate::volume::write_atomically;

#[derive(Clone)]
pub struct Folders {
    pub set: String,
    /// What the app mounts.
    pub mount: PathBuf,
    /// What only the reloader sees, so that a revision can be at hand without any reader finding it.
    state: PathBuf,
    pub variables: Vec<EnvFile>,
}

/// A dotenv file of the set, from which one of the pod's Secrets is written.
#[derive(Clone)]
pub struct EnvFile {
    pub file: String,
    /// Where the kubelet shows the id of that Secret's last write.
    pub id_file: PathBuf,
}

impl Folders {
    pub fn new(root: &Path, set: &str) -> Self {
        let [mount, state] = ["sets", "state"].map(|folder| root.join(folder).join(set));
        Self { set: set.to_owned(), mount, state, variables: Vec::new() }
    }

    /// Takes its own from the id paths of all the pod's sets.
    pub fn with_variables(self, root: &Path, id_paths: &[String]) -> Self {
        let own = |path: &String| {
            let (_, entry) = read_id_path(path).filter(|(set, _)| *set == self.set)?;
            Some(EnvFile { file: entry.file, id_file: root.join("variables").join(path) })
        };
        Self { variables: id_paths.iter().filter_map(own).collect(), ..self }
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.state.join("checkpoint.json")
    }

    /// The files of all held revisions, each once, named by hash.
    pub fn blobs(&self) -> PathBuf {
        self.state.join("files")
    }

    pub fn blob(&self, hash: &FileHash) -> PathBuf {
        self.blobs().join(hash.to_string())
    }

    /// Exists once the mount has had a whole revision.
    pub fn ready(&self) -> PathBuf {
        self.state.join("ready")
    }

    /// Why it has not.
    pub fn waiting(&self) -> PathBuf {
        self.state.join("waiting")
    }

    /// Leaves the reason for `wait` to show.
    pub fn explain_wait(&self, reason: &str) {
        if !self.ready().exists()
            && let Err(error) = write_atomically(&self.waiting(), reason.as_bytes())
        {
            tracing::warn!(set = self.set, %error, "cannot record why the pod waits");
        }
    }
}
