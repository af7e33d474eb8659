//! Turns a plan's assignments into each reloader's desired state.

use std::sync::Arc;

use kube::ResourceExt;

use crate::api::{ConfigMapSet, Header, HttpLoad, Strategy};
use crate::controller::delivery::{Desired, Waiting};
use crate::controller::index::Credentials;
use crate::controller::reconcile::snapshot::{ObservedPod, PodSnapshot};
use crate::k8s::Key;
use crate::protocol::{DesiredState, HttpCall, ReloadAction};
use crate::rollout::Plan;

/// The names of the Secrets that the set's reload call reads.
pub fn secrets(set: &ConfigMapSet) -> impl Iterator<Item = &str> {
    let headers = set.spec.load.http.iter().flat_map(|http| &http.headers);
    headers.filter_map(|header| Some(header.value_from.as_ref()?.secret_key_ref.name.as_str()))
}

/// For each pod that has one.
pub fn of_pods<'a>(
    set: &ConfigMapSet,
    snapshot: &'a PodSnapshot,
    plan: &Plan,
    action: &ReloadAction,
) -> Vec<(&'a ObservedPod, Desired)> {
    let name = set.name_any();
    let decrypts = set.spec.decryption.is_some();
    let switching = next_to_switch(set, snapshot);
    let mut all = Vec::new();
    for observed in &snapshot.pods {
        let pod = &observed.state;
        // Its restart calls for another plan, which gives it the revision then. Going back need not wait.
        let planned = plan.assignments.get(&pod.name).filter(|planned| {
            !observed.must_restart_first
                || observed.outgoing.as_ref() == Some(&planned.revision)
                || pod.assignment.as_ref().is_none_or(|last| last.revision == planned.revision)
        });
        if let Some(reason) = plan.waiting.get(&pod.name) {
            all.push((observed, Err(Waiting(reason.clone()))));
        } else if let Some(assignment) = planned.or(pod.assignment.as_ref()) {
            let is_moved = pod.report.as_ref().and_then(|report| report.active.as_ref()) != Some(&assignment.revision);
            // A reloader that lost its checkpoint no longer knows whether its files were decrypted.
            let follows_spec =
                is_moved || pod.assignment.is_none() || (switching == Some(&pod.name) && !observed.must_restart_first);
            let decrypted = if follows_spec { decrypts } else { observed.decrypted };
            let is_impossible =
                matches!(action, ReloadAction::Signal { .. }) && !observed.pod.injection.can_signal(&name, &set.spec);
            let action = if is_impossible { ReloadAction::None } else { action.clone() };
            let desired = DesiredState { assignment: assignment.clone(), decrypted, action };
            all.push((observed, Ok(Arc::new(desired))));
        }
    }
    all
}

/// Turning decryption on or off changes the files and not the revision, so no rollout paces it. Pods follow one at
/// a time instead: an unready one at once, a healthy one while those before it are healthy too.
fn next_to_switch<'a>(set: &ConfigMapSet, snapshot: &'a PodSnapshot) -> Option<&'a String> {
    if matches!(set.spec.load.strategy, Strategy::RecreatePod | Strategy::OnCreate) {
        return None;
    }
    let running = snapshot
        .pods
        .iter()
        .filter(|observed| observed.state.connected && !observed.state.terminating && !observed.state.of_job);
    let (switched, waiting): (Vec<&ObservedPod>, Vec<&ObservedPod>) =
        running.partition(|observed| observed.decrypted == set.spec.decryption.is_some());
    let is_settled = |observed: &&ObservedPod| {
        observed.state.ready_since.is_some() && !observed.state.restarting && observed.has_answered
    };
    let unready = waiting.iter().find(|observed| observed.state.ready_since.is_none());
    unready.or(waiting.first().filter(|_| switched.iter().all(is_settled))).map(|observed| &observed.state.name)
}

pub fn reload_action(credentials: &Credentials, set: &ConfigMapSet) -> ReloadAction {
    let load = &set.spec.load;
    match (load.strategy, &load.http, &load.signal) {
        (Strategy::Http, Some(http), _) => {
            http_call(credentials, set, http).map_or_else(|reason| ReloadAction::Blocked { reason }, ReloadAction::Http)
        }
        (Strategy::Signal, _, Some(signal)) => {
            ReloadAction::Signal { process: signal.process.clone(), signal: signal.name }
        }
        (strategy, ..) if strategy.restarts_in_place() => ReloadAction::Restart,
        _ => ReloadAction::None,
    }
}

fn http_call(credentials: &Credentials, set: &ConfigMapSet, http: &HttpLoad) -> Result<HttpCall, String> {
    let value = |header: &Header| {
        let Some(from) = &header.value_from else { return Ok(header.value.clone().unwrap_or_default()) };
        let reference = &from.secret_key_ref;
        let secret = credentials.get(&Key::of(&set.metadata).sibling(&reference.name))?;
        let text = secret.values.get(&reference.key).and_then(|bytes| std::str::from_utf8(bytes).ok()).map(str::trim);
        let usable = text.filter(|text| text.len() <= 8192 && !text.contains(char::is_control)).map(str::to_owned);
        usable.ok_or_else(|| {
            format!("Secret {:?} needs one line of text under the key {:?}", reference.name, reference.key)
        })
    };
    let header = |header: &Header| match value(header) {
        Ok(value) => Ok((header.name.clone(), value)),
        Err(reason) => Err::<_, String>(format!("header {}: {reason}", header.name)),
    };
    Ok(HttpCall {
        scheme: http.scheme,
        port: u16::try_from(http.port).map_err(|_| format!("{} is not a port", http.port))?,
        method: http.method.clone(),
        path: http.path.clone(),
        headers: http.headers.iter().map(header).collect::<Result<_, _>>()?,
        timeout: http.timeout,
        deadline: set.spec.rollout.progress_deadline,
    })
}
