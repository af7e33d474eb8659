//! An app under a fault. A thread checks all the while that no pod has mixed files, and that at most one is down.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{read_link, read_to_string};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::objects::{AT_START, LIVE, app, deployment, service, set, with};
use crate::support::*;

/// Each commit writes the same word to both, so a mix shows.
const TWINS: [&str; 2] = ["greeting", "z/twin"];

pub struct Workload<'a> {
    pub tenant: &'a Tenant,
    /// Where the app shows what it has loaded.
    loaded: &'static str,
    latest: Mutex<(String, String)>,
    excused: Arc<Mutex<BTreeSet<String>>>,
    watch: Repeater<Result<(), String>>,
}

impl<'a> Workload<'a> {
    /// The app rereads its files.
    pub fn rereading(tenant: &'a Tenant, replicas: usize) -> Self {
        Self::start(tenant, replicas, LIVE, json!({"strategy": "None"}), app())
    }

    /// The app is drained and restarted in place.
    pub fn restarting(tenant: &'a Tenant, replicas: usize, app_changes: Value) -> Self {
        let load = json!({"strategy": "RestartAppContainers", "drain": "2s"});
        Self::start(tenant, replicas, AT_START, load, with(app(), app_changes))
    }

    fn start(tenant: &'a Tenant, replicas: usize, loaded: &'static str, load: Value, app: Value) -> Self {
        let excused = Arc::default();
        let mut watcher = Watcher::new(tenant, Arc::clone(&excused));
        let watch =
            Repeater::start(100, move || watcher.look().map_err(|it| format!("{}: {it}", jiff::Timestamp::now())));
        let workload = Self { tenant, loaded, latest: Mutex::default(), excused, watch };
        workload.push("one");
        tenant.apply_repository(json!({}));
        tenant.apply_set(set("web", json!({"load": load, "rollout": {"maxUnavailable": 1}})));
        tenant.apply(service("web"));
        tenant.apply(deployment("web", replicas, json!({"containers": [app]})));
        workload.converge();
        workload
    }

    pub fn push(&self, word: &str) -> String {
        let mut latest = self.latest.lock();
        TWINS.iter().for_each(|file| self.tenant.repo.write(&format!("web/{file}"), word));
        *latest = (word.to_owned(), self.tenant.repo.push_all(word));
        latest.1.clone()
    }

    /// The same for the second set's file, in a commit that changes both sets.
    pub fn push_with_flag(&self, word: &str) {
        let latest = self.latest.lock();
        self.tenant.repo.write("flags/flag", word);
        drop(latest);
        self.push(word);
    }

    pub fn traffic(&self) -> http::Traffic {
        http::Traffic::start(self.tenant.service_url("web", self.loaded))
    }

    /// The test itself makes this pod unready, so the budget does not count it.
    pub fn excuse(&self, pod: &Pod) {
        self.excused.lock().insert(pod.uid());
    }

    /// Waits until the last push is stable, and loaded by every pod, each of them in service. Gives its revision.
    #[track_caller]
    pub fn converge(&self) -> String {
        let (word, commit) = self.latest.lock().clone();
        let replicas = self.tenant.objects("Deployment").get("web")["spec"]["replicas"].as_u64().unwrap() as usize;
        self.tenant.serves("web", self.loaded, &[(&word, replicas)]);
        let revision = self.tenant.stable("web", &commit);
        assert!(!self.tenant.ready_pods("web", replicas).iter().any(Pod::is_drained));
        revision
    }

    pub fn end_excuses(&self) {
        self.excused.lock().clear();
    }

    #[track_caller]
    pub fn finish(self) {
        self.converge();
        self.watch.successes("looks at the pods");
    }
}

struct Watcher {
    api: api::Objects,
    /// Those that have been Ready, by UID, as last seen.
    pods: BTreeMap<String, Pod>,
    excused: Arc<Mutex<BTreeSet<String>>>,
}

impl Watcher {
    fn new(tenant: &Tenant, excused: Arc<Mutex<BTreeSet<String>>>) -> Self {
        Self { api: tenant.objects("Pod"), pods: BTreeMap::new(), excused }
    }

    fn look(&mut self) -> Result<(), String> {
        // While the API server is down, the files are still watched.
        if let Ok(listed) = self.api.try_list("app=web") {
            let living = listed.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).map(Pod);
            let started = living.filter(|pod| pod.is_ready() || self.pods.contains_key(&pod.uid()));
            self.pods = started.map(|pod| (pod.uid(), pod)).collect();
        }
        for pod in self.pods.values() {
            check_files(&node::mount_volume(pod, "web")).map_err(|fault| format!("{pod:?}: {fault}"))?;
        }
        let excused = self.excused.lock();
        let down: Vec<_> = self.pods.values().filter(|pod| !pod.is_ready() && !excused.contains(&pod.uid())).collect();
        if down.len() > 1 { Err(format!("more than the budget of one pod is down: {down:?}")) } else { Ok(()) }
    }
}

fn check_files(mount: &Path) -> Result<(), String> {
    let folder = || read_link(mount.join("..data")).map_err(|error| format!("..data: {error}"));
    let before = folder()?;
    let [first, second] =
        TWINS.map(|file| read_to_string(mount.join(file)).map_err(|error| format!("{file}: {error}")));
    if folder()? != before || first.clone()? == second.clone()? {
        return Ok(());
    }
    Err(format!("mixed files: {first:?} and {second:?}"))
}
