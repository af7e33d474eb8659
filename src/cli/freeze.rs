//! `cmset freeze` and `cmset thaw`: each writes the annotation of a set or of namespaces, and waits until the sets show it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::Patch;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::cluster::{Cluster, block_on, patch_params};
use super::flags::{ClusterArgs, reason, set_name};
use super::terminal::warn;
use crate::api::{self, ConfigMapSet, Freeze, FreezeScope, FreezeStatus, keys};
use crate::rollout::{describe_freeze, whole_seconds};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// One ConfigMapSet [default: the namespace, with all its sets]
    #[arg(value_parser = set_name)]
    set: Option<String>,
    /// Every namespace that has a set
    #[arg(short = 'A', long, conflicts_with_all = ["set", "namespace"])]
    all_namespaces: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// How long to wait until the sets' statuses show it
    #[arg(long, default_value = "30s")]
    timeout: api::Duration,
}

#[derive(clap::Args)]
pub struct FreezeArgs {
    #[command(flatten)]
    args: Args,
    /// How long, such as 2h or 72h [default: until `cmset thaw`]
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "until")]
    length: Option<api::Duration>,
    /// When it ends, with its offset from UTC, such as 2026-03-01T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Why, for `cmset status` and `cmset history`
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    text.trim()
        .parse()
        .map_err(|_| "write it with a time and an offset, like 2026-03-01T09:00:00+01:00 or 2026-03-01T08:00:00Z")
}

pub fn freeze(FreezeArgs { args, length, until, reason }: &FreezeArgs) -> anyhow::Result<()> {
    let now = Timestamp::now();
    let after = |length: api::Duration| now.checked_add(length.0).map(whole_seconds).context("--for is too long");
    let freeze =
        Freeze { reason: reason.clone().unwrap_or_default(), until: length.map(after).transpose()?.or(*until) };
    ensure!(freeze.holds_at(now), "the freeze would be over already; give a later end");
    block_on(args.apply(Some(freeze)))
}

pub fn thaw(args: &Args) -> anyhow::Result<()> {
    block_on(args.apply(None))
}

impl Args {
    fn scope(&self) -> FreezeScope {
        if self.set.is_some() { FreezeScope::Set } else { FreezeScope::Namespace }
    }

    async fn apply(&self, freeze: Option<Freeze>) -> anyhow::Result<()> {
        let cluster = self.cluster.connect().await?;
        let text = freeze.as_ref().map(serde_json::to_string).transpose()?;
        let patch = json!({"metadata": {"annotations": {keys::FREEZE: text}}});
        let earlier = self.sets(&cluster).await?;
        let own = |set: &ConfigMapSet| Some(describe_freeze(set, in_force(set).filter(|it| it.scope == self.scope())?));
        if let Some(replaced) = earlier.iter().find_map(own).filter(|_| freeze.is_some()) {
            warn(&format!("this replaces a freeze: {replaced}"));
        }
        let names = match &self.set {
            Some(set) => cluster.set(set).merge(patch).await.map(|_| vec![set.clone()])?,
            None => annotate(&cluster, self.namespaces(&cluster, &earlier, freeze.is_none()).await?, &patch).await?,
        };
        let state = match &freeze {
            Some(Freeze { until: Some(until), .. }) => format!("a freeze until {until}"),
            Some(_) => "a freeze until `cmset thaw`".into(),
            None => "no freeze".into(),
        };
        let message = match &names[..] {
            [name] => format!("{} {name} now has {state}", self.scope().as_str()),
            names => format!("namespaces {} now have {state}", names.join(", ")),
        };
        let sets = self.wait(&cluster, freeze.as_ref()).await.with_context(|| format!("{message}, but"))?;
        for set in sets.iter().filter(|_| freeze.is_none()) {
            if let Some(other) = in_force(set) {
                warn(&format!("{} stays frozen: {}", set.name_any(), describe_freeze(set, other)));
            }
        }
        self.cluster.flags.report(&message, json!({"scope": self.scope(), "names": names, "freeze": freeze}))
    }

    async fn sets(&self, cluster: &Cluster) -> anyhow::Result<Vec<ConfigMapSet>> {
        match &self.set {
            Some(set) => Ok(vec![cluster.set(set).get().await?]),
            None => cluster.list(&cluster.api_or_all(self.all_namespaces), "", Some).await,
        }
    }

    /// A thaw also covers the frozen namespaces whose sets are gone.
    async fn namespaces(
        &self,
        cluster: &Cluster,
        sets: &[ConfigMapSet],
        thaws: bool,
    ) -> anyhow::Result<BTreeSet<String>> {
        let mut names: BTreeSet<_> = sets.iter().filter_map(ResourceExt::namespace).collect();
        if !self.all_namespaces {
            if names.is_empty() && !thaws {
                warn(&format!("namespace {} has no set yet; -n names another", cluster.namespace));
            }
            return Ok([cluster.namespace.clone()].into());
        }
        if thaws {
            let frozen = |namespace: Namespace| Freeze::of(&namespace.metadata).and(namespace.metadata.name);
            names.extend(cluster.list(&Api::all(cluster.client.clone()), "", frozen).await?);
        }
        ensure!(!names.is_empty(), "there are no ConfigMapSets in this cluster");
        Ok(names)
    }

    /// Gives the sets as they then are.
    async fn wait(&self, cluster: &Cluster, freeze: Option<&Freeze>) -> anyhow::Result<Vec<ConfigMapSet>> {
        let shows_it = |set: &ConfigMapSet| match (in_force(set), freeze) {
            (Some(shown), Some(freeze)) => shown.scope != self.scope() || shown.until == freeze.until,
            (None, Some(freeze)) => !freeze.holds_at(Timestamp::now()),
            (shown, None) => shown.is_none_or(|shown| shown.scope != self.scope()),
        };
        let started = Instant::now();
        loop {
            let looked_at = Instant::now();
            let sets = self.sets(cluster).await?;
            let Some(late) = sets.iter().find(|set| !shows_it(set)) else { return Ok(sets) };
            if started.elapsed() >= self.timeout.0 {
                let (name, timeout) = (late.name_any(), self.timeout);
                bail!(
                    "the status of {name} has not shown it in {timeout}; is the controller running, and of this release?"
                );
            }
            sleep(POLL.max(looked_at.elapsed())).await;
        }
    }
}

fn in_force(set: &ConfigMapSet) -> Option<&FreezeStatus> {
    set.status.as_ref()?.freeze.as_ref()
}

/// One that is refused does not keep the others from it.
async fn annotate(cluster: &Cluster, names: BTreeSet<String>, patch: &Value) -> anyhow::Result<Vec<String>> {
    let api = Api::<Namespace>::all(cluster.client.clone());
    let params = patch_params();
    let mut refusals = Vec::new();
    for name in &names {
        let patched = async {
            match api.patch(name, &params, &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(Err(anyhow!("it does not exist"))),
                outcome => outcome.map(Ok),
            }
        };
        refusals
            .extend(cluster.call(patched).await.flatten().err().map(|error| format!("namespace {name}: {error:#}")));
    }
    let others = if refusals.len() < names.len() { "\nThe other namespaces were changed" } else { "" };
    ensure!(refusals.is_empty(), "{}{others}", refusals.join("\n"));
    Ok(names.into_iter().collect())
}
