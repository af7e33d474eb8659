//! Carries out the steps of one pod's restarts in place, and opens its readiness gate.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::evictions::{self, EVICTION_RETRY};
use super::{RETRY, Term};
use crate::api::{Strategy, keys};
use crate::controller::notify::{Topic, until};
use crate::controller::pod::PodInfo;
use crate::inject::RELOADER;
use crate::k8s::{Key, WithTimeout, error_message, has_code};
use crate::protocol::SILENCE;
use crate::restart::{self, Due, Record, Step};
use crate::rollout::Replacement;

pub async fn run(term: &Term, key: &Key) {
    let context = &term.context;
    let mut listener = context.notifications.listen([Topic::Pod(key.clone()), Topic::Reports(key.clone())]);
    let mut first_eviction = true;
    while let Some(pod) = context.pods.get(key) {
        // A restart that is owed waits for its set to come back.
        pod.injection.sets().for_each(|set| listener.add(Topic::Existence(key.sibling(set))));
        let requeue_after = if pod.terminating || pod.finished || !term.is_current() {
            None
        } else {
            let due = due(term, &pod);
            let connected =
                Some(term.is_connected(&pod)).filter(|connected| *connected || term.began.elapsed() > SILENCE);
            let step = restart::step(&pod.subject(connected), &due, Timestamp::now());
            // Boxed, or each pod's task would have room for a whole Pod all its life.
            Box::pin(take(term, &pod, &due, step, &mut first_eviction)).await.unwrap_or_else(|error| {
                if !has_code(&error, 409) && !has_code(&error, 404) {
                    tracing::warn!(%error, "cannot update pod {key} for a restart");
                }
                Some(RETRY)
            })
        };
        listener.wait_at_most(requeue_after).await;
    }
}

fn due(term: &Term, pod: &PodInfo) -> Vec<Due> {
    let set_reports = term.set_reports(pod).unwrap_or_default();
    let swaps = set_reports.into_iter().filter_map(|(set, set_report)| Some((set_report.restart_for?, set)));
    let due = swaps.filter_map(|(swapped_at, name)| {
        let load = term.context.sets.get(&pod.key.sibling(&name))?.spec.load.clone();
        let containers: BTreeSet<&str> = match load.strategy {
            Strategy::RestartReloaderContainer => BTreeSet::from([RELOADER]),
            _ => pod.injection.mounting(&name),
        };
        let containers = containers.into_iter().map(str::to_owned).collect();
        Some(Due { set: name, swapped_at, containers, drain: load.drain.unwrap_or_default().0 })
    });
    due.collect()
}

/// Returns how long to wait if the pod does not change.
async fn take(
    term: &Term,
    pod: &PodInfo,
    due: &[Due],
    step: Step,
    first_eviction: &mut bool,
) -> Result<Option<Duration>, kube::Error> {
    let events = &term.context.events;
    let unsettled = term.context.pods.unsettled_for();
    match step {
        // Its Services may not have heard that it is drained.
        Step::Retag { .. } if !unsettled.is_zero() && pod.record.is_draining() => return Ok(Some(unsettled)),
        Step::Wait(time) => return Ok(time.map(until)),
        Step::Record { record, in_service } => write_record(term, pod, &record, in_service).await?,
        Step::Retag { record, images } => match write_images(term, pod, &record, &images).await {
            Ok(()) => {
                let names: Vec<&str> = images.keys().map(String::as_str).collect();
                events.emit(pod.reference(), false, "Restarting", &format!("restarting {} in place", names.join(", ")));
            }
            // An admission policy does not allow the image.
            Err(error) if [400, 403, 422].iter().any(|code| has_code(&error, *code)) => {
                let reason = crate::revision::one_line(
                    &format!("the new image string was refused: {}", error_message(&error)),
                    300,
                );
                if let Step::Record { record, in_service } =
                    restart::cannot_restart(&pod.subject(None), &due.iter().collect::<Vec<_>>(), &reason)
                {
                    write_record(term, pod, &record, in_service).await?;
                }
            }
            Err(error) => return Err(error),
        },
        Step::Evict { reason } => {
            let how = if pod.containers_ready { Replacement::Evict } else { Replacement::Delete };
            let why = format!("since it cannot be restarted in place: {reason}");
            evictions::remove(term, pod, how, &why, std::mem::take(first_eviction)).await;
            return Ok(Some(EVICTION_RETRY));
        }
    }
    Ok(None)
}

/// The resourceVersion makes each step a compare-and-swap, so anyone else's change of an image wins.
fn metadata(pod: &PodInfo, record: &Record) -> Value {
    let mut metadata = json!({"resourceVersion": pod.resource_version});
    if *record != pod.record {
        metadata["annotations"] = json!({keys::RESTART: json!(record).to_string()});
    }
    metadata
}

async fn write_record(term: &Term, pod: &PodInfo, record: &Record, in_service: bool) -> Result<(), kube::Error> {
    let api = term.context.api::<Pod>(&pod.key.namespace);
    let mut patch = json!({"metadata": metadata(pod, record)});
    let params = PatchParams::default();
    let written = if pod.subject(None).in_service.is_some_and(|now| now != in_service) {
        // The status subresource takes annotations too, so no pod is drained without its record.
        let (status, reason) = if in_service { ("True", "InService") } else { ("False", "Draining") };
        let condition = json!({"type": keys::IN_SERVICE, "status": status, "reason": reason, "lastTransitionTime": Time(Timestamp::now())});
        patch["status"] = json!({"conditions": [condition]});
        api.patch_status(&pod.key.name, &params, &Patch::Strategic(patch)).with_timeout().await?
    } else {
        api.patch(&pod.key.name, &params, &Patch::Strategic(patch)).with_timeout().await?
    };
    term.context.pods.wrote(written);
    if let Some(reason) = record.skipped.as_ref().filter(|_| pod.record.skipped.is_none()) {
        term.context.events.emit(
            pod.reference(),
            true,
            "RestartSkipped",
            &format!("the app still runs older config: {reason}"),
        );
    }
    Ok(())
}

pub async fn write_images(
    term: &Term,
    pod: &PodInfo,
    record: &Record,
    images: &BTreeMap<String, String>,
) -> Result<(), kube::Error> {
    let mut lists: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for (name, image) in images {
        lists.entry(pod.list_of(name)).or_default().push(json!({"name": name, "image": image}));
    }
    let patch = Patch::Strategic(json!({"metadata": metadata(pod, record), "spec": lists}));
    let api = term.context.api::<Pod>(&pod.key.namespace);
    term.context.pods.wrote(api.patch(&pod.key.name, &PatchParams::default(), &patch).with_timeout().await?);
    Ok(())
}
