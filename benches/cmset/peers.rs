//! What people use today: git-sync, and a pipeline that applies an ordinary ConfigMap.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::delivery::idle_app;
use crate::measure::{Running, await_text, in_parallel, millis, resident, until, wake_ups};
use crate::origin::{Clone, Origin, PASSWORD, USER};
use crate::support::objects::{object, template, with, workload};
use crate::support::*;

/// Copies of git-sync, as processes beside the cluster's pods, with their clones in memory as cmset's files are.
pub struct GitSyncs<'a> {
    tenant: &'a Tenant,
    copies: Vec<(Running, TempDir)>,
}

fn greeting(folder: &TempDir) -> PathBuf {
    folder.path().join("root/current/web/greeting")
}

impl<'a> GitSyncs<'a> {
    pub fn start(origin: &Origin<'a>, count: usize, variables: &[(&str, &Path)]) -> Option<Self> {
        let Some(program) = std::env::var_os("CMSET_BENCH_GIT_SYNC").filter(|path| !path.is_empty()) else {
            println!("git-sync is left out; give its binary with: make bench GIT_SYNC=PATH");
            return None;
        };
        let start = |_| {
            let folder = TempDir::new_in("/dev/shm").unwrap();
            let mut command = Command::new(&program);
            command.env("GIT_SSL_CAINFO", origin.ca_file()).envs(variables.iter().copied());
            command.envs([("GITSYNC_USERNAME", USER), ("GITSYNC_PASSWORD", PASSWORD)]);
            command.args(["--repo", &origin.url, "--ref=main", "--link=current", "--period=1h"]);
            command.args(["--sync-on-signal=SIGHUP", "--root"]).arg(folder.path().join("root"));
            command.env("HOME", folder.path()).env("TMPDIR", folder.path());
            let copy = Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
            until(std::time::Duration::from_millis(10), || greeting(&folder).exists());
            (copy, folder)
        };
        Some(Self { tenant: origin.tenant, copies: (0..count).map(start).collect() })
    }

    pub fn time(&self) -> f64 {
        // Each tidies up after its swap, which must delay neither its next sample nor cmset's.
        let rest = || until(std::time::Duration::ZERO, || self.are_idle());
        let (word, files) = (random_word(), Vec::from_iter(self.copies.iter().map(|(_, folder)| greeting(folder))));
        rest();
        self.tenant.repo.greet(&word);
        let time = millis(|| {
            self.copies.iter().for_each(|(copy, _)| kill_process(Pid::from_child(&copy.0), Signal::HUP).unwrap());
            await_text(&files, &word);
        });
        rest();
        time
    }

    fn are_idle(&self) -> bool {
        let woken = || self.copies.iter().map(|(copy, _)| wake_ups(copy.0.id())).sum::<f64>();
        crate::measure::growth(woken, || std::thread::sleep(std::time::Duration::from_millis(500))) == 0.0
    }

    /// Of each, without its git children.
    pub fn resident(&self) -> Vec<f64> {
        self.copies.iter().map(|(copy, _)| resident(copy.0.id())).collect()
    }
}

/// Pods that mount a ConfigMap with the files of the repository's folder `plain`.
pub struct ConfigMapPods<'a> {
    tenant: &'a Tenant,
    clone: Clone<'a>,
    pods: Vec<String>,
    files: Vec<PathBuf>,
}

impl<'a> ConfigMapPods<'a> {
    pub fn start(origin: &'a Origin<'a>, count: usize) -> Self {
        let mut own =
            Self { tenant: origin.tenant, clone: origin.shallow_clone(), pods: Vec::new(), files: Vec::new() };
        own.apply();
        let app = with(idle_app(), json!({"volumeMounts": [{"name": "plain", "mountPath": "/etc/web"}]}));
        let spec = json!({"containers": [app], "volumes": [{"name": "plain", "configMap": {"name": "plain"}}]});
        let template = with(template("plain", spec), json!({"metadata": {"labels": {"cmset.dev/inject": null}}}));
        own.tenant.apply(workload("Deployment", "plain", Some(count), template));
        let file = |pod: &Pod| format!("kubelet/pods/{}/volumes/kubernetes.io~configmap/plain/greeting", pod.uid());
        let pods = own.tenant.ready_pods("plain", count);
        (own.pods, own.files) = pods.iter().map(|pod| (pod.name(), cluster_dir().join(file(pod)))).unzip();
        own
    }

    fn apply(&self) {
        let files = std::fs::read_dir(self.clone.folder.path().join("plain")).unwrap().flatten();
        let data: Value = files
            .map(|it| (it.file_name().into_string().unwrap(), std::fs::read_to_string(it.path()).unwrap()))
            .collect();
        self.tenant.apply(object("ConfigMap", "plain", json!({"data": data})));
    }

    /// Gives the time from the end of a push, and its part after the ConfigMap is applied. An annotation makes the
    /// kubelet look at its pod now.
    pub fn time(&self) -> (f64, f64) {
        let word = random_word();
        std::thread::sleep(std::time::Duration::from_secs(2));
        self.tenant.repo.push("plain/greeting", &word);
        let (pods, patch) = (self.tenant.objects("Pod"), json!({"metadata": {"annotations": {"edited": word}}}));
        let before = millis(|| {
            self.clone.git(&["fetch", "--quiet", "--no-tags"]).succeed();
            self.clone.git(&["reset", "--quiet", "--hard", "origin/main"]).succeed();
            self.apply();
        });
        let after = millis(|| {
            in_parallel(&self.pods, |pod| pods.patch(pod, patch.clone()));
            await_text(&self.files, &word);
        });
        (before + after, after)
    }
}
