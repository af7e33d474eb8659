//! How a reloader asks for its pod's environment variables, which the kubelet reads from Secrets of that pod.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::Env;
use crate::revision::{FileHash, MAX_PATH};

/// As in a set's spec.
pub const MAX_ENV_ENTRIES: usize = 16;

/// One write of a pod's Secrets for one set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VariablesWrite {
    /// The Secrets hold it too, so the reloader can tell when the kubelet has them.
    pub id: u32,
    /// The dotenv files by path.
    pub files: BTreeMap<String, FileHash>,
}

impl VariablesWrite {
    pub fn is_plausible(&self) -> bool {
        self.files.len() <= MAX_ENV_ENTRIES && self.files.keys().all(|path| path.len() <= MAX_PATH)
    }
}

/// Where the reloader's volume shows the id of an entry's Secret. The path is also the pod's record of that entry.
pub fn id_path(set: &str, Env { container, replace_env_from, file }: &Env) -> String {
    match container {
        Some(container) => format!("{set}/container/{container}/{file}"),
        None => format!("{set}/envFrom/{}/{file}", replace_env_from.as_deref().unwrap_or_default()),
    }
}

/// The set and the entry of such a path.
pub fn read_id_path(path: &str) -> Option<(&str, Env)> {
    let [set, kind, name, file] = path.splitn(4, '/').collect::<Vec<_>>()[..] else { return None };
    let named = |wanted: &str| (kind == wanted).then(|| name.to_owned());
    Some((set, Env { container: named("container"), replace_env_from: named("envFrom"), file: file.to_owned() }))
}
