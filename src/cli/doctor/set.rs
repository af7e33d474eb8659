//! One set: its source, its state, and its running pods.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::finding::{Finding, call_api};
use super::{secrets, workloads};
use crate::api::{ConditionExt, ConditionType, ConfigMapSet, ConfigNotifier, ConfigRepository, Reason};
use crate::cli::cluster::Cluster;
use crate::inject::{PodSummary, RELOADER};
use crate::notification::NotifierSummary;
use crate::protocol::StartFailure;
use crate::rollout::advise;

const OPEN_THE_PORT: &str = "let pods reach the controller's pods on the port for streams, 9444 by default";
/// Far longer than a reloader takes to get its files.
const START_TIMEOUT: SignedDuration = SignedDuration::from_secs(15);

pub async fn check(cluster: &Cluster, name: &str) -> Vec<Finding> {
    let set = match cluster.set(name).get().await {
        Ok(set) => set,
        Err(error) => return vec![Finding::failure("set", &error)],
    };
    let mut findings = Vec::new();
    if let Some(git) = &set.spec.source.git {
        findings.extend(repository(cluster, &git.repository).await);
    }
    for (secret, purpose) in secrets::of_set(&set.spec) {
        findings.extend(secrets::check(cluster, secret, &purpose).await);
    }
    findings.push(state(&set));
    findings.extend(advance(&set));
    findings.extend(notifiers(cluster, &set).await);
    findings.extend(workloads::check(cluster, &set).await);
    findings.push(pods(cluster, &set).await);
    findings
}

async fn repository(cluster: &Cluster, name: &str) -> Vec<Finding> {
    const CHECK: &str = "repository";
    let api = cluster.api::<ConfigRepository>();
    let repository = match call_api(cluster, api.get(name)).await {
        Ok(repository) => repository,
        Err(error) if error.is_not_found() => {
            let cure = "create it, or correct spec.source.git.repository";
            return vec![Finding::problem(CHECK, format!("ConfigRepository {name} does not exist"), cure)];
        }
        Err(error) => return vec![Finding::unanswered(CHECK, error)],
    };
    let status = repository.status.as_ref().filter(|it| Some(it.observed_generation) == repository.metadata.generation);
    let ready = status.and_then(|status| ConditionType::Ready.find(&status.conditions));
    let mut findings = vec![match ready {
        _ if repository.spec.suspend => {
            Finding::problem(CHECK, format!("{name} is suspended, so no push arrives"), "set its spec.suspend to false")
        }
        Some(ready) if ready.is_true() => Finding::ok(CHECK, format!("the controller fetches {name}")),
        Some(ready) => {
            let message = format!("{name}: {}: {}", ready.reason, ready.message);
            Finding::explained(CHECK, &message, "check its URL and Secret, and that the controller may reach the host")
        }
        None => Finding::problem(CHECK, format!("{name} has not been fetched yet"), "see that the controller runs"),
    }];
    for (secret, purpose) in secrets::of_repository(&repository.spec) {
        findings.extend(secrets::check(cluster, secret, &purpose).await);
    }
    findings
}

fn state(set: &ConfigMapSet) -> Finding {
    const CHECK: &str = "set";
    let advice = advise(set, None, false);
    let next = format!("{}, run: {}", advice.purpose, advice.command);
    let status = set.current_status();
    let Some((status, ready)) = status.and_then(|status| Some((status, status.condition(ConditionType::Ready)?)))
    else {
        return Finding::problem(CHECK, "the controller has not seen this spec yet", next);
    };
    let words = |reason: &str, message: &str| format!("{reason}: {message}");
    if let Some(fault) = status.condition(ConditionType::SourceReady).filter(|source| source.is_false()) {
        return Finding::explained(CHECK, &words(&fault.reason, &fault.message), "correct what that names");
    }
    match (status.condition(ConditionType::Stalled).filter(|stalled| stalled.is_true()), ready.reason()) {
        (Some(stall), _) => Finding::problem(CHECK, words(&stall.reason, &stall.message), next),
        (None, Reason::InjectionPending | Reason::PodsWaiting) => {
            Finding::explained(CHECK, &words(&ready.reason, &ready.message), &next)
        }
        (None, Reason::PodsNotReporting) => {
            Finding::problem(CHECK, words(&ready.reason, &ready.message), OPEN_THE_PORT)
        }
        _ if ready.is_true() => Finding::ok(CHECK, words(&ready.reason, &ready.message)),
        _ => Finding::warning(CHECK, words(&ready.reason, &ready.message), next),
    }
}

