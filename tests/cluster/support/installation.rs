//! Changing how cmset is installed. Only a test that runs alone may.

use std::path::Path;
use std::process::Command;

use super::{Run, controller, project_file};

/// Puts the installation back as it was when dropped, even after a failure, so that later tests have one.
pub struct Installation {
    values: String,
}

impl Installation {
    pub fn restore_on_drop() -> Self {
        Self { values: helm(&["get", "values", "cmset", "--output=yaml"]).succeed() }
    }

    /// `settings` are more arguments for Helm.
    pub fn upgrade(&self, settings: &[&str]) -> Result<String, String> {
        self.install(&project_file("deploy/helm/cmset"), settings)
    }

    pub fn install(&self, chart: &Path, settings: &[&str]) -> Result<String, String> {
        // Helm refuses to take the field back from `kubectl scale` unless they agree. There may be no Deployment.
        let _ = controller::kubectl(&["scale", "deployment/cmset", "--replicas=2"]).attempt();
        let mut command = helm(&["upgrade", "--install", "cmset", "--values=-"]);
        command.arg(chart).args(settings).input(&self.values).attempt()?;
        controller::kubectl(&["rollout", "status", "deployment/cmset", "--timeout=90s"]).attempt()
    }

    pub fn uninstall(&self) {
        helm(&["uninstall", "cmset"]).succeed();
        controller::wait_until_gone();
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        let restored = self.upgrade(&[]);
        if !std::thread::panicking() {
            restored.unwrap();
            controller::leader();
        }
    }
}

pub fn helm(args: &[&str]) -> Command {
    let mut command = Command::new("helm");
    command.args(["--namespace", controller::NAMESPACE]).args(args);
    command
}
