//! `cmset doctor`: what is in the way, with its cure. It only reads, and makes dry runs.

mod crds;
mod finding;
mod installation;
mod owner;
mod refusal;
mod rights;
mod secrets;
mod set;
mod workloads;

use anyhow::ensure;
use serde_json::json;

use self::finding::{Finding, Verdict};
use super::cluster::{Cluster, block_on};
use super::flags::{ClusterArgs, set_name};
use super::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Also check this ConfigMapSet: its source, its Secrets, and a pod of each workload that it selects
    #[arg(value_parser = set_name)]
    set: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let findings = block_on(async {
        Ok(match args.cluster.connect().await {
            Ok(cluster) => examine(&cluster, args.set.as_deref()).await,
            Err(error) => vec![Finding::failure("cluster", &error)],
        })
    })?;
    let problems = findings.iter().filter(|finding| finding.result == Verdict::Problem).count();
    terminal::print(&match args.cluster.flags.wants_json() {
        true => terminal::json(&json!({"ok": problems == 0, "checks": findings}))?,
        false => findings.iter().map(Finding::line).collect(),
    })?;
    ensure!(problems == 0, "{problems} of {} checks found something in the way", findings.len());
    Ok(())
}

async fn examine(cluster: &Cluster, set: Option<&str>) -> Vec<Finding> {
    let mut findings = match installation::kubernetes(cluster).await {
        Ok(finding) => vec![finding],
        Err(error) => return vec![Finding::failure("cluster", &error)],
    };
    let (crds, rights, mut installation) =
        tokio::join!(crds::check(cluster), rights::check(cluster), installation::check(cluster));
    let has =
        |all: &[Finding], check: &str, result: Verdict| all.iter().any(|it| it.check == check && it.result == result);
    if let Some(set) = set.filter(|_| has(&installation, "webhook", Verdict::Skipped))
        && let Some(finding) = installation.iter_mut().find(|it| it.check == owner::CHECK)
        && let Some(from_leases) = owner::from_leases(cluster, set).await
    {
        *finding = from_leases;
    }
    let is_silent =
        has(&installation, "webhook", Verdict::Problem) || has(&installation, owner::CHECK, Verdict::Problem);
    findings.extend([crds, rights].into_iter().chain(installation));
    if let Some(set) = set {
        findings.extend(set::check(cluster, set).await.into_iter().map(|finding| match finding.check {
            // These repeat what the controller wrote, and it may be gone.
            check @ ("repository" | "set" | "advance" | "notifier") if is_silent && finding.result == Verdict::Ok => {
                Finding::skipped(check, "its status is good, but may be old, as the controller does not answer")
            }
            _ => finding,
        }));
    }
    findings
}
