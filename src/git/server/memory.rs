//! How the workers share their container's memory.

use std::collections::HashMap;

use rustix::process::Pid;

/// A smaller worker may be idle, and nothing would come of waiting for it.
const BUSY_BYTES: u64 = 32 << 20;

/// The bytes of each process group that no file backs, and so that the kernel cannot drop.
pub fn by_process_group() -> HashMap<Pid, u64> {
    let page = rustix::param::page_size() as u64;
    let measure = |entry: std::fs::DirEntry| {
        entry.file_name().to_str()?.parse::<u32>().ok()?;
        // Not `getpgid`, which rustix takes to be positive. It is 0 for a process that `kubectl exec` starts.
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let group = Pid::from_raw(stat.rsplit_once(") ")?.1.split(' ').nth(2)?.parse::<i32>().ok()?.max(0))?;
        let statm = std::fs::read_to_string(entry.path().join("statm")).ok()?;
        let mut pages = statm.split(' ').skip(1).map(|count| count.parse::<u64>().ok());
        let (resident, shared) = (pages.next()??, pages.next()??);
        Some((group, resident.saturating_sub(shared) * page))
    };
    let mut sizes = HashMap::new();
    for (group, bytes) in std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(measure) {
        *sizes.entry(group).or_default() += bytes;
    }
    sizes
}

/// By namespace, each worker with its bytes.
#[derive(Default)]
pub struct Usage(HashMap<String, Vec<(u64, Pid)>>);

fn sum(workers: &[(u64, Pid)]) -> u64 {
    workers.iter().map(|(bytes, _)| bytes).sum()
}

impl Usage {
    pub fn of(workers: impl Iterator<Item = (Pid, String, u64)>) -> Self {
        let mut usage = Self::default();
        workers.for_each(|(pid, namespace, bytes)| usage.0.entry(namespace).or_default().push((bytes, pid)));
        usage
    }

    fn total(&self) -> u64 {
        self.0.values().map(|workers| sum(workers)).sum()
    }
}

pub struct Budget {
    /// Past this, a namespace with more than its share starts no worker.
    soft: u64,
    /// Past this, a worker is killed. The rest of the limit is for what is taken between two measurements.
    hard: u64,
}

impl Budget {
    pub fn of(limit: u64) -> Self {
        Self { soft: limit / 2, hard: limit / 4 * 3 }
    }

    pub fn is_far(&self, usage: &Usage) -> bool {
        usage.total() < self.soft / 4
    }

    pub fn admits(&self, usage: &Usage, namespace: &str) -> bool {
        let own = usage.0.get(namespace).into_iter().flatten().map(|(bytes, _)| *bytes);
        let own: u64 = own.filter(|bytes| *bytes >= BUSY_BYTES).sum();
        usage.total() < self.soft || own.saturating_mul(usage.0.len() as u64) < self.hard
    }

    /// The largest worker of the namespace that has the most.
    pub fn to_evict(&self, usage: &Usage) -> Option<Pid> {
        if usage.total() <= self.hard {
            return None;
        }
        let largest = usage.0.values().max_by_key(|workers| sum(workers))?;
        largest.iter().max_by_key(|(bytes, _)| bytes).map(|(_, pid)| *pid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(workers: &[(&str, u64)]) -> Usage {
        Usage::of(
            workers
                .iter()
                .zip(1..)
                .map(|((name, bytes), pid)| (Pid::from_raw(pid).unwrap(), (*name).to_owned(), *bytes << 20)),
        )
    }

    #[test]
    fn the_namespace_that_has_the_most_waits_and_loses_its_largest_worker() {
        let budget = Budget::of(1000 << 20);
        let roomy = usage(&[("busy", 400), ("quiet", 10)]);
        assert!(budget.admits(&roomy, "busy") && budget.to_evict(&roomy).is_none());

        let tight = usage(&[("busy", 300), ("busy", 300), ("quiet", 10)]);
        assert_eq!(["busy", "quiet", "new"].map(|name| budget.admits(&tight, name)), [false, true, true]);
        assert!(budget.to_evict(&tight).is_none());

        assert!(budget.admits(&usage(&[&[("idle", 3); 200][..], &[("quiet", 3)]].concat()), "idle"));

        let full = usage(&[("busy", 200), ("busy", 250), ("large", 350)]);
        assert_eq!(budget.to_evict(&full), Pid::from_raw(2));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn memory_that_is_filled_shows_in_its_process_group() {
        use std::io::Read;
        use std::os::unix::process::CommandExt;
        use std::process::{Command, Stdio};

        // It keeps its one block until all of that has been read.
        let mut dd = Command::new("dd");
        dd.args(["if=/dev/zero", "bs=64M", "count=1"]).process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = dd.spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

        let bytes = by_process_group()[&Pid::from_child(&child)];

        child.kill().and_then(|()| child.wait()).unwrap();
        assert!((64 << 20..70 << 20).contains(&bytes), "{bytes}");
    }
}
