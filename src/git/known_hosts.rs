//! The SSH host keys that this machine already trusts.

use std::{env, fs};

/// The text of the user's `known_hosts` and of the machine's.
pub fn own_known_hosts() -> String {
    let files = [env::home_dir().map(|home| home.join(".ssh/known_hosts")), Some("/etc/ssh/ssh_known_hosts".into())];
    let contents = files.into_iter().flatten().filter_map(|path| fs::read(path).ok());
    contents.map(|bytes| String::from_utf8_lossy(&bytes).into_owned() + "\n").collect()
}
