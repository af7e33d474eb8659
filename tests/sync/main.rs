//! `cmset sync`, `check`, `plan` and `revert`, and the git worker, against real git over each transport. They need
//! neither root nor a cluster.
//!
//! Those that need `sshd`, `age`, `sops`, `gpg` or `git-lfs` are ignored by default; `make test` runs them.
#![cfg(test)]

mod advance;
mod cache;
mod check;
mod clones;
mod content;
mod github_app;
mod http;
mod lasting;
mod lfs;
mod limits;
mod overlays;
mod partial;
mod plan;
mod program;
mod refs;
mod revert;
mod signatures;
mod sops;
mod ssh;
mod submodules;
mod support;
mod worker;
