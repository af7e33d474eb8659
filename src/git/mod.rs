//! From a git repository to a revision's files. The `git` program does what needs the network, and git2 reads objects.
//!
//! A [`Worker`] is the handle; the work happens in another process, which can be killed and can run out of memory
//! without harm to this one.

mod address;
mod advance;
mod backoff;
mod blame;
mod build;
mod cache;
mod checkout;
mod child;
mod commits;
mod config_file;
mod credentials;
mod download;
mod fetch;
mod keyring;
mod known_hosts;
mod lfs_pointer;
mod local;
mod missing;
mod network;
mod open_cache;
mod page;
mod process;
mod program;
mod range;
mod read_set;
mod refs;
mod server;
mod signers;
mod symptom;
mod tree;
mod tree_diffs;
mod typo;
mod walk;
mod wire;
mod worker;

use std::time::Duration;

pub use address::{is_allowed_host, is_ssh, repository_of};
pub use advance::{Move, Moved};
pub use backoff::{Attempt, Backoff};
pub use blame::{Blame, Boundary};
pub use checkout::{Checkout, Tree};
pub use child::{WORKER_COMMAND, serve};
pub use credentials::Credentials;
pub use missing::Needs;
pub use network::answer_ssh_prompt;
pub use page::{commit_page, repository_page};
pub use read_set::ReadSet;
use serde::{Deserialize, Serialize};
pub use server::{SERVER_COMMAND, run as run_server};
pub use signers::Signers;
pub use worker::Worker;

use self::missing::Missing;
use crate::api::{Change, CommitId, ConfigMapSetSpec, ConfigRepositorySpec, SourceError};
use crate::revision::merge::Origins;
use crate::revision::{Files, Selection, one_line};

/// A repository and how to reach it. No `Debug`: the URL may hold a password.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    pub url: String,
    pub credentials: Credentials,
    /// For the whole of a fetch.
    pub timeout: Duration,
    /// Each is `host` or `*.domain`, with an optional `:port`. Empty allows all.
    pub allowed_hosts: Vec<String>,
    /// Whether git and ssh see the user's settings and environment.
    #[serde(default)]
    pub user_settings: bool,
}

/// What a commit only points at, and is read too.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Linked {
    /// Take the files of submodules, at their recorded commits
    #[arg(long)]
    pub submodules: bool,
    /// Take the content of Git LFS files in place of their pointers
    #[arg(long)]
    pub lfs: bool,
}

impl Linked {
    /// For a commit that the controller has taken, or will refuse whatever is made of it here.
    pub const ALL: Self = Self { submodules: true, lfs: true };

    pub fn of(spec: &ConfigRepositorySpec) -> Self {
        Self { submodules: spec.submodules, lfs: spec.lfs }
    }
}

/// What to read of a commit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Recipe {
    pub selection: Selection,
    pub schemas: Vec<String>,
    pub linked: Linked,
}

impl Recipe {
    pub fn of(spec: &ConfigMapSetSpec, linked: Linked) -> Self {
        let schemas = spec.validate.iter().filter_map(|validator| validator.schema.clone()).collect();
        Self { selection: Selection::of(&spec.source), schemas, linked }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitInfo {
    pub id: CommitId,
    pub author: String,
    pub subject: String,
    /// When it was committed.
    pub time: jiff::Timestamp,
}

impl CommitInfo {
    pub fn change(self) -> Change {
        let Self { id, author, subject, time } = self;
        Change { commit: Some(id), author, subject, time, ..Change::default() }
    }
}

#[derive(Default)]
pub struct Built {
    pub files: Files,
    /// By the path that was asked for, with the files that they refer to.
    pub schemas: Files,
    pub origins: Origins,
    pub read_set: Option<ReadSet>,
}

/// Tells what is wrong with a source from a failure to read it, which may mean a damaged cache.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("{}", one_line(.0.message(), 300))]
    Git(#[from] git2::Error),
    #[error(transparent)]
    Disk(#[from] std::io::Error),
    /// The git program failed, and it may be for the cache's sake.
    #[error(transparent)]
    Unexplained(SourceError),
    #[error("git ran out of memory")]
    Memory,
    #[error("{} objects have not been downloaded", .0.len())]
    Missing(Vec<Missing>),
}
