//! One test's namespace and git repository.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use super::api::{self, Objects};
use super::objects::{self, BUSYBOX, object};
use super::repo::Repo;
use super::turns::Turn;
use super::{
    Pod, Repeater, Run, code_blocks, controller, eventually, eventually_eq, json_of, project_file, random_word, text,
};

/// The images that the examples name, and their stand-ins here.
const IMAGES: [(&str, &str); 4] = [
    ("haproxy:3.2", "local.test/haproxy:1"),
    ("busybox:1.37", BUSYBOX),
    ("nginx:1.28", "local.test/nginx:1"),
    ("prom/prometheus:v3.5.0", "local.test/prometheus:1"),
];

pub struct Tenant {
    pub namespace: String,
    pub repo: Repo,
    _turn: Option<Turn>,
}

impl Tenant {
    /// Runs beside other tests. For a second namespace use `neighbour`: tests that wait for a second turn could deadlock.
    pub fn new() -> Self {
        Self::open(Some(Turn::beside_others()))
    }

    /// Runs while no other test does.
    pub fn alone() -> Self {
        Self::open(Some(Turn::alone()))
    }

    /// A second namespace and repository for the same test.
    pub fn neighbour(&self) -> Self {
        Self::open(None)
    }

    fn open(turn: Option<Turn>) -> Self {
        let thread = std::thread::current();
        let test = thread.name().and_then(|name| name.rsplit("::").next()).unwrap_or("test").replace('_', "-");
        let namespace = format!("{test:.30}-{:.6}", random_word());
        api::objects("", "Namespace").try_apply(object("Namespace", &namespace, json!({}))).unwrap();
        let tenant = Self { namespace, repo: Repo::new(), _turn: turn };
        eventually("the default service account", || tenant.objects("ServiceAccount").try_get("default"));
        tenant
    }

    pub fn objects(&self, kind: &str) -> Objects {
        api::objects(&self.namespace, kind)
    }

    pub fn try_apply(&self, object: Value) -> Result<Value, String> {
        self.objects(&text(&object["kind"])).try_apply(object)
    }

    #[track_caller]
    pub fn apply(&self, object: Value) -> Value {
        self.try_apply(object).unwrap()
    }

    /// A dry run of a pod of the app `web`, as admitted.
    pub fn admit(&self, spec_changes: Value) -> Result<Value, String> {
        let pod = object("Pod", "probe", objects::template("web", spec_changes));
        self.objects("Pod").dry_run(objects::with(pod, json!({"metadata": {"labels": {"cmset.dev/inject": null}}})))
    }

    /// Steady dry runs of a pod of the app, each of which must be injected.
    pub fn start_admissions(&self, app: &str) -> Repeater<Result<(), String>> {
        let (pods, probe) = (self.objects("Pod"), object("Pod", "probe", objects::template(app, json!({}))));
        Repeater::start(100, move || {
            let admitted = pods.dry_run(probe.clone());
            let pod = Pod(admitted.map_err(|error| format!("{}: {error}", jiff::Timestamp::now()))?);
            if pod.is_injected() { Ok(()) } else { Err("a pod was admitted without its reloader".into()) }
        })
    }

    /// Gives the app `web` a set with the greeting `one`, and no pods.
    #[track_caller]
    pub fn offer_web(&self, set_changes: Value) -> String {
        let commit = self.repo.greet("one");
        self.apply_repository(json!({}));
        self.apply_set(objects::set("web", set_changes));
        eventually("the webhook to cover the set", || {
            self.admit(json!({})).map(Pod).and_then(|pod| pod.is_injected().then_some(()).ok_or("not injected".into()))
        });
        commit
    }

    pub fn apply_repository(&self, changes: Value) {
        self.apply(objects::repository(&self.repo.url(), changes));
    }

    /// Runs the app `web` on the greeting `one` until that is stable, and gives its commit.
    #[track_caller]
    pub fn start_web(&self, replicas: usize, set_changes: Value) -> String {
        let commit = self.repo.greet("one");
        self.apply_repository(json!({}));
        self.apply_set(objects::set("web", set_changes));
        self.apply(objects::deployment("web", replicas, json!({})));
        self.ready_pods("web", replicas);
        self.stable("web", &commit);
        commit
    }