fn advance(set: &ConfigMapSet) -> Option<Finding> {
    const CHECK: &str = "advance";
    let advanced = set.status.as_ref()?.condition(ConditionType::Advanced)?;
    let words = format!("{}: {}", advanced.reason, advanced.message);
    Some(match advanced.reason().is_failed_push() {
        true => Finding::explained(CHECK, &words, "see that the controller may push to the host"),
        false => Finding::ok(CHECK, words),
    })
}

/// None is in a rollout's way, so one that fails is a warning. Those that the user may not list are left out.
async fn notifiers(cluster: &Cluster, set: &ConfigMapSet) -> Vec<Finding> {
    const CHECK: &str = "notifier";
    let api = cluster.api::<ConfigNotifier>();
    let all = cluster.list(&api, "", Some).await.unwrap_or_default();
    let judge = |it: NotifierSummary| {
        let words = format!("{}: {}: {}", it.name, it.reason, it.message);
        let cure = format!("see: kubectl -n {} describe cmnotifier {}", cluster.namespace, it.name);
        if it.ready { Finding::ok(CHECK, words) } else { Finding::warning(CHECK, words, cure) }
    };
    NotifierSummary::all_for(set, &all).into_iter().map(judge).collect()
}

/// What a dry run cannot show: a reloader that does not start, or does not get its files.
async fn pods(cluster: &Cluster, set: &ConfigMapSet) -> Finding {
    const CHECK: &str = "pods";
    let api = cluster.api::<Pod>();
    let judge = |pod: Pod| Some(trouble(&pod, &PodSummary::of(&pod, set)?));
    let troubles = match cluster.list(&api, &set.spec.selector.to_string(), judge).await {
        Ok(troubles) => troubles,
        Err(error) => return Finding::failure(CHECK, &error),
    };
    let (all, troubled) = (troubles.len(), troubles.iter().flatten().count());
    match troubles.into_iter().flatten().next() {
        Some((what, cure)) => Finding::problem(CHECK, format!("{troubled} of {all} are in trouble: {what}"), cure),
        None => Finding::ok(CHECK, format!("{all} are selected, and no reloader is in trouble")),
    }
}

/// What is wrong, and its cure.
fn trouble(pod: &Pod, shown: &PodSummary) -> Option<(String, String)> {
    let (name, namespace) = (&shown.name, pod.namespace()?);
    if !shown.injected {
        let cure = "recreate them, for instance with `kubectl rollout restart`";
        return (!shown.windows).then(|| (format!("{name} was created without a reloader"), cure.into()));
    }
    let logs = format!("see: kubectl -n {namespace} logs {name} -c {RELOADER}");
    if let Some(error) = &shown.set_status.error {
        return Some((format!("{name}: {error}"), logs));
    }
    let status = pod.status.as_ref()?;
    let reloader = status.init_container_statuses.as_ref()?.iter().find(|status| status.name == RELOADER)?;
    let waiting = reloader.state.as_ref().and_then(|state| state.waiting.as_ref());
    let waiting = waiting.and_then(|waiting| waiting.reason.as_ref().zip(waiting.message.as_ref()));
    if let Some((_, message)) = waiting.filter(|(reason, _)| reason.contains("Image")) {
        let cure = "correct the image, or give the ReloaderClass or the pod imagePullSecrets for it";
        return Some((format!("{name} cannot pull the reloader: {message}"), cure.into()));
    }
    let is_late =
        status.start_time.as_ref().is_some_and(|since| Timestamp::now().duration_since(since.0) > START_TIMEOUT);
    if reloader.started == Some(true) || !is_late {
        return None;
    }
    let mut ends =
        [&reloader.state, &reloader.last_state].into_iter().filter_map(|it| it.as_ref()?.terminated.as_ref());
    let why = ends.find_map(|end| end.message.as_ref()).or(waiting.map(|(_, message)| message));
    let cure = match why.map(|why| StartFailure::parse(why)) {
        Some(StartFailure::ControllerUnreachable) => OPEN_THE_PORT.into(),
        _ => format!("see: kubectl -n {namespace} describe pod {name}"),
    };
    Some((format!("{name} waits for its reloader: {}", why.map_or("it has not got its files", String::as_str)), cure))
}
