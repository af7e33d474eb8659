//! The streams that keep a page up to date, as server-sent events.
//!
//! Each has its own watches, which last only while the page looks. A stream is right or it ends: at the first
//! failure it says why, and the page starts another.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Config;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Interval, MissedTickBehavior, interval, sleep};

use super::Cluster;
use super::controller::Controller;
use super::detail::{Detail, Record, Related};
use super::followers::Followers;
use super::pod;
use super::summary::Summary;
use super::watch::{Delta, Items, Optional, Watch, by_name, by_namespace_and_name};
use crate::api::{ConfigHistory, ConfigMapSet, ConfigNotifier, ConfigRepository, ConfigRevision, keys};
use crate::k8s::WithTimeout;
use crate::notification::NotifierSummary;

/// Changes within this time become one message.
const BEAT: Duration = Duration::from_millis(250);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

type Page = mpsc::Sender<Event>;

pub enum Subject {
    Sets,
    Set { namespace: String, name: String },
}

pub fn stream(cluster: Arc<Cluster>, subject: Subject, slot: OwnedSemaphorePermit) -> Response {
    let (page, mut events) = mpsc::channel(1);
    tokio::spawn(async move {
        let controller = Controller::default();
        let follow = async {
            send(&page, Event::default().event("cluster"), json!(cluster.name)).await;
            match &subject {
                Subject::Sets => follow_sets(&cluster, &controller, &page).await,
                Subject::Set { namespace, name } => follow_set(&cluster, &controller, namespace, name, &page).await,
            }
        };
        let namespace = match &subject {
            Subject::Sets => cluster.namespace.as_deref(),
            Subject::Set { namespace, .. } => Some(namespace.as_str()),
        };
        let Err(complaint) = tokio::select! {
            () = page.closed() => return,
            outcome = follow => outcome,
            outcome = controller.follow(&cluster.client) => outcome,
            outcome = probe(&cluster, namespace) => outcome,
        };
        drop((page.send(trouble(&complaint)).await, slot));
    });
    Sse::new(futures::stream::poll_fn(move |context| events.poll_recv(context).map(|it| it.map(Ok::<_, Infallible>))))
        .into_response()
}

/// A stream that only says why there is none. A page cannot read the body of an HTTP error.
pub fn refusal(complaint: &str) -> Response {
    Sse::new(futures::stream::iter([Ok::<_, Infallible>(trouble(complaint))])).into_response()
}

fn trouble(complaint: &str) -> Event {
    Event::default().event("trouble").data(json!(complaint).to_string())
}

async fn send(page: &Page, event: Event, data: Value) {
    // A page that has gone is noticed by `Page::closed`.
    drop(page.send(event.data(data.to_string())).await);
}

fn beats() -> Interval {
    let mut beats = interval(BEAT);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    beats
}

/// A watch that says nothing looks the same whether nothing changes or the network has gone.
async fn probe(cluster: &Cluster, namespace: Option<&str>) -> Result<Infallible, String> {
    let (sets, one) = (cluster.api::<ConfigMapSet>(namespace), ListParams::default().limit(1));
    loop {
        sleep(PROBE_INTERVAL).await;
        sets.list_metadata(&one).with_timeout().await.map_err(&cluster.explain)?;
    }
}

async fn follow_sets(cluster: &Cluster, controller: &Controller, page: &Page) -> Result<Infallible, String> {
    let learner = controller.clone();
    let read = move |set: DeserializeGuard<ConfigMapSet>| {
        set.0.iter().for_each(|set| learner.learn_from(set));
        Some(set.0.map_or_else(|invalid| Summary::unreadable(&invalid), |set| Summary::of(&set)))
    };
    let namespace = cluster.namespace.as_deref();
    let scope = namespace.map_or("in all namespaces".into(), |namespace| format!("in namespace {namespace}"));
    let mut sets = Watch::new(cluster.api(namespace), Config::default(), by_namespace_and_name, read);
    let (mut beats, mut told, mut first) = (beats(), Items::new(), true);
    loop {
        tokio::select! {
            outcome = sets.advance() => outcome.map_err(&cluster.explain)?,
            _ = beats.tick() => {
                let Some(sets) = sets.items.as_ref().filter(|_| !controller.is_awaited()) else { continue };
                let shown = sets.iter().map(|(key, set)| (key.clone(), set.unless_down(controller.is_down(&set.namespace))));
                let delta = Delta::since(&mut told, &shown.collect());
                if std::mem::take(&mut first) || !delta.is_empty() {
                    send(page, Event::default(), json!({"scope": scope, "sets": delta})).await;
                }
            }
        }
    }
}

fn the_set<'a>(
    sets: &'a Items<Result<ConfigMapSet, String>>,
    namespace: &str,
    name: &str,
) -> Result<&'a ConfigMapSet, String> {
    let missing =
        || format!("there is no ConfigMapSet {name} in namespace {namespace}; `cmset status -A` lists them all");
    sets.get(name).ok_or_else(missing)?.as_ref().map_err(Clone::clone)
}

async fn follow_set(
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
    let (mut beats, mut told_pods, mut told_zones, mut told) = (beats(), Items::new(), Items::new(), Value::Null);
    loop {
        let is_beat = tokio::select! {
            outcome = sets.advance() => outcome.map_err(&cluster.explain).map(|()| false),
            outcome = pods.advance(cluster) => outcome.map(|()| false),
            outcome = records.advance(cluster) => outcome.map(|()| false),
            outcome = history.advance(cluster) => outcome.map(|()| false),
            outcome = urls.advance(cluster) => outcome.map(|()| false),
            outcome = zones.advance(cluster) => outcome.map(|()| false),
            outcome = notifiers.advance(cluster) => outcome.map(|()| false),
            outcome = followers.advance(cluster), if advances => outcome.map(|()| false),
            _ = beats.tick() => Ok(true),
        }?;
        let (true, Some(sets), Some(records)) = (is_beat, &sets.items, &records.watch.items) else { continue };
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
