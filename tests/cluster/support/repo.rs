//! A test's git repository, as its author and its host.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::git_server::{Certificates, Gate, GitServer, Protocol, unused_port};
use super::{NODE_IP, Run, project_file};

pub struct Repo {
    root: TempDir,
    port: u16,
    server: Mutex<Option<GitServer>>,
}

impl Repo {
    pub fn new() -> Self {
        let repo = Self { root: TempDir::new().unwrap(), port: unused_port(), server: Mutex::new(None) };
        std::fs::create_dir(repo.clone_dir()).unwrap();
        repo.git(&["init", "--initial-branch=main", "--bare", "../config.git"]);
        repo.git(&["init", "--initial-branch=main"]);
        repo.git(&["remote", "add", "origin", "../config.git"]);
        repo.start_server();
        repo
    }

    pub fn url(&self) -> String {
        format!("git://{NODE_IP}:{}/config.git", self.port)
    }

    pub fn start_server(&self) {
        *self.server.lock() = Some(GitServer::start(self.root.path().into(), self.port, Protocol::Git));
    }

    pub fn stop_server(&self) {
        self.server.lock().take();
    }

    /// Serves HTTP instead, behind a login, and gives the URL.
    pub fn require_login(&self, user: &str, password: &str) -> String {
        self.stop_server();
        let protocol = Protocol::Http(format!("{user}:{password}"));
        *self.server.lock() = Some(GitServer::start(self.root.path().into(), self.port, protocol));
        self.url().replacen("git", "http", 1)
    }

    /// Serves HTTPS instead, with filters as git hosts have them, and gives the URL and the CA's certificate.
    pub fn over_https(&self) -> (String, String) {
        self.over_https_for(None)
    }

    /// `login` is `user:password`.
    pub fn over_https_for(&self, login: Option<&str>) -> (String, String) {
        self.stop_server();
        for setting in ["uploadpack.allowFilter", "uploadpack.allowAnySHA1InWant"] {
            self.git(&["-C", "../config.git", "config", setting, "true"]);
        }
        let certificates = Certificates::new();
        *self.server.lock() = Some(GitServer::start(self.root.path().into(), self.port, certificates.protocol(login)));
        (self.url().replacen("git", "https", 1), certificates.ca)
    }

    pub fn bytes(&self) -> usize {
        self.server.lock().as_ref().unwrap().bytes()
    }

    /// Gives a gate that can hold fetches open.
    pub fn gate(&self) -> Arc<Gate> {
        self.stop_server();
        let gate = Arc::<Gate>::default();
        *self.server.lock() = Some(GitServer::start(self.root.path().into(), self.port, Protocol::Gated(gate.clone())));
        gate
    }

    pub fn connections(&self) -> usize {
        self.server.lock().as_ref().unwrap().connections()
    }

    pub fn clone_dir(&self) -> PathBuf {
        self.root.path().join("clone")
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        Command::new("git")
            .current_dir(self.clone_dir())
            .envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")])
            .env_remove("GIT_SSL_CAINFO")
            .args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
            .args(args)
            .succeed()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let file = self.clone_dir().join(path);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, content).unwrap();
    }

    /// Copies a folder of this project to the same path in the clone.
    pub fn copy_from_project(&self, folder: &str) {
        let parent = self.clone_dir().join(Path::new(folder).parent().unwrap());
        std::fs::create_dir_all(&parent).unwrap();
        Command::new("cp").arg("-R").arg(project_file(folder)).arg(parent).succeed();
    }

    /// A commit that the next push takes along.
    pub fn commit(&self, path: &str, content: &str) -> String {
        self.write(path, content);
        self.git(&["add", "--all"]);
        self.git(&["commit", "--message", &format!("Change {path}")]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Commits all changes and pushes them. This and the other pushes give the commit's sha.
    pub fn push_all(&self, subject: &str) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--message", subject]);
        self.push_head()
    }

    pub fn push(&self, path: &str, content: impl AsRef<[u8]>) -> String {
        self.write(path, content);
        self.push_all(&format!("Change {path}"))
    }

    /// Pushes the file that the app of `objects` serves.
    pub fn greet(&self, greeting: &str) -> String {
        self.push("web/greeting", greeting)
    }

    /// Pushes a branch that is `main` with one more change.
    pub fn push_branch(&self, branch: &str, path: &str, content: &str) -> String {
        self.git(&["switch", "--force-create", branch]);
        let commit = self.push(path, content);
        self.git(&["switch", "main"]);
        commit
    }

    /// Replaces words in a file, which must have them.
    pub fn push_edit(&self, path: &str, from: &str, to: &str) -> String {
        let content = std::fs::read_to_string(self.clone_dir().join(path)).unwrap();
        assert!(content.contains(from), "{from:?} is not in {path}");
        self.push(path, content.replace(from, to))
    }

    pub fn push_revert(&self) -> String {
        self.git(&["revert", "--no-edit", "HEAD"]);
        self.push_head()
    }

    pub fn push_head(&self) -> String {
        self.git(&["push", "--force", "origin", "HEAD"]);
        self.git(&["rev-parse", "HEAD"])
    }
}
