//! How far commits have come, across namespaces and clusters.

use std::collections::BTreeMap;

use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::survey::{Args, Found};
use crate::api::{ConfigMapSet, ConfigRepository};
use crate::cli::cluster::Cluster;
use crate::cli::terminal::{Row, Style, plain, printable, table};
use crate::git::repository_of;
use crate::promotion::{ADVANCED, ON_TRIAL, Place, Promotion, State, trace};
use crate::revision::one_line;

/// Of the sets that advance a branch; or with `--commit`, of each set that names it.
pub async fn find(args: &Args, clusters: &[(Option<&String>, Cluster)], found: &[Found]) -> Vec<Promotion> {
    let is_asked = |found: &&Found| args.commit.is_some() || found.set.spec.advance.is_some();
    if !found.iter().any(|found| is_asked(&found)) {
        return Vec::new();
    }
    let mut listed = Vec::new();
    for (context, cluster) in clusters {
        let repositories: Vec<ConfigRepository> = visible(cluster).await;
        let urls: BTreeMap<_, _> =
            repositories.iter().map(|it| ((it.namespace(), it.name_any()), repository_of(&it.spec.url))).collect();
        for set in visible::<ConfigMapSet>(cluster).await {
            let url = set
                .spec
                .source
                .git
                .as_ref()
                .and_then(|git| urls.get(&(set.namespace(), git.repository.clone()))?.clone());
            listed.push((context.filter(|_| clusters.len() > 1), set, url));
        }
    }
    let all: Vec<Place> = listed
        .iter()
        .map(|(context, set, url)| Place { context: context.map(String::as_str), set, repository: url.clone() })
        .collect();
    let is_it = |place: &Place, found: &Found| {
        place.set.uid() == found.set.uid()
            && place.context.is_none_or(|context| Some(context) == found.context.as_deref())
    };
    let asked = all.iter().filter(|place| found.iter().filter(is_asked).any(|found| is_it(place, found)));
    let traced: Vec<_> = asked.filter_map(|place| Some((place, trace(place, args.commit.as_deref(), &all)?))).collect();
    // A set that follows another is among the stages of that one.
    let is_covered = |place: &Place, commit| {
        traced.iter().any(|(other, its)| place.follows(other) && !other.follows(place) && its.commit == commit)
    };
    let covered: Vec<bool> =
        traced.iter().map(|(place, promotion)| is_covered(place, promotion.commit.clone())).collect();
    traced.into_iter().zip(covered).filter(|(_, is_covered)| !is_covered).map(|((_, promotion), _)| promotion).collect()
}

/// In all namespaces, or in the one at hand if that is all that the user may list.
async fn visible<K>(cluster: &Cluster) -> Vec<K>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + std::fmt::Debug,
{
    match cluster.list(&Api::all(cluster.client.clone()), "", Some).await {
        Ok(all) => all,
        Err(_) => cluster.list(&cluster.api(), "", Some).await.unwrap_or_default(),
    }
}

fn style(state: State) -> (Style, &'static str) {
    match state {
        State::Done => (Style::Green, "yes"),
        State::Now => (Style::Yellow, "under way"),
        State::Later => (Style::Faint, "no"),
        State::Failed => (Style::Red, "failed"),
    }
}

fn heading(promotion: &Promotion) -> String {
    let change = format!(" ({}, by {})", one_line(&promotion.subject, 60), promotion.author);
    format!("Commit {}{}", promotion.commit.short(), if promotion.author.is_empty() { "" } else { &change })
}

pub fn detail(promotion: &Promotion) -> String {
    let row = |stage: &crate::promotion::Stage| -> Row {
        let (style, word) = style(stage.state);
        vec![plain(stage.name), plain(&stage.place), (style, word.into()), plain(one_line(&stage.message, 200))]
    };
    let mut rows: Vec<Row> = promotion.stages.iter().map(row).collect();
    if promotion.stages.last().is_some_and(|last| last.name == ADVANCED) {
        let hint = "no set in sight follows that branch; --context adds a cluster";
        rows.push(vec![plain("stable"), plain(""), (Style::Faint, "unknown".into()), plain(hint)]);
    }
    format!("{}\n{}", printable(&heading(promotion)), table(&["STAGE", "WHERE", "REACHED", "NOTE"], &rows))
}

/// The first stage that it has not passed, unless the set's own state tells of that.
pub fn line(promotion: &Promotion) -> Option<String> {
    let stage = promotion.stages.iter().find(|stage| stage.state != State::Done)?;
    let state = match (stage.name, stage.state) {
        (_, State::Failed) => format!("has failed in {}", stage.place),
        (ADVANCED, _) => format!("has not reached {}", stage.place),
        _ => format!("is not stable in {} yet", stage.place),
    };
    let why = if stage.message.is_empty() { String::new() } else { format!(": {}", one_line(&stage.message, 200)) };
    (stage.name != ON_TRIAL).then(|| style(stage.state).0.paint(&format!("{} {state}{why}", heading(promotion))) + "\n")
}
