//! What the tests share. Nothing here uses cmset's own code.

pub mod age;
pub mod api;
pub mod audit;
pub mod browser;
pub mod class;
pub mod controller;
pub mod git_server;
pub mod gitea;
pub mod hosts;
pub mod http;
pub mod installation;
pub mod node;
pub mod objects;
pub mod platform;
mod pod;
mod process;
pub mod registry;
mod repeater;
mod repo;
mod sets;
mod tenant;
mod turns;
pub mod user;
mod wait;

use std::path::PathBuf;

pub use pod::{Pod, identities, total_restarts};
pub use process::{Background, Run, json_of, outcome};
pub use repeater::Repeater;
pub use serde_json::{Value, json};
pub use tenant::Tenant;
pub use wait::{eventually, eventually_eq, throughout};

/// The address at which pods reach a server that a test starts.
pub const NODE_IP: &str = "10.200.0.1";

/// The name of the container that cmset injects.
pub const RELOADER: &str = "cmset-reloader";

/// The throwaway cluster's state folder. The tests delete things, so they refuse any other cluster.
pub fn cluster_dir() -> PathBuf {
    let dir = std::env::var_os("CLUSTER_DIR").map(PathBuf::from).unwrap_or_default();
    let is_ours =
        dir.join(".cluster").exists() && std::env::var_os("KUBECONFIG") == Some(dir.join("kubeconfig").into());
    assert!(is_ours, "these tests run only in the throwaway cluster; use: make test-cluster");
    dir
}

pub fn project_file(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Those of one section of a page of the manual.
pub fn code_blocks(page: &str, heading: &str) -> Vec<String> {
    let page = std::fs::read_to_string(project_file(page)).unwrap();
    let section = page.split("\n## ").find(|it| it.starts_with(heading)).unwrap();
    section.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1.to_owned()).collect()
}

/// A JSON string, or "" for anything else.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// A JSON array's items, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn random_word() -> String {
    format!("{:032x}", fastrand::u128(..))
}

#[track_caller]
pub fn assert_mentions(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
}
