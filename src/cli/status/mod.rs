//! `cmset status`: who runs what, what a rollout is waiting for, and what to run next.

mod checks;
mod detail;
mod overview;
mod promotions;
mod render;
mod summary;
mod survey;

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};

pub use self::survey::Args;
use self::survey::{Found, Survey};
use super::cluster::{Cluster, block_on};
use super::terminal::{self, is_screen};
use crate::api::{ConfigMapSet, ConfigNotifier};
use crate::inject::PodSummary;
use crate::liveness::{self, Liveness, Service};
use crate::notification::NotifierSummary;
use crate::rollout::{advise, shell_word};

const REFRESH: Duration = Duration::from_secs(1);

pub fn run(args: &Args) -> anyhow::Result<()> {
    block_on(async {
        let contexts: Vec<_> =
            if args.context.is_empty() { vec![None] } else { args.context.iter().map(Some).collect() };
        let mut clusters = Vec::new();
        for context in contexts {
            clusters.push((context, args.flags.connect(context.map(String::as_str)).await?));
        }
        let mut shown = None;
        loop {
            let started = Instant::now();
            let survey = survey(args, &clusters).await;
            // A watch rides out failures, once it has shown that it can work.
            ensure!(shown.is_some() || !survey.answered.is_empty(), "{}", survey.errors.join("\nerror: "));
            if let (Some(name), None, [], []) = (&args.set, &shown, &survey.sets[..], &survey.errors[..]) {
                let place = if args.all_namespaces { "any namespace" } else { "the namespace" };
                bail!("there is no ConfigMapSet {name} in {place} of any of these contexts");
            }
            if let Some(sha) =
                args.commit.as_ref().filter(|_| !args.watch && survey.promotions.is_empty() && survey.errors.is_empty())
            {
                let wider = if args.all_namespaces { "" } else { ", or -A for all namespaces" };
                bail!(
                    "no set here names commit {sha:.7} among its last changes; give the commit that a pull request was merged as{wider}, or see `cmset history`"
                );
            }
            let text = match args.flags.wants_json() {
                true => terminal::json(&survey)?,
                false => render::survey(args, &survey, Timestamp::now()),
            };
            if !args.watch {
                terminal::print(&text)?;
                ensure!(survey.errors.is_empty(), "not everything could be read");
                return Ok(());
            }
            if shown.as_ref() != Some(&text) {
                let redraws = is_screen(&std::io::stdout()) && !args.flags.wants_json();
                terminal::print(&if redraws { format!("\x1b[H\x1b[2J{text}") } else { format!("{text}\n") })?;
            }
            shown = Some(text);
            // Listing thousands of pods takes a while, and must not keep the API server busy.
            tokio::time::sleep(REFRESH.max(started.elapsed() * 4)).await;
        }
    })
}

async fn survey(args: &Args, clusters: &[(Option<&String>, Cluster)]) -> Survey {
    let mut survey = Survey::default();
    let answers = join_all(clusters.iter().map(|(_, cluster)| sets(args, cluster, clusters.len() > 1))).await;
    for ((context, cluster), answer) in clusters.iter().zip(answers) {
        let mut note = |error: anyhow::Error| match context {
            Some(context) => survey.errors.push(format!("{context}: {error:#}")),
            None => survey.errors.push(format!("{error:#}")),
        };
        let Ok(sets) = answer.map_err(&mut note) else { continue };
        let in_detail = args.set.is_some() && sets.len() == 1 && clusters.len() == 1;
        let namespaces = sets.iter().filter_map(ResourceExt::namespace).collect();
        let controller = sets.iter().find_map(|set| set.status.as_ref()?.controller_namespace.as_deref());
        let services = liveness::look(&cluster.client, controller, namespaces).await;
        let notifiers = notifiers(args, cluster).await;
        for set in sets {
            let Service { liveness: controller, owner } =
                services.get(&set.namespace().unwrap_or_default()).cloned().unwrap_or_default();
            let pods = if in_detail { pods(cluster, &set).await.map_err(&mut note).ok() } else { None };
            let mut next = advise(&set, context.map(String::as_str), controller == Liveness::Down);
            next.command.extend(args.flags.kubeconfig_words().iter().map(|word| format!(" {}", shell_word(word))));
            survey.sets.push(Found {
                context: context.cloned(),
                namespace: set.namespace().unwrap_or_default(),
                name: set.name_any(),
                status: set.status.clone().unwrap_or_default(),
                pods,
                controller,
                owner,
                notifiers: NotifierSummary::all_for(&set, &notifiers),
                next,
                set,
            });
        }
        survey.answered.push(context.cloned().unwrap_or_default());
    }
    survey.sets.sort_by(|one, other| (&one.name, &one.namespace).cmp(&(&other.name, &other.namespace)));
    let differing = survey.groups(args).filter(|group| {
        let content = |found: &Found| (found.status.target_revision.clone(), found.status.stable_revision.clone());
        group.len() < survey.answered.len() || group.iter().any(|found| content(found) != content(&group[0]))
    });
    survey.differences = differing.map(|group| format!("{}/{}", group[0].namespace, group[0].name)).collect();
    survey.promotions = promotions::find(args, clusters, &survey.sets).await;
    survey
}

/// None where the user may not list them, or the cluster has no such kind.
async fn notifiers(args: &Args, cluster: &Cluster) -> Vec<ConfigNotifier> {
    cluster.list(&cluster.api_or_all(args.all_namespaces), "", Some).await.unwrap_or_default()
}

async fn sets(args: &Args, cluster: &Cluster, is_one_of_many: bool) -> anyhow::Result<Vec<ConfigMapSet>> {
    let api = cluster.api_or_all::<ConfigMapSet>(args.all_namespaces);
    match &args.set {
        Some(name) if !args.all_namespaces && !is_one_of_many => Ok(vec![cluster.set(name).get().await?]),
        name => {
            let wanted = |set: &ConfigMapSet| name.is_none() || set.metadata.name == *name;
            let sets = cluster.list(&api, "", |set| Some(set).filter(wanted)).await?;
            if let Some(name) = name.as_ref().filter(|_| !is_one_of_many) {
                ensure!(!sets.is_empty(), "there is no ConfigMapSet {name} in any namespace");
            }
            Ok(sets)
        }
    }
}

async fn pods(cluster: &Cluster, set: &ConfigMapSet) -> anyhow::Result<Vec<PodSummary>> {
    let api = Api::<Pod>::namespaced(cluster.client.clone(), &set.namespace().unwrap_or_default());
    cluster.list(&api, &set.spec.selector.to_string(), |pod| PodSummary::of(&pod, set)).await
}
