//! The flags that cluster commands share with kubectl, and the cluster and set that they name.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::Value;

use super::cluster::{Cluster, SetClient, block_on};
use super::terminal::{self, printable};
use crate::api::{MAX_REASON, is_commit_prefix, is_object_name};

/// kubectl's flags, but for `--context`, which `status` takes several times.
#[derive(clap::Args)]
pub struct Flags {
    /// The namespace [default: the context's]
    #[arg(short, long, value_parser = set_name)]
    pub namespace: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Print for a program instead of a person
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
}

/// Names one cluster.
#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The kubeconfig context to use
    #[arg(long)]
    pub context: Option<String>,
    #[command(flatten)]
    pub flags: Flags,
}

/// Names one set in one cluster.
#[derive(clap::Args)]
pub struct SetArgs {
    /// The ConfigMapSet
    #[arg(value_parser = set_name)]
    pub set: String,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

/// For the commands that change a set and then wait for the controller.
#[derive(clap::Args)]
pub struct ChangeArgs {
    #[command(flatten)]
    pub target: SetArgs,
    /// How long to wait for the controller's answer
    #[arg(long, default_value = "30s")]
    pub timeout: crate::api::Duration,
    /// Why, for `cmset history`
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    pub reason: Option<String>,
}

pub fn reason(text: &str) -> Result<String, String> {
    (text.len() <= MAX_REASON)
        .then(|| text.to_owned())
        .ok_or_else(|| format!("the history keeps at most {MAX_REASON} bytes; shorten it"))
}

pub fn set_name(text: &str) -> Result<String, String> {
    let valid = text.len() <= 63 && is_object_name(text);
    valid
        .then(|| text.to_owned())
        .ok_or_else(|| "a name is up to 63 lowercase letters and digits, with - and . between them".into())
}

pub fn sha(text: &str) -> Result<String, &'static str> {
    let cure = "give 7 to 40 hex digits; `git rev-parse` finds them for a branch or a tag";
    is_commit_prefix(text).then(|| text.to_ascii_lowercase()).ok_or(cure)
}

/// kubectl takes its flags before the command too. This moves the command in front of them.
pub fn command_first(mut args: Vec<OsString>) -> Vec<OsString> {
    const NAMES: [&str; 6] = ["-n", "--namespace", "--context", "--kubeconfig", "-o", "--output"];
    let mut at = 1;
    while let Some(word) = args.get(at).map(|word| word.to_string_lossy()) {
        if !word.starts_with('-') {
            args[1..=at].rotate_right(1);
            break;
        }
        match NAMES.iter().find_map(|name| word.strip_prefix(name)) {
            Some("") => at += 2,
            Some(_) => at += 1,
            None => break,
        }
    }
    args
}

impl Flags {
    pub fn new(namespace: Option<String>, kubeconfig: Option<PathBuf>) -> Self {
        Self { namespace, kubeconfig, output: None }
    }

    pub fn wants_json(&self) -> bool {
        self.output.is_some()
    }

    /// Prints `message`, or with `-o json` prints `details` with the message added.
    pub fn report(&self, message: &str, mut details: Value) -> anyhow::Result<()> {
        details["message"] = message.into();
        terminal::print(&if self.wants_json() { terminal::json(&details)? } else { printable(message) + "\n" })
    }

    /// `--kubeconfig` as a suggested command needs it, in whatever folder that is run.
    pub fn kubeconfig_words(&self) -> Vec<String> {
        let Some(path) = &self.kubeconfig else { return Vec::new() };
        vec!["--kubeconfig".into(), std::path::absolute(path).as_ref().unwrap_or(path).display().to_string()]
    }

    pub async fn connect(&self, context: Option<&str>) -> anyhow::Result<Cluster> {
        const CURE: &str = "no cluster to talk to; check --kubeconfig, $KUBECONFIG and --context";
        let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
        let mut config = match &self.kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(|error| anyhow!("{CURE}: {error}"))?;
                Config::from_custom_kubeconfig(file, &options).await
            }
            None => Config::from_kubeconfig(&options).await,
        }
        .or_else(|error| {
            // Only someone who named no cluster means the one that this pod runs in.
            let named = self.kubeconfig.is_some() || context.is_some() || std::env::var_os("KUBECONFIG").is_some();
            (!named).then(Config::incluster).and_then(Result::ok).ok_or_else(|| anyhow!("{CURE}: {error}"))
        })?;
        config.default_retry = false;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let server = config.cluster_url.to_string();
        let client = Client::try_from(config).context("the kubeconfig's credentials cannot be used")?;
        Ok(Cluster { client, namespace, server })
    }
}

impl ClusterArgs {
    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        self.flags.connect(self.context.as_deref()).await
    }
}

impl SetArgs {
    /// Runs a command against the set.
    pub fn run<T>(&self, command: impl AsyncFnOnce(&SetClient) -> anyhow::Result<T>) -> anyhow::Result<T> {
        block_on(async { command(&self.cluster.connect().await?.set(&self.set)).await })
    }

    pub fn wants_json(&self) -> bool {
        self.cluster.flags.wants_json()
    }

    /// As `Flags::report`, with the set's name among the details.
    pub fn report(&self, message: &str, mut details: Value) -> anyhow::Result<()> {
        details["set"] = self.set.as_str().into();
        self.cluster.flags.report(message, details)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_flags_may_come_before_the_command() {
        let moved = |line: &str| command_first(line.split(' ').map(Into::into).collect()).join(" ".as_ref());
        assert_eq!(
            moved("cmset -n status --context=eu -ojson diff web"),
            "cmset diff -n status --context=eu -ojson web"
        );
        for line in ["cmset", "cmset -n", "cmset --help status", "cmset status -n shop web"] {
            assert_eq!(moved(line), line);
        }
    }

    #[test]
    fn a_name_cannot_address_another_object() {
        assert_eq!(set_name("web-2.eu").as_deref(), Ok("web-2.eu"));
        for name in ["", "..", "web/status", "web?watch=1", "Web"] {
            assert!(set_name(name).is_err(), "{name}");
        }
    }
}
