//! GitOps config versioning for Kubernetes.
//!
//! The library exists to share code between the two programs, `cmset` and `cmset-reloader`. Its only
//! public items are their entry points.

// These macros panic when the reader has gone.
#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]

mod analysis;
mod api;
mod cli;
mod controller;
mod git;
mod history;
mod inject;
mod k8s;
mod liveness;
mod memory;
mod notification;
mod promotion;
mod protocol;
mod reloader;
mod restart;
mod revision;
mod rollout;
mod store;
mod ui;
mod volume;

pub use cli::main as cli_main;
/// For the benchmarks' load generator alone; it may change in any release.
#[doc(hidden)]
pub use reloader::in_process as reloader_in_process;
pub use reloader::main as reloader_main;