    /// Pushes an example's config and applies its manifests, with nothing changed but the images and the URL.
    pub fn apply_example(&self, name: &str) -> String {
        self.repo.copy_from_project(&format!("examples/{name}/config"));
        let commit = self.repo.push_all("Add the example");
        self.apply_yaml(&self.example_file(&format!("{name}/manifests.yaml")));
        commit
    }

    pub fn example_file(&self, path: &str) -> String {
        let written = std::fs::read_to_string(project_file(&format!("examples/{path}"))).unwrap();
        let manifests = IMAGES.iter().fold(written, |text, (public, local)| text.replace(public, local));
        manifests.replace("https://git.example.com/team/config.git", &self.repo.url())
    }

    pub fn apply_yaml(&self, manifests: &str) {
        self.kubectl(&["apply", "--filename=-"]).input(manifests).succeed();
    }

    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.arg(args[0]).args(["-n", &self.namespace]).args(&args[1..]);
        command
    }

    pub fn kubectl(&self, args: &[&str]) -> Command {
        self.command("kubectl", args)
    }

    pub fn cmset(&self, args: &[&str]) -> Command {
        self.command(env!("CARGO_BIN_EXE_cmset"), args)
    }

    /// In the clone, with an author and none of the machine's settings.
    pub fn in_clone(&self, args: &[&str]) -> Command {
        let mut command = self.cmset(args);
        self.as_author(&mut command);
        command
    }

    pub fn as_author<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "Test").env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        command.current_dir(self.repo.clone_dir()).env("GIT_CONFIG_GLOBAL", "/dev/null").env_remove("GIT_SSL_CAINFO")
    }

    /// Runs a suggested command as if it were pasted into a shell in the clone.
    #[track_caller]
    pub fn paste(&self, line: &str) -> String {
        let line = line.strip_prefix("cmset ").map_or(line.to_owned(), |rest| format!(r#""$0" {rest}"#));
        self.as_author(&mut Command::new("sh")).args(["-c", &line, env!("CARGO_BIN_EXE_cmset")]).succeed()
    }

    /// Pastes what `cmset status` suggests, which must begin so.
    #[track_caller]
    pub fn follow_advice(&self, set: &str, beginning: &str) {
        let status = json_of(&mut self.cmset(&["status", set]));
        let line = text(&status["sets"][0]["next"]["command"]);
        assert!(line.starts_with(beginning), "the advice is: {line}");
        self.paste(&line);
    }

    pub fn exec(&self, pod: &Pod, script: &str) -> Command {
        self.kubectl(&["exec", &pod.name(), "--container=app", "--", "sh", "-c", script])
    }

    pub fn scale(&self, deployment: &str, replicas: usize) {
        self.objects("Deployment").patch(deployment, json!({"spec": {"replicas": replicas}}));
    }

    /// Restarts a Deployment, and gives its new pods.
    #[track_caller]
    pub fn rollout_restart(&self, app: &str, replicas: usize) -> Vec<Pod> {
        let deployment = format!("deployment/{app}");
        self.kubectl(&["rollout", "restart", &deployment]).succeed();
        self.kubectl(&["rollout", "status", &deployment, "--timeout=90s"]).succeed();
        self.ready_pods(app, replicas)
    }

    /// A new tenant, restored from a backup of this one with the manual's commands.
    #[track_caller]
    pub fn restored(&self) -> Self {
        let (restored, folder) = (self.neighbour(), tempfile::tempdir().unwrap());
        let [back_up, restore] = code_blocks("docs/operations.md", "Backups").try_into().unwrap();
        for (commands, of) in [(back_up, self), (restore, &restored)] {
            let commands = commands.replace("-n shop", &format!("-n {}", of.namespace));
            Command::new("bash").args(["-eo", "pipefail", "-c", &commands]).current_dir(&folder).succeed();
        }
        restored
    }

    /// A token of the default service account, bound to `pod` if one is named.
    pub fn token(&self, audience: &str, pod: Option<&str>) -> String {
        let mut command = self.kubectl(&["create", "token", "default", "--audience", audience]);
        if let Some(pod) = pod {
            command.args(["--bound-object-kind=Pod", "--bound-object-name", pod]);
        }
        command.succeed()
    }

    pub fn service_url(&self, name: &str, path: &str) -> String {
        format!("http://{}{path}", text(&self.objects("Service").get(name)["spec"]["clusterIP"]))
    }

    /// The app's pods that are not being deleted, by name.
    pub fn pods(&self, app: &str) -> Vec<Pod> {
        let pods = self.objects("Pod").list(&format!("app={app}"));
        pods.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).map(Pod).collect()
    }

    #[track_caller]
    pub fn ready_pods(&self, app: &str, count: usize) -> Vec<Pod> {
        eventually(&format!("{count} ready pods of {app}"), || {
            let pods = self.pods(app);
            if pods.len() == count && pods.iter().all(Pod::is_ready) { Ok(pods) } else { Err(pods) }
        })
    }

    fn answers(&self, app: &str, path: &str) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for pod in self.pods(app) {
            *counts.entry(pod.answer(path)).or_default() += 1;
        }
        counts
    }

    /// Waits until the app's pods give exactly these answers, so many each.
    #[track_caller]
    pub fn serves(&self, app: &str, path: &str, expected: &[(&str, usize)]) {
        eventually_eq(&format!("{app}'s answers to {path}"), counted(expected), || self.answers(app, path));
    }

    #[track_caller]
    pub fn assert_serves(&self, app: &str, path: &str, expected: &[(&str, usize)]) {
        assert_eq!(self.answers(app, path), counted(expected), "{app}'s answers to {path}");
    }

    #[track_caller]
    pub fn job_output(&self, job: &str) -> String {
        eventually_eq(&format!("{job}'s successes"), 1, || self.objects("Job").get(job)["status"]["succeeded"].clone());
        self.kubectl(&["logs", &format!("job/{job}")]).succeed()
    }

    /// Waits until `kubectl events`, with these flags, prints `words`. The controller may write an event late.
    #[track_caller]
    pub fn events_mention(&self, flags: &[&str], words: &str) {
        eventually(&format!("an event with {words:?}"), || {
            let events = self.kubectl(&["events"]).args(flags).attempt()?;
            if events.contains(words) { Ok(()) } else { Err(events) }
        });
    }

    /// All that cmset has said about this namespace, in objects, events and logs.
    pub fn everything_said(&self) -> String {
        let objects = self
            .kubectl(&["get", "cms,cmrepo,cmrev,cmhist,cmnotifier,configmaps,pods,events", "--output=json"])
            .succeed();
        [objects, self.pod_logs().unwrap(), controller::log().unwrap()].join("\n")
    }

    fn pod_logs(&self) -> Result<String, String> {
        self.kubectl(&["logs", "--selector=app", "--all-containers", "--prefix", "--tail=-1", "--ignore-errors"])
            .attempt()
    }

    fn print_evidence(&self) {
        let annotations = r"custom-columns=POD:.metadata.name,STATUS:.metadata.annotations.cmset\.dev/status";
        let ours = |log: String| {
            let is_ours =
                |line: &&str| line.contains(&self.namespace) || line.contains("ERROR") || line.contains("panic");
            log.lines().filter(is_ours).collect::<Vec<_>>().join("\n")
        };
        // Without a node there are no logs, and kubectl would take minutes to find that out for thousands of pods.
        let nodes = self.kubectl(&["get", "nodes", "--output=name"]).attempt();
        let pod_logs = nodes.and_then(|nodes| if nodes.is_empty() { Ok(nodes) } else { self.pod_logs() });
        for (title, evidence) in [
            ("sets", self.kubectl(&["get", "cms,cmnotifier", "--output=yaml"]).attempt()),
            ("objects", self.kubectl(&["get", "cmrepo,cmrev,pods", "--output=wide"]).attempt()),
            ("reports", self.kubectl(&["get", "pods", "--output", annotations]).attempt()),
            ("events", self.kubectl(&["events"]).attempt()),
            ("pod logs", pod_logs),
            ("controller log", controller::log().map(ours)),
        ] {
            eprintln!("---- {title} of {}\n{}", self.namespace, evidence.unwrap_or_else(|complaint| complaint));
        }
    }
}

fn counted(answers: &[(&str, usize)]) -> BTreeMap<String, usize> {
    answers.iter().map(|&(answer, count)| (answer.to_owned(), count)).collect()
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_evidence();
            if std::env::var_os("CMSET_TEST_KEEP").is_some() {
                return;
            }
        }
        let _ = api::objects("", "Namespace").try_delete(&self.namespace);
    }
}
