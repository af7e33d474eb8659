//! The controller: its version, its replicas, its webhook and its CA.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::finding::{ApiError, Finding, call_api};
use super::owner;
use super::refusal::{CallFailure, Refusal};
use super::workloads::dry_run;
use crate::api::{PROBE, ProbeAnswer, keys};
use crate::cli::cluster::Cluster;
use crate::inject::{TRUST, TRUST_CA_KEY};

/// The first with native sidecars that can be resized.
const OLDEST_MINOR: u32 = 33;
const VERSION: &str = env!("CARGO_PKG_VERSION");
const START: &str = "no replica takes the call: start the controller, and check that its Service exists";
const NOT_READY: &str = "the call may have gone to a replica that is not ready: try again, and see why it is not";
const LOGS: &str = "see: kubectl logs -n cmset-system -l app.kubernetes.io/name=cmset";

pub async fn kubernetes(cluster: &Cluster) -> anyhow::Result<Finding> {
    let version = cluster.call(cluster.client.apiserver_version()).await?;
    // Managed clusters write `33+`.
    let minor = version.minor.trim_end_matches('+').parse::<u32>();
    let found = format!("{} at {}", version.git_version, cluster.server);
    Ok(match minor {
        Ok(minor) if minor < OLDEST_MINOR => Finding::problem(
            "kubernetes",
            format!("{found} is too old"),
            format!("upgrade it to 1.{OLDEST_MINOR} or later"),
        ),
        _ => Finding::ok("kubernetes", found),
    })
}

/// What the webhook said to a probe.
enum Reply {
    Answer(ProbeAnswer),
    /// A controller that does not know probes refused the pod as it would any other.
    Older,
    /// The API server could not call it.
    Failed,
    None,
}

pub async fn check(cluster: &Cluster) -> Vec<Finding> {
    let (mut webhook, reply) = probe(cluster).await;
    let answer = if let Reply::Answer(answer) = &reply { Some(answer) } else { None };
    let cure = "use the program of the controller's release, or upgrade the chart";
    let version = match &reply {
        Reply::Answer(answer) if answer.version == VERSION => {
            Finding::ok("version", format!("this program and the controller are {VERSION}"))
        }
        Reply::Answer(ProbeAnswer { version, .. }) => {
            Finding::warning("version", format!("this program is {VERSION}, and the controller {version}"), cure)
        }
        Reply::Older => {
            Finding::warning("version", format!("the controller is older than this program, {VERSION}"), cure)
        }
        Reply::Failed | Reply::None => {
            Finding::skipped("version", format!("this program is {VERSION}; the controller did not answer"))
        }
    };
    let ca = match answer {
        Some(answer) => ca(cluster, answer).await,
        None => Finding::skipped("ca", "the controller did not say which CA it uses"),
    };
    let deployment = deployment(cluster, answer).await;
    // The call's own error then depends on how far the Service has caught up.
    if let (Reply::Failed, Ok(Some(deployment))) = (&reply, &deployment) {
        match wanted_and_ready(deployment) {
            (0, _) | (_, 0) => webhook.cure = Some(START.into()),
            (wanted, ready) if ready < wanted => webhook.cure = Some(NOT_READY.into()),
            _ => {}
        }
    }
    vec![
        replicas(cluster, answer, deployment).await,
        owner::from_probe(&cluster.namespace, answer),
        webhook,
        version,
        ca,
    ]
}

async fn probe(cluster: &Cluster) -> (Finding, Reply) {
    const CHECK: &str = "webhook";
    let pod = json!({
        "metadata": {"generateName": "cmset-doctor-", "labels": {keys::INJECT: "true"}, "annotations": {PROBE: ""}},
        "spec": {"containers": [{"name": "probe", "image": "probe"}]},
    });
    let reached = || Finding::ok(CHECK, "the API server reaches it");
    let absent = |message: &str| {
        let cure = "install the chart; if it is installed, give it a few seconds, and then see whether \
                    MutatingWebhookConfiguration cmset has webhooks";
        (Finding::problem(CHECK, message, cure), Reply::None)
    };
    let status = match dry_run(cluster, pod).await {
        Ok(_) => return absent("the API server did not call it, so new pods get no files"),
        Err(ApiError::Refused(status)) => status,
        Err(error) => return (Finding::unanswered(CHECK, error), Reply::None),
    };
    let message = &status.message;
    let finding = match Refusal::parse(&status) {
        Refusal::Probe(answer) => return (reached(), Reply::Answer(answer)),
        Refusal::Denied { .. } | Refusal::ControllerForbidden => return (reached(), Reply::Older),
        Refusal::CallFailed(failure) => {
            let refused = format!("selected pods are refused: {message}");
            return (Finding::problem(CHECK, refused, cure_for_call(failure)), Reply::Failed);
        }
        Refusal::NamespaceNotFound => Finding::problem(CHECK, message, "choose another namespace with -n"),
        Refusal::UserForbidden => Finding::skipped(CHECK, message),
        Refusal::Other => return absent(&format!("a dry run of a pod was refused with no word from it: {message}")),
    };
    (finding, Reply::None)
}

