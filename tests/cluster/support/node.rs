//! A pod's volumes and processes, from the node's side.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use super::{Pod, Run, assert_mentions, cluster_dir, items, text};

/// A process in the node's mount namespace, which alone has the pods' tmpfs volumes.
fn node_pid() -> String {
    read_to_string(cluster_dir().join("pid")).unwrap().trim().to_owned()
}

fn node_root() -> PathBuf {
    PathBuf::from(format!("/proc/{}/root", node_pid()))
}

fn reloader_volume(pod: &Pod, mount_path: &str) -> PathBuf {
    let mut mounts = items(&pod.0["spec"]["initContainers"]).iter().flat_map(|it| items(&it["volumeMounts"]));
    let name = text(&mounts.find(|mount| mount["mountPath"] == mount_path).unwrap()["name"]);
    let kubelet = node_root().join(cluster_dir().strip_prefix("/").unwrap()).join("kubelet");
    kubelet.join(format!("pods/{}/volumes/kubernetes.io~empty-dir/{name}", pod.uid()))
}

/// What only the reloader sees.
pub fn state_volume(pod: &Pod) -> PathBuf {
    reloader_volume(pod, "/cmset/state")
}

/// What the app mounts.
pub fn mount_volume(pod: &Pod, set: &str) -> PathBuf {
    reloader_volume(pod, &format!("/cmset/sets/{set}"))
}

pub fn resize(volume: &Path, size: &str) {
    let path = Path::new("/").join(volume.strip_prefix(node_root()).unwrap());
    let remount = ["--mount", "mount", "-o", &format!("remount,size={size}")];
    Command::new("nsenter").args(["--target", &node_pid()]).args(remount).arg(path).succeed();
}

/// Drops the kernel's records of connections that got no answer. `filters` are more arguments for conntrack.
pub fn forget_unanswered_connections(filters: &[&str]) {
    let output =
        Command::new("conntrack").args(["--delete", "--proto=tcp", "--state=SYN_SENT"]).args(filters).output().unwrap();
    // Its status is also a failure if there were none.
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["have been deleted"]);
}

/// The first process of a container.
#[derive(Clone, Copy)]
pub struct Process(pub Pid);

impl Process {
    pub fn find(pod: &Pod, container: &str) -> Option<Self> {
        let id = text(&pod.container_status(container)["containerID"]);
        let id = id.strip_prefix("containerd://")?;
        let is_it = |pid: &i32| {
            let read = |file: &str| read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
            read("cgroup").contains(id)
                && read("status").lines().any(|it| it.starts_with("NSpid") && it.ends_with("\t1"))
        };
        let mut pids =
            std::fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.find(is_it).and_then(Pid::from_raw).map(Self)
    }

    #[track_caller]
    pub fn of(pod: &Pod, container: &str) -> Self {
        Self::find(pod, container).unwrap()
    }

    #[track_caller]
    pub fn signal(self, signal: Signal) {
        kill_process(self.0, signal).unwrap();
    }

    pub fn is_alive(self) -> bool {
        rustix::process::test_kill_process(self.0).is_ok()
    }

    /// The file from which the kernel takes its container's memory limit.
    pub fn memory_limit_file(self) -> PathBuf {
        let cgroups = read_to_string(format!("/proc/{}/cgroup", self.0.as_raw_nonzero())).unwrap();
        let path = |controller: &str| cgroups.lines().find_map(|line| Some(line.split_once(controller)?.1));
        match path(":memory:") {
            Some(v1) => format!("/sys/fs/cgroup/memory{v1}/memory.limit_in_bytes").into(),
            None => format!("/sys/fs/cgroup{}/memory.max", path("0::").unwrap()).into(),
        }
    }

    /// The local port of its pod's connection to `remote_port`.
    pub fn port_connected_to(self, remote_port: u16) -> Option<u16> {
        const ESTABLISHED: &str = "01";
        let table = read_to_string(format!("/proc/{}/net/tcp", self.0.as_raw_nonzero())).ok()?;
        let port = |address: &str| u16::from_str_radix(address.split_once(':')?.1, 16).ok();
        let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        port(rows.find(|row| port(row[2]) == Some(remote_port) && row[3] == ESTABLISHED)?[1])
    }
}

/// The reloader is stopped first, or it might write a good checkpoint again.
pub fn stop_reloader_and_damage_checkpoint(pod: &Pod, set: &str) -> Process {
    let (reloader, state) = (Process::of(pod, "cmset-reloader"), state_volume(pod).join(set));
    reloader.signal(Signal::STOP);
    let blobs = std::fs::read_dir(state.join("files")).unwrap().map(|blob| blob.unwrap().path());
    for file in blobs.chain([state.join("checkpoint.json")]) {
        std::fs::write(file, "{\"damaged").unwrap();
    }
    reloader
}
