//! The stream for one set's page.

use std::convert::Infallible;

use axum::response::sse::Event;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Config;
use serde_json::{Value, json};

use super::page::{Page, send, ticks};
use crate::api::{ConfigHistory, ConfigMapSet, ConfigNotifier, ConfigRepository, ConfigRevision, keys};
use crate::notification::NotifierSummary;
use crate::ui::controller::Controller;
use crate::ui::detail::{Detail, Record, Related};
use crate::ui::followers::Followers;
use crate::ui::summary::Summary;
use crate::ui::watch::{Delta, Items, Optional, Watch, by_name};
use crate::ui::{Cluster, pod};

fn the_set<'a>(
    sets: &'a Items<Result<ConfigMapSet, String>>,
    namespace: &str,
    name: &str,
) -> Result<&'a ConfigMapSet, String> {
    let missing =
        || format!("there is no ConfigMapSet {name} in namespace {namespace}; `cmset status -A` lists them all");
    sets.get(name).ok_or_else(missing)?.as_ref().map_err(Clone::clone)
}

pub async fn follow_set(
    cluster: &Cluster,
    controller: &Controller,
    namespace: &str,
    name: &str,
    page: &Page,
) -> Result<Infallible, String> {
    let read = |set: DeserializeGuard<ConfigMapSet>| Some(set.0.map_err(|it| Summary::unreadable(&it).message));
    let named = Config::default().fields(&format!("metadata.name={name}"));
    let mut sets = Watch::new(cluster.api(Some(namespace)), named.clone(), by_name, read);
    let at_start = loop {
        sets.advance().await.map_err(&cluster.explain)?;
        if let Some(sets) = &sets.items {
            break the_set(sets, namespace, name)?.clone();
        }
    };

    controller.learn_from(&at_start);
    let mut pods = Optional::from(pod::watch(cluster, at_start.clone()));
    let read = |record: DeserializeGuard<ConfigRevision>| Record::of(record.0.ok()?);
    let labelled = Config::default().labels(&format!("{}={name}", keys::SET));
    let mut records = Optional::from(Watch::new(cluster.api(Some(namespace)), labelled, by_name, read));
    let read = |history: DeserializeGuard<ConfigHistory>| Some(history.0.ok()?.spec);
    let mut history = Optional::from(Watch::new(cluster.api(Some(namespace)), named, by_name, read));
    let read = |repository: DeserializeGuard<ConfigRepository>| Some(repository.0.ok()?.spec.url);
    let mut urls = Optional::from(Watch::new(cluster.api(Some(namespace)), Config::default(), by_name, read));
    let mut zones = Optional::from(pod::watch_zones(cluster, &at_start));
    let read = |notifier: DeserializeGuard<ConfigNotifier>| notifier.0.ok();
    let mut notifiers = Optional::from(Watch::new(cluster.api(Some(namespace)), Config::default(), by_name, read));
    let (mut followers, mut advances) = (Followers::new(cluster, namespace), false);
    let (mut ticks, mut told_pods, mut told_zones, mut told) = (ticks(), Items::new(), Items::new(), Value::Null);
    loop {
        let is_tick = tokio::select! {
            outcome = sets.advance() => outcome.map_err(&cluster.explain).map(|()| false),
            outcome = pods.advance(cluster) => outcome.map(|()| false),
            outcome = records.advance(cluster) => outcome.map(|()| false),
            outcome = history.advance(cluster) => outcome.map(|()| false),
            outcome = urls.advance(cluster) => outcome.map(|()| false),
            outcome = zones.advance(cluster) => outcome.map(|()| false),
            outcome = notifiers.advance(cluster) => outcome.map(|()| false),
            outcome = followers.advance(cluster), if advances => outcome.map(|()| false),
            _ = ticks.tick() => Ok(true),
        }?;
        let (true, Some(sets), Some(records)) = (is_tick, &sets.items, &records.watch.items) else { continue };
        let (Some(histories), Some(urls)) = (&history.watch.items, &urls.watch.items) else { continue };
        let set = the_set(sets, namespace, name)?;
        controller.learn_from(set);
        advances = set.spec.advance.is_some();
        if controller.is_awaited() {
            continue;
        }
        if set.spec.selector != at_start.spec.selector {
            return Err(format!("{name} was replaced by a set that selects other pods"));
        }
        if pod::zone_label(set) != pod::zone_label(&at_start) {
            return Err(format!("the steps of {name} now go by another label"));
        }
        // Thousands of pods take seconds to list, and the rest of the page does not wait for them.
        let delta = pods.watch.items.as_ref().map(|pods| Delta::since(&mut told_pods, pods));
        let zone_delta = zones.watch.items.as_ref().map(|zones| Delta::since(&mut told_zones, zones));
        let zone_delta = zone_delta.filter(|delta| !delta.is_empty());
        let related = Related {
            records,
            history: history.refused.as_ref().map_or(Ok(histories.get(name)), Err),
            repository_url: set.spec.source.git.as_ref().and_then(|git| urls.get(&git.repository)),
            promotion: followers.promotion(set),
            notifiers: NotifierSummary::all_for(set, notifiers.watch.items.iter().flat_map(Items::values)),
            controller_is_down: controller.is_down(namespace),
            owner: controller.service(namespace).owner,
        };
        let has_stages = set.spec.rollout.stage_label().is_some();
        let state = json!({
            "set": Detail::of(set, related, &cluster.flags),
            "podsListed": delta.is_some(),
            "podsTrouble": pods.refused,
            "zoneLabel": pod::zone_label(set),
            "zonesHidden": has_stages && zones.refused.is_some(),
        });
        if state != told || zone_delta.is_some() || delta.as_ref().is_some_and(|delta| !delta.is_empty()) {
            told = state;
            let mut message = told.clone();
            (message["pods"], message["zones"]) = (json!(delta), json!(zone_delta));
            send(page, Event::default(), message).await;
        }
    }
}