fn cure_for_call(failure: CallFailure) -> String {
    match failure {
        CallFailure::Tls => format!(
            "the API server does not trust its CA: stop whatever else writes the webhook's caBundle, and {LOGS}"
        ),
        CallFailure::NoReplica => START.into(),
        CallFailure::Unreachable => {
            "let the API server reach the controller's webhook port, or install the chart with hostNetwork=true".into()
        }
    }
}

async fn deployment(cluster: &Cluster, answer: Option<&ProbeAnswer>) -> Result<Option<Deployment>, ApiError> {
    let api: Api<Deployment> = match answer {
        Some(answer) => Api::namespaced(cluster.client.clone(), &answer.namespace),
        None => Api::all(cluster.client.clone()),
    };
    let list = call_api(cluster, api.list(&ListParams::default().labels("app.kubernetes.io/name=cmset"))).await?;
    Ok(list.items.into_iter().next())
}

fn wanted_and_ready(deployment: &Deployment) -> (i32, i32) {
    let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    (wanted, deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0))
}

async fn replicas(
    cluster: &Cluster,
    answer: Option<&ProbeAnswer>,
    deployment: Result<Option<Deployment>, ApiError>,
) -> Finding {
    const CHECK: &str = "replicas";
    if let Some(answer) = answer.filter(|answer| !answer.has_leader) {
        let cure = LOGS.replace("cmset-system", &answer.namespace);
        return Finding::problem(CHECK, "no replica leads, so no commit is delivered", cure);
    }
    let deployment = match deployment {
        Ok(Some(deployment)) => deployment,
        Ok(None) => return Finding::problem(CHECK, "there is no Deployment of cmset", "install the chart"),
        Err(ApiError::Refused(status)) if status.code == 403 => {
            let known = if answer.is_some() { "one leads; " } else { "" };
            return Finding::skipped(
                CHECK,
                format!("{known}you may not read the controller's Deployment to count them"),
            );
        }
        Err(error) => return Finding::unanswered(CHECK, error),
    };
    let namespace = deployment.namespace().unwrap_or_default();
    let (wanted, ready) = wanted_and_ready(&deployment);
    let found = format!("{ready} of {wanted} are ready in namespace {namespace}");
    if ready > 0
        && let Some(problem) = service(cluster, &namespace).await
    {
        return problem;
    }
    match wanted {
        0 => Finding::problem(CHECK, found, format!("run: kubectl -n {namespace} scale deployment/cmset --replicas=2")),
        _ if ready < wanted => Finding::problem(CHECK, found, format!("see: kubectl -n {namespace} describe pods")),
        1 => Finding::warning(CHECK, found, "run two, since no selected pod can be created while it is down"),
        _ => Finding::ok(CHECK, found),
    }
}

/// The probe cannot show this: reloaders use another port, and the API server keeps a connection that it has.
async fn service(cluster: &Cluster, namespace: &str) -> Option<Finding> {
    const CHECK: &str = "replicas";
    let api: Api<EndpointSlice> = Api::namespaced(cluster.client.clone(), namespace);
    let slices =
        match call_api(cluster, api.list(&ListParams::default().labels("kubernetes.io/service-name=cmset"))).await {
            Ok(slices) => slices,
            Err(error) => return Some(Finding::unanswered(CHECK, error)),
        };
    let service = call_api(cluster, Api::<Service>::namespaced(cluster.client.clone(), namespace).get("cmset")).await;
    let mut ports = service.ok().and_then(|service| service.spec?.ports).into_iter().flatten();
    let streams = ports.find(|port| port.target_port == Some(IntOrString::String("streams".into())));
    let has_replica = |slice: &EndpointSlice| {
        slice.ports.iter().flatten().any(|port| streams.as_ref().is_some_and(|streams| streams.name == port.name))
    };
    (!slices.iter().any(has_replica)).then(|| {
        let message = format!("Service cmset in namespace {namespace} leads to no replica's port for streams");
        Finding::problem(CHECK, message, "restore it by installing the chart or the manifests again")
    })
}

/// The API server has just accepted the CA. Reloaders take it from their namespace.
async fn ca(cluster: &Cluster, answer: &ProbeAnswer) -> Finding {
    const CHECK: &str = "ca";
    let (namespace, logs) = (&cluster.namespace, LOGS.replace("cmset-system", &answer.namespace));
    let valid = format!("valid until {}", answer.ca_expires.strftime("%F"));
    if answer.ca_expires < Timestamp::now() {
        return Finding::problem(CHECK, format!("it was {valid}"), logs);
    }
    let api = cluster.api::<ConfigMap>();
    let roots = call_api(cluster, api.get(TRUST)).await.map(|trust| trust.data?.remove(TRUST_CA_KEY));
    match roots {
        Ok(Some(roots)) if roots.contains(&answer.ca) => {
            Finding::ok(CHECK, format!("{valid}, and trusted by the API server and in namespace {namespace}"))
        }
        Ok(_) => Finding::problem(
            CHECK,
            format!("ConfigMap {TRUST} in namespace {namespace} lacks the CA in use, so reloaders cannot connect"),
            format!("stop whatever else writes it, and {logs}"),
        ),
        // It is made with the namespace's first set, which is not Ready without it.
        Err(error) if error.is_not_found() => Finding::ok(CHECK, format!("{valid}, and trusted by the API server")),
        Err(error) => Finding::unanswered(CHECK, error),
    }
}
