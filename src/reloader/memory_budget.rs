//! Whether a revision fits in the reloader's memory limit. One that does not is reported, since downloading it would
//! only get the reloader killed, again and again.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use parking_lot::Mutex;

use super::checkpoint::Checkpoint;
use crate::revision::{Manifest, memory_of};

/// The least that the process itself takes. Every figure here is a lower bound, so that nothing is refused in vain.
const PROCESS: u64 = 2 << 20;
/// No container starts with less, so what fits in this needs no look at the limit.
const LEAST_LIMIT: u64 = 3 << 20;

/// The limit that the kernel enforces, on cgroup v2 and v1. A sandboxed runtime may show neither.
const CGROUP_LIMITS: [&str; 2] = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

#[derive(Clone, Default)]
pub struct MemoryBudget {
    /// Each may hold a limit in bytes. The lowest counts, since a resize changes them in any order.
    limit_files: Vec<PathBuf>,
    /// By set, what it takes.
    taken: Arc<Mutex<BTreeMap<String, u64>>>,
}

/// The store has each file once, and the mount has a folder for the active revision and one for the incoming.
fn memory_with(state: &Checkpoint, incoming: Option<&Manifest>) -> u64 {
    let held = state.held.values().map(|held| &held.listing.manifest);
    let entries = held.chain(incoming).flat_map(|manifest| manifest.0.values());
    let stored: HashMap<_, _> = entries.map(|entry| (entry.hash, entry)).collect();
    let folders = state.active().into_iter().chain(incoming).flat_map(|manifest| manifest.0.values());
    memory_of(stored.into_values().chain(folders))
}

impl MemoryBudget {
    /// The kubelet writes the container's limit to `limit_file`. A pod from an earlier release has none.
    pub fn new(limit_file: PathBuf) -> Self {
        Self {
            limit_files: CGROUP_LIMITS.map(PathBuf::from).into_iter().chain([limit_file]).collect(),
            taken: Arc::default(),
        }
    }

    /// Notes what a set takes now: the revisions that it holds, and the folder of the active one.
    pub fn note(&self, set: &str, state: &Checkpoint) {
        self.taken.lock().insert(set.to_owned(), memory_with(state, None));
    }

    fn limit(&self) -> u64 {
        let read = |file: &PathBuf| std::fs::read_to_string(file).ok()?.trim().parse::<u64>().ok();
        self.limit_files.iter().filter_map(read).min().unwrap_or(u64::MAX)
    }

    /// Takes room for `incoming` beside those.
    pub fn reserve(&self, set: &str, state: &Checkpoint, incoming: &Manifest) -> anyhow::Result<()> {
        let own = memory_with(state, Some(incoming));
        let largest = incoming.0.values().map(|entry| entry.size).max().unwrap_or(0);

        let mut taken = self.taken.lock();
        let others = taken.iter().filter(|(other, _)| *other != set).map(|(_, bytes)| *bytes);
        let needed = others.chain([own, largest]).fold(PROCESS, u64::saturating_add);
        let limit = if needed <= LEAST_LIMIT { LEAST_LIMIT } else { self.limit() };
        ensure!(
            needed <= limit,
            "it needs at least {}Mi of memory, and the reloader's limit is {}Mi; recreate the pod, with a source.maxSize \
             that covers it and no class, LimitRange or quota that holds the limit down",
            needed.div_ceil(1 << 20),
            limit >> 20
        );
        taken.insert(set.to_owned(), own);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::revision::text_files;

    #[test]
    fn sets_share_the_limit_and_a_new_limit_counts_at_once() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let memory_budget = MemoryBudget::new(file.path().into());
        let (none, large) = (Checkpoint::default(), Manifest::of(&text_files(&[("a", &"x".repeat(1 << 20))])));
        let reserve = |set: &str| memory_budget.reserve(set, &none, &large);

        std::fs::write(&file, (6 << 20).to_string()).unwrap();
        assert!(reserve("web").is_ok() && reserve("web").is_ok());
        let refusal = reserve("flags").unwrap_err().to_string();
        assert!(refusal.contains("at least 8Mi") && refusal.contains("limit is 6Mi"), "{refusal}");
        std::fs::write(&file, (8 << 20).to_string()).unwrap();
        assert!(reserve("flags").is_ok() && reserve("third").is_err());
        memory_budget.note("web", &none);
        assert!(reserve("third").is_ok());
    }
}
