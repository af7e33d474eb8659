//! The installed controller.

use std::process::Command;

use super::{Pod, Run, api, eventually, http, text, total_restarts};

pub const NAMESPACE: &str = "cmset-system";

pub fn kubectl(args: &[&str]) -> Command {
    let mut command = Command::new("kubectl");
    command.args(["--namespace", NAMESPACE]).args(args);
    command
}

/// Waits until there are as many as the Deployment wants, all Ready.
pub fn replicas() -> Vec<Pod> {
    eventually("the controller's replicas to be ready", || {
        let wanted =
            api::objects(NAMESPACE, "Deployment").try_get("cmset").unwrap_or_default()["spec"]["replicas"].clone();
        let pods: Vec<_> = api::objects(NAMESPACE, "Pod").list("").into_iter().map(Pod).collect();
        let is_up = |pod: &Pod| pod.is_ready() && pod.0["metadata"]["deletionTimestamp"].is_null();
        if wanted == pods.len() && pods.iter().all(is_up) { Ok(pods) } else { Err(pods) }
    })
}

fn holder(lease: &str) -> Result<String, String> {
    let identity = text(&api::objects(NAMESPACE, "Lease").try_get(lease)?["spec"]["holderIdentity"]);
    identity.split_once('_').map(|(pod, _)| pod.to_owned()).ok_or("the Lease is free".into())
}

/// The name of the pod that the shared Lease names.
pub fn lease_holder() -> Result<String, String> {
    holder("cmset")
}

/// The same for a namespace's Lease.
pub fn owner_name(namespace: &str) -> Result<String, String> {
    holder(&format!("cmset-namespace-{namespace}"))
}

fn replica_named(what: &str, name: impl Fn() -> Result<String, String>) -> Pod {
    eventually(what, || {
        let (replicas, name) = (replicas(), name()?);
        replicas.into_iter().find(|pod| pod.name() == name).ok_or(name)
    })
}

/// Waits until every replica is Ready and one of them leads. Tests also call it only to wait for that.
pub fn leader() -> Pod {
    replica_named("a replica to hold the Lease", lease_holder)
}

/// Waits until every replica is Ready and one of them owns the namespace.
pub fn owner(namespace: &str) -> Pod {
    replica_named(&format!("a replica to own {namespace}"), || owner_name(namespace))
}

/// The sum of a metric's series that begin so, in every replica.
pub fn metric(series: &str) -> f64 {
    let pages = replicas().into_iter().map(|pod| http::get(&format!("http://{}:8081/metrics", pod.ip())).unwrap());
    let pages: Vec<String> = pages.collect();
    let lines = pages.iter().flat_map(|page| page.lines()).filter(|line| line.starts_with(series));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// The restarts of every container in every replica.
pub fn restarts() -> u64 {
    total_restarts(&replicas())
}

pub fn scale(count: usize) {
    kubectl(&["scale", "deployment/cmset", &format!("--replicas={count}")]).succeed();
    leader();
}

/// Ends every replica, and waits until none is left.
pub fn stop() {
    kubectl(&["scale", "deployment/cmset", "--replicas=0"]).succeed();
    wait_until_gone();
}

pub fn wait_until_gone() {
    super::eventually_eq("the number of controller pods", 0, || api::objects(NAMESPACE, "Pod").names().len());
}

pub fn start() {
    scale(2);
}

pub fn log() -> Result<String, String> {
    kubectl(&["logs", "--selector=app.kubernetes.io/name=cmset", "--prefix", "--tail=-1"]).attempt()
}
