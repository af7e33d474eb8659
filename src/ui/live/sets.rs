//! The stream for the list of sets.

use std::convert::Infallible;

use axum::response::sse::Event;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Config;
use serde_json::json;

use super::page::{Page, send, ticks};
use crate::api::ConfigMapSet;
use crate::ui::Cluster;
use crate::ui::controller::Controller;
use crate::ui::summary::Summary;
use crate::ui::watch::{Delta, Items, Watch, by_namespace_and_name};

pub async fn follow_sets(cluster: &Cluster, controller: &Controller, page: &Page) -> Result<Infallible, String> {
    let learner = controller.clone();
    let read = move |set: DeserializeGuard<ConfigMapSet>| {
        set.0.iter().for_each(|set| learner.learn_from(set));
        Some(set.0.map_or_else(|invalid| Summary::unreadable(&invalid), |set| Summary::of(&set)))
    };
    let namespace = cluster.namespace.as_deref();
    let scope = namespace.map_or("in all namespaces".into(), |namespace| format!("in namespace {namespace}"));
    let mut sets = Watch::new(cluster.api(namespace), Config::default(), by_namespace_and_name, read);
    let (mut ticks, mut told, mut first) = (ticks(), Items::new(), true);
    loop {
        tokio::select! {
            outcome = sets.advance() => outcome.map_err(&cluster.explain)?,
            _ = ticks.tick() => {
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
