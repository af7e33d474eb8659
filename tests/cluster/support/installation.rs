//! Changing how cmset is installed. Only a test that runs alone may.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::{Run, api, controller, eventually, project_file};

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
        forget_scaling();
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

/// Helm refuses to change `replicas` while `kubectl scale` manages that field, as it does after some other tests.
/// `--force-conflicts` would also hide a conflict with the controller.
fn forget_scaling() {
    let deployments = api::objects(controller::NAMESPACE, "Deployment");
    eventually("kubectl's claim on the replicas to go", || {
        let Some(deployment) = deployments.list("").into_iter().find(|it| it["metadata"]["name"] == "cmset") else {
            return Ok(());
        };
        let mut metadata = deployment["metadata"].clone();
        metadata["managedFields"].as_array_mut().unwrap().retain(|manager| manager["subresource"] != "scale");
        deployments.try_patch("cmset", json!({"metadata": metadata})).map(drop)
    });
}

pub fn helm(args: &[&str]) -> Command {
    let mut command = Command::new("helm");
    command.args(["--namespace", controller::NAMESPACE]).args(args);
    command
}
