//! A real Gitea on the node, with HTTPS, SSH, LFS and a key that signs its merges.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::git_server::{Certificates, unused_port};
use super::{Background, NODE_IP, Run, Tenant, Value, eventually, json, random_word};

pub const USER: &str = "team";

pub struct Gitea {
    _server: Background,
    folder: TempDir,
    pub ca: String,
    pub password: String,
    https_port: u16,
    ssh_port: u16,
}

impl Gitea {
    pub fn start() -> Self {
        let (folder, certificates, password) = (TempDir::new().unwrap(), Certificates::new(), random_word());
        let (https_port, ssh_port, home) = (unused_port(), unused_port(), folder.path().display().to_string());
        let settings = format!(
            "RUN_USER = nobody\nWORK_PATH = {home}\n\
             [server]\nPROTOCOL = https\nHTTP_ADDR = {NODE_IP}\nHTTP_PORT = {https_port}\nOFFLINE_MODE = true\n\
             ROOT_URL = https://{NODE_IP}:{https_port}/\nLOCAL_ROOT_URL = https://{NODE_IP}:{https_port}/\n\
             CERT_FILE = {home}/tls.crt\nKEY_FILE = {home}/tls.key\nLFS_START_SERVER = true\n\
             START_SSH_SERVER = true\nBUILTIN_SSH_SERVER_USER = git\nSSH_LISTEN_HOST = {NODE_IP}\n\
             SSH_LISTEN_PORT = {ssh_port}\nSSH_SERVER_HOST_KEYS = {home}/host\n\
             [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n\
             [cron.update_checker]\nENABLED = false\n[webhook]\nALLOWED_HOST_LIST = private\n\
             [repository.signing]\nSIGNING_FORMAT = ssh\nSIGNING_KEY = {home}/signing.pub\nSIGNING_NAME = Gitea\n\
             SIGNING_EMAIL = gitea@example.com\nMERGES = always\n"
        );
        let files = [
            ("app.ini", &settings),
            ("tls.crt", &certificates.own),
            ("tls.key", &certificates.key),
            ("ca.crt", &certificates.ca),
        ];
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        // It refuses to run as root, and another user may not reach the folder that it is installed in.
        let prepare = "for key in host signing deploy; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            cp \"$(command -v gitea)\" . && chown -R nobody .";
        Command::new("sh").args(["-ec", prepare]).current_dir(&folder).succeed();
        let gitea = |args: &[&str]| {
            let mut gitea = Command::new("setpriv");
            gitea.args([
                "--reuid=nobody",
                "--regid=nogroup",
                "--clear-groups",
                &format!("{home}/gitea"),
                "--config",
                &format!("{home}/app.ini"),
            ]);
            gitea.args(args).current_dir(&folder).env("HOME", &home).env("USER", "nobody");
            gitea
        };
        gitea(&["migrate"]).succeed();
        let account = [
            "--username",
            USER,
            "--password",
            &password,
            "--email",
            "team@example.com",
            "--must-change-password=false",
        ];
        gitea(&["admin", "user", "create"]).args(account).succeed();
        let _server = Background::start(&mut gitea(&["web"]));
        let gitea = Self { _server, folder, ca: certificates.ca, password, https_port, ssh_port };
        eventually("Gitea to answer", || gitea.curl("version").attempt());
        gitea
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{NODE_IP}:{}/{path}", self.https_port)
    }

    /// The SSH URL of the repository `config`.
    pub fn ssh_url(&self) -> String {
        format!("ssh://git@{NODE_IP}:{}/{USER}/config.git", self.ssh_port)
    }

    /// Adds an SSH key to the user, and gives the data of a Secret that logs in with it.
    pub fn add_ssh_key(&self) -> Value {
        self.post("user/keys", json!({"title": "cmset", "key": self.read("deploy.pub")})).unwrap();
        let known_hosts = format!("[{NODE_IP}]:{} {}", self.ssh_port, self.read("host.pub"));
        json!({"identity": self.read("deploy"), "known_hosts": known_hosts})
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--fail-with-body", "--max-time", "60", "--cacert"])
            .arg(self.path("ca.crt"));
        curl.args(["--user", &format!("{USER}:{}", self.password), &self.url(&format!("api/v1/{path}"))]);
        curl
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.curl(path).succeed()).unwrap()
    }

    pub fn delete(&self, path: &str) {
        self.curl(path).args(["--request", "DELETE"]).succeed();
    }

    /// Makes a private repository, with the clone in `folder` as its own.
    pub fn host(&self, name: &str, tenant: &Tenant, folder: &str) {
        let url = self.url(&format!("{USER}/{name}.git")).replace("://", &format!("://{USER}:{}@", self.password));
        self.post("user/repos", json!({"name": name, "private": true, "default_branch": "main"})).unwrap();
        tenant.repo.git(&["-C", folder, "config", "http.sslCAInfo", self.path("ca.crt").to_str().unwrap()]);
        tenant.repo.git(&["-C", folder, "config", "remote.origin.url", &url]);
    }

    /// Opens a pull request for a branch of `config`, and gives its number.
    pub fn pull_request(&self, branch: &str, title: &str) -> String {
        let request = json!({"head": branch, "base": "main", "title": title});
        let made = eventually("a pull request", || self.post(&format!("repos/{USER}/config/pulls"), request.clone()));
        serde_json::from_str::<Value>(&made).unwrap()["number"].to_string()
    }

    /// Gives the merge's sha, which the tenant's clone then has on `main`.
    pub fn merge(&self, number: &str, tenant: &Tenant) -> String {
        eventually("the merge", || {
            self.post(&format!("repos/{USER}/config/pulls/{number}/merge"), json!({"Do": "merge"}))
        });
        tenant.repo.git(&["switch", "main"]);
        tenant.repo.git(&["pull", "--ff-only", "origin", "main"]);
        tenant.repo.git(&["rev-parse", "HEAD"])
    }

    pub fn post(&self, path: &str, body: Value) -> Result<String, String> {
        self.curl(path).args(["--header", "Content-Type: application/json", "--data", &body.to_string()]).attempt()
    }
}
