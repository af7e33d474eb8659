//! What the controller asks of the git worker and `cmset sync` does not, asked over the worker's own pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::web::Web;
use crate::support::{CMSET, Running, Sandbox, noise};

pub struct Worker {
    process: Running,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    pub fn start(sandbox: &Sandbox) -> Self {
        let mut child =
            sandbox.command(CMSET).arg("git-worker").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut worker = Self { replies: BufReader::new(child.stdout.take().unwrap()), process: Running(child) };
        let limits = json!({"max_size": 1 << 20, "max_files": 10, "max_depth": 10, "max_repository_size": 1 << 30});
        worker.send(json!({"cache": sandbox.path(".cache"), "limits": limits, "allow_local": false}));
        worker
    }

    fn send(&mut self, message: Value) {
        self.process.0.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn exchange(&mut self, request: Value) -> Value {
        self.send(request);
        serde_json::from_str(&(&mut self.replies).lines().next().unwrap().unwrap()).unwrap()
    }

    /// Gives the sha, if the answer is a commit, or else the reason and message of the failure.
    fn ask(&mut self, request: Value) -> Result<String, String> {
        let reply = self.exchange(request);
        match reply.get("Failed") {
            Some(error) => Err(error.to_string()),
            None => Ok(reply["Commit"]["id"].as_str().unwrap_or_default().to_owned()),
        }
    }

    pub fn fetch(&mut self, url: &str, wanted: Value) -> Result<(), String> {
        let timeout = json!({"secs": 60, "nanos": 0});
        let remote = json!({"url": url, "credentials": {}, "timeout": timeout, "allowed_hosts": []});
        self.ask(json!({"Fetch": {"remote": remote, "wanted": wanted}})).map(drop)
    }

    pub fn resolve(&mut self, reference: Value) -> Result<String, String> {
        self.ask(json!({"Resolve": {"reference": reference, "is_within": false}}))
    }
}

#[test]
fn local_repositories_are_refused() {
    let sandbox = Sandbox::with_one_file();
    let (mut worker, path) = (Worker::start(&sandbox), sandbox.path("repo").display().to_string());
    for url in [".", &path, &format!("file://{path}"), &format!(" FILE://localhost{path}")] {
        assert!(worker.fetch(url, json!([{}])).unwrap_err().contains("local paths"), "{url}");
    }
}

#[test]
fn one_fetch_serves_many_refs_of_which_some_may_be_missing() {
    let sandbox = Sandbox::new();
    let web = Web::start(&sandbox, None, |_| None);
    let (mut worker, url) = (Worker::start(&sandbox), format!("{}/repo", web.origin));
    let branches: Vec<_> = (0..25).map(|number| format!("team{number}")).collect();
    let wanted: Value = branches.iter().chain([&"gone".to_owned()]).map(|name| json!({"branch": name})).collect();
    sandbox.commit(&[("large", &noise(100_000, 1))]);
    for round in 0..2 {
        for branch in &branches {
            sandbox.git(&["branch", "--force", branch, &sandbox.commit(&[("a", &format!("{branch} {round}"))])]);
        }
        worker.fetch(&url, wanted.clone()).unwrap();
        // The first time, git stops at the missing branch, and is run again for the others and for a hint.
        assert_eq!(web.take_fetches(), [3, 1][round]);
        for branch in &branches {
            assert_eq!(worker.resolve(json!({"branch": branch})), Ok(sandbox.git(&["rev-parse", branch])));
        }
    }
    assert!(worker.resolve(json!({"branch": "gone"})).unwrap_err().contains("RefNotFound"));
    worker.fetch(&url, wanted.clone()).unwrap();
    // What the server can do, and its refs.
    assert_eq!(web.requests.lock().len(), 2);
    sandbox.git(&["branch", "gone"]);
    worker.fetch(&url, wanted).unwrap();
    assert_eq!(worker.resolve(json!({"branch": "gone"})), Ok(sandbox.git(&["rev-parse", "gone"])));
}

#[test]
fn a_workloads_pin_must_be_in_the_history_of_the_ref() {
    let sandbox = Sandbox::new();
    let (old, tip) = (sandbox.commit(&[("a", "1")]), sandbox.commit(&[("a", "2")]));
    sandbox.git(&["switch", "--quiet", "--create", "unreviewed"]);
    let unmerged = sandbox.commit(&[("a", "3")]);
    let mut worker = Worker::start(&sandbox);
    worker.fetch(&sandbox.url, json!([{"branch": "main"}])).unwrap();
    worker.fetch(&sandbox.url, json!([{"branch": "main"}, {"commit": old}, {"commit": unmerged}])).unwrap();
    let mut within =
        |sha: &str| worker.ask(json!({"Resolve": {"reference": {"branch": "main", "commit": sha}, "is_within": true}}));
    assert_eq!((within(&old[..7]), within(&tip)), (Ok(old), Ok(tip)));
    assert!(within(&unmerged).unwrap_err().contains("not in the history of refs/heads/main"));
}

#[test]
fn a_malformed_commit_does_not_take_the_other_refs_with_it() {
    let sandbox = Sandbox::new();
    let good = sandbox.commit(&[("a", "1")]);
    // A mode of more than 16 bits: git sends it, and libgit2 refuses to parse it.
    let tree = [&b"1100644 a\0"[..], &hex::decode(sandbox.git(&["rev-parse", "HEAD:a"])).unwrap()].concat();
    let tree = sandbox.git_with_input(&["hash-object", "-t", "tree", "-w", "--literally", "--stdin"], &tree);
    let bad = sandbox.git(&["commit-tree", "-m", "Malformed", &tree]);
    sandbox.git(&["branch", "bad", &bad]);
    let mut worker = Worker::start(&sandbox);
    worker.fetch(&sandbox.url, json!([{}, {"branch": "bad"}])).unwrap();
    let selection = json!({"path": "", "overlays": [], "include": [], "exclude": [], "allow_empty": false});
    let recipe = json!({"selection": selection, "schemas": [], "linked": {"submodules": false, "lfs": false}});
    let build = json!({"Build": {"commit": bad, "recipe": recipe}});
    assert!(worker.ask(build).unwrap_err().contains("cannot be read"));
    assert_eq!(worker.resolve(json!({})), Ok(good));
}

#[test]
fn the_last_fetch_outlives_an_outage_and_a_restart_but_not_a_change_of_url() {
    let sandbox = Sandbox::new();
    let sha = sandbox.commit(&[("a", "1")]);
    Worker::start(&sandbox).fetch(&sandbox.url, json!([{}])).unwrap();
    std::fs::rename(sandbox.path("repo/.git"), sandbox.path("away")).unwrap();
    let mut worker = Worker::start(&sandbox);
    for wanted in [json!([{}]), json!([{"commit": sha}])] {
        assert!(worker.fetch(&sandbox.url, wanted).unwrap_err().contains("FetchFailed"));
        assert_eq!(worker.resolve(json!({})), Ok(sha.clone()));
    }
    worker.fetch(&format!("{}-other", sandbox.url), json!([{}])).unwrap_err();
    assert!(worker.resolve(json!({"commit": sha})).unwrap_err().contains("not been fetched"));
}

#[test]
fn git_sees_no_settings_and_no_variables_of_the_machine() {
    let sandbox = Sandbox::with_one_file();
    sandbox.write("elsewhere", "[url \"git://127.0.0.1:1/\"]\ninsteadOf = git://\n");
    sandbox.git(&["config", "--global", "include.path", "elsewhere"]);
    sandbox.refuses(&[], &["FetchFailed"]);
    Worker::start(&sandbox).fetch(&sandbox.url, json!([{}])).unwrap();
}

#[test]
fn a_repository_that_no_set_names_is_reached_and_nothing_is_downloaded() {
    let mut sandbox = Sandbox::new();
    sandbox.commit(&[("a", &noise(100_000, 1))]);
    let web = Web::for_sandbox(&mut sandbox, |_| None);
    Worker::start(&sandbox).fetch(&sandbox.url, json!([])).unwrap();
    assert!((1..1000).contains(&web.take_sent()));
}
