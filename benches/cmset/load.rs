//! Pods with no node: real objects and tokens, each served by the reloader's own code, in one process for each set.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::delivery::{Delivery, all_at_once, idle_app, write_small_files};
use crate::measure::{Running, in_parallel, until};
use crate::origin::Origin;
use crate::replicas::service_ip;
use crate::support::objects::{object, template};
use crate::support::*;

pub const GENERATOR: &str = "load-generator";

/// Starts a reloader for each line of input, which holds its arguments.
pub fn generate() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for line in std::io::stdin().lines() {
        let arguments: Vec<String> = serde_json::from_str(&line.unwrap()).unwrap();
        runtime.spawn(async { cmset::reloader_in_process(arguments).await.unwrap() });
    }
}

pub struct Load<'a> {
    generator: Running,
    folder: TempDir,
    pub pods: Vec<String>,
    pub delivery: Delivery<'a>,
}

impl<'a> Load<'a> {
    pub fn new(tenant: &'a Tenant, set: &'a str, count: usize) -> Self {
        let generator = Command::new(std::env::current_exe().unwrap()).arg(GENERATOR).stdin(Stdio::piped()).spawn();
        let folder = TempDir::new_in("/dev/shm").unwrap();
        let trust = tenant.objects("ConfigMap").get("cmset-trust");
        std::fs::write(folder.path().join("ca.crt"), text(&trust["data"]["ca.crt"])).unwrap();
        let delivery = Delivery { tenant, set, files: Vec::new() };
        let mut load = Self { generator: Running(generator.unwrap()), folder, pods: Vec::new(), delivery };
        load.grow_to(count);
        load
    }

    /// The set `web`, with its first revision stable.
    pub fn of_three_files(tenant: &'a Tenant, count: usize) -> (Origin<'a>, Self) {
        write_small_files(tenant, "web", 3);
        tenant.repo.push_all("Add the files");
        let origin = Origin::serve(tenant);
        tenant.apply_set(all_at_once("web", json!({})));
        let load = Self::new(tenant, "web", count);
        load.delivery.begin_long_trials();
        (origin, load)
    }

    pub fn pid(&self) -> u32 {
        self.generator.0.id()
    }

    /// Real reloaders are on other nodes. Here, many generators' threads would leave the API server too little of the
    /// cores to renew the replicas' Lease.
    pub fn lower_priority(&self) {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        Command::new("renice").args(["-n", "10", "-p"]).args(threads.map(|thread| thread.file_name())).succeed();
    }

    /// A stream that is opened again has another.
    pub fn sockets(&self) -> BTreeSet<PathBuf> {
        let open = std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().flatten();
        let targets = open.filter_map(|file| std::fs::read_link(file.path()).ok());
        let sockets = BTreeSet::from_iter(targets.filter(|it| it.to_string_lossy().starts_with("socket:")));
        assert!(sockets.len() >= self.pods.len());
        sockets
    }

    pub fn grow_to(&mut self, count: usize) {
        let (set, folder) = (self.delivery.set, self.folder.path());
        let new: Vec<String> = (self.pods.len()..count).map(|index| format!("{set}-{index:05}")).collect();
        in_parallel(&new, |pod| std::fs::write(folder.join(format!("{pod}.token")), self.create(pod)).unwrap());
        let controller = service_ip("cmset");
        for pod in &new {
            let arguments = [
                format!("--controller={controller}:9444"),
                format!("--server-name=cmset.{}.svc", controller::NAMESPACE),
                format!("--ca-file={}/ca.crt", folder.display()),
                format!("--token-file={}/{pod}.token", folder.display()),
                format!("--dir={}/{pod}", folder.display()),
                format!("--set={set}"),
            ];
            writeln!(self.generator.0.stdin.as_ref().unwrap(), "{}", json!(arguments)).unwrap();
            self.delivery.files.push(folder.join(format!("{pod}/sets/{set}/greeting")));
        }
        self.pods.extend(new);
        self.delivery.files.iter().for_each(|file| until(std::time::Duration::from_millis(50), || file.exists()));
    }

    /// Admits a pod, gives it the status that a kubelet would, and returns its token.
    fn create(&self, name: &str) -> String {
        let Delivery { tenant, set, .. } = self.delivery;
        let spec = json!({"containers": [idle_app()], "nodeName": "none"});
        let pod = Pod(tenant.apply(object("Pod", name, template(set, spec))));
        assert!(pod.is_injected());

        let now = &pod.0["metadata"]["creationTimestamp"];
        let running = |name: &str| {
            let (id, state) = (format!("containerd://{}", random_word()), json!({"running": {"startedAt": now}}));
            json!([{"name": name, "image": "it", "imageID": "it", "containerID": id, "ready": true, "restartCount": 0, "state": state}])
        };
        let conditions =
            ["ContainersReady", "Ready"].map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
        let status = json!({
            "phase": "Running",
            "conditions": conditions,
            "containerStatuses": running("app"),
            "initContainerStatuses": running("cmset-reloader"),
        });
        tenant.objects("Pod").patch(&format!("{name}/status"), json!({"status": status}));

        let bound = json!({"kind": "Pod", "apiVersion": "v1", "name": name, "uid": pod.uid()});
        let request =
            json!({"spec": {"audiences": ["cmset.dev"], "expirationSeconds": 14_400, "boundObjectRef": bound}});
        let answer = tenant.objects("ServiceAccount").call("POST", "/default/token", "application/json", &request);
        text(&answer.unwrap()["status"]["token"])
    }
}
