//! A repository, a server for it, and a folder to sync it to.

pub mod web;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub const CMSET: &str = env!("CARGO_BIN_EXE_cmset");

pub struct Sandbox {
    root: tempfile::TempDir,
    pub url: String,
}

pub struct Outcome {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// An empty repository, served over `git://`.
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().to_owned();
        let port = listen(move |client| {
            let mut daemon = isolated("git", &home);
            daemon.args(["daemon", "--inetd", "--export-all", "--log-destination=none"]);
            hand_over(client, daemon.arg(format!("--base-path={}", home.display())));
        });
        let sandbox = Self { root, url: format!("git://127.0.0.1:{port}/repo") };
        fs::create_dir(sandbox.path("repo")).unwrap();
        sandbox.git(&["init", "--quiet", "--initial-branch=main"]);
        sandbox
    }

    /// With one commit, in which `a` is `1`.
    pub fn with_one_file() -> Self {
        let sandbox = Self::new();
        sandbox.commit(&[("a", "1")]);
        sandbox
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    /// Runs in the repository, with the sandbox as its home and nothing of the user's.
    pub fn command(&self, program: &str) -> Command {
        let mut command = isolated(program, self.root.path());
        command.current_dir(self.path("repo"));
        command
    }

    pub fn git(&self, args: &[&str]) -> String {
        self.git_with_input(args, b"")
    }

    pub fn git_with_input(&self, args: &[&str], input: &[u8]) -> String {
        let mut git = self.command("git").args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        git.stdin.take().unwrap().write_all(input).unwrap();
        let output = git.wait_with_output().unwrap();
        assert!(output.status.success(), "git {args:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Writes a file, by its path in the sandbox.
    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.make_way(path), bytes).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// Makes a symlink, by its path in the repository.
    pub fn link(&self, path: &str, target: &str) {
        symlink(target, self.make_way(&format!("repo/{path}"))).unwrap();
    }

    fn make_way(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::remove_file(&path).ok();
        path
    }

    /// Writes the files, commits the whole working tree, and gives the sha.
    pub fn commit(&self, files: &[(&str, &str)]) -> String {
        for (path, text) in files {
            self.write(&format!("repo/{path}"), text);
        }
        self.git(&["add", "--all", "--force"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message=Change"]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Lets a client leave files out, and ask for them later.
    pub fn allow_filters(&self) {
        self.write(".gitconfig", "[uploadpack]\nallowFilter = true\nallowAnySHA1InWant = true\n");
    }

    /// Starts `cmset sync` without `--once`. Its stderr goes to the file `log`.
    pub fn start(&self, flags: &[&str]) -> Running {
        let log = fs::File::create(self.path("log")).unwrap();
        Running(self.command(CMSET).args(self.sync_args(flags)).stderr(log).spawn().unwrap())
    }

    #[track_caller]
    pub fn wait_for(&self, path: &str, text: &str) {
        eventually(&format!("{path} has {text:?}"), || self.read(path).contains(text));
    }

    /// The arguments of `cmset` that keep `out` in sync.
    pub fn sync_args(&self, flags: &[&str]) -> Vec<String> {
        let out = self.path("out");
        [&["sync", &self.url, "--to", out.to_str().unwrap()], flags].concat().into_iter().map(String::from).collect()
    }

    pub fn sync_once(&self, flags: &[&str]) -> Command {
        let mut command = self.command(CMSET);
        command.args(self.sync_args(flags)).arg("--once");
        command
    }

    /// Syncs, expects exactly these files, and gives the digest.
    #[track_caller]
    pub fn gives(&self, flags: &[&str], files: &[(&str, &str)]) -> String {
        let digest = run(&mut self.sync_once(flags)).success();
        assert_eq!(self.delivered(), files.iter().map(|(path, text)| ((*path).into(), (*text).into())).collect());
        digest
    }

    /// Expects a failure that says all of `words` and leaves the files as they were. Gives its message.
    #[track_caller]
    pub fn refuses(&self, flags: &[&str], words: &[&str]) -> String {
        let before = self.delivered();
        let message = run(&mut self.sync_once(flags)).failure(words);
        assert_eq!(self.delivered(), before);
        message
    }

    /// What an app sees in `out`.
    pub fn delivered(&self) -> BTreeMap<String, String> {
        let out = self.path("out");
        let names = files_below(&out).into_iter().map(|path| path.strip_prefix(&out).unwrap().display().to_string());
        let read = |name: &str| String::from_utf8_lossy(&fs::read(out.join(name)).unwrap()).into_owned();
        names.filter(|name| !name.starts_with("..")).map(|name| (name.clone(), read(&name))).collect()
    }

    /// Writes a new identity to `path`, from the repository, and gives its recipient.
    pub fn make_age_identity(&self, path: &str) -> String {
        run(self.command("age-keygen").args(["-o", path])).success();
        run(self.command("age-keygen").args(["-y", path])).success()
    }

    /// Writes credentials as a mounted Secret has them, and gives the flags that use them.
    pub fn credentials(&self, data: &[(&str, &str)]) -> [&'static str; 2] {
        fs::remove_dir_all(self.path("secret")).ok();
        for (key, value) in data {
            self.write(&format!("secret/{key}"), value);
        }
        ["--credentials", "../secret"]
    }
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.succeeded, "{}", self.stderr);
        self.stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn failure(self, words: &[&str]) -> String {
        assert!(!self.succeeded && self.stdout.is_empty(), "it printed {}", self.stdout);
        assert!(words.iter().all(|word| self.stderr.contains(word)), "not all of {words:?} are in: {}", self.stderr);
        self.stderr
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap_or_else(|error| panic!("install {:?}: {error}", command.get_program()));
    let (stdout, stderr) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.code().is_some() && !stderr.contains("panicked"), "{}: {stderr}", output.status);
    Outcome { succeeded: output.status.success(), stdout, stderr }
}

pub fn isolated(program: impl AsRef<std::ffi::OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home);
    command.env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Test").env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    command
}

/// Serves each connection to a loopback port on a thread of its own, and gives the port.
pub fn listen(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = std::sync::Arc::new(serve);
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            client.set_nodelay(true).ok();
            let serve = serve.clone();
            std::thread::spawn(move || serve(client));
        }
    });
    port
}

/// Runs a server for one connection, as inetd does.
pub fn hand_over(client: TcpStream, server: &mut Command) {
    server.stdin(OwnedFd::from(client.try_clone().unwrap())).stdout(OwnedFd::from(client));
    server.stderr(Stdio::null()).status().unwrap();
}

/// Follows symlinks.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Text that does not compress much.
pub fn noise(length: usize, seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

/// A process that ends with the test.
pub struct Running(pub std::process::Child);

impl Running {
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
