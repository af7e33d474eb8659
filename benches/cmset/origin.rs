//! The git server as every side reaches it: over HTTPS, with a private CA and a login.

use std::path::PathBuf;
use std::process::Command;

use base64::prelude::*;
use tempfile::TempDir;

use crate::replicas::service_ip;
use crate::support::objects::credential;
use crate::support::*;

pub const USER: &str = "bench";
pub const PASSWORD: &str = "the-password";
const HOOK_TOKEN: &str = "the hook's secret";

pub struct Origin<'a> {
    pub tenant: &'a Tenant,
    pub url: String,
    ca: String,
    folder: TempDir,
}

impl<'a> Origin<'a> {
    /// Serves the tenant's repository, and makes its ConfigRepository.
    pub fn serve(tenant: &'a Tenant) -> Self {
        let (url, ca) = tenant.repo.over_https_for(Some(&format!("{USER}:{PASSWORD}")));
        let origin = Self { tenant, url, ca, folder: TempDir::new_in("/dev/shm").unwrap() };
        std::fs::write(origin.ca_file(), &origin.ca).and(std::fs::create_dir(origin.no_cas())).unwrap();
        origin.declare_in(tenant);
        origin
    }

    pub fn declare_in(&self, tenant: &Tenant) {
        tenant.apply(credential("hook", json!({"token": HOOK_TOKEN})));
        tenant.apply(credential("git", json!({"username": USER, "password": PASSWORD, "ca.crt": self.ca})));
        let (git, hook) = (json!({"name": "git"}), json!({"secretRef": {"name": "hook"}}));
        tenant.apply_repository(
            json!({"url": self.url, "secretRef": git, "interval": "1h", "timeout": "5m", "pushHook": hook}),
        );
    }

    pub fn ca_file(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    /// An empty folder. Beside the CA that it is given, git would load the system's folder of them.
    pub fn no_cas(&self) -> PathBuf {
        self.folder.path().join("no-cas")
    }

    /// A shallow clone in memory, whose git is as quick as settings make it.
    pub fn shallow_clone(&self) -> Clone<'_> {
        let clone = Clone { origin: self, folder: TempDir::new_in("/dev/shm").unwrap() };
        clone.git(&["clone", "--quiet", "--depth=1", "--branch=main", &self.url, "."]).succeed();
        clone
    }
}

pub struct Clone<'a> {
    origin: &'a Origin<'a>,
    pub folder: TempDir,
}

impl Clone<'_> {
    pub fn git(&self, args: &[&str]) -> Command {
        let login =
            format!("http.extraHeader=Authorization: Basic {}", BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}")));
        let mut git = Command::new("git");
        git.env("GIT_SSL_CAINFO", self.origin.ca_file()).env("GIT_SSL_CAPATH", self.origin.no_cas());
        git.current_dir(self.folder.path()).args(["-c", &login, "-c", "maintenance.auto=false"]).args(args);
        git
    }
}

/// A push hook. It goes through the Service, and so to any replica.
pub struct Hook(String);

impl Hook {
    pub fn of(tenant: &Tenant) -> Self {
        Self(format!("http://{}/hooks/{}/config", service_ip("cmset-hooks"), tenant.namespace))
    }

    pub fn call(&self) {
        assert_eq!(http::post(&self.0, &[("X-Gitlab-Token", HOOK_TOKEN)], "{}").0, 200);
    }
}
