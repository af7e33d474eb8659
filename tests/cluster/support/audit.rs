//! What the controller's replicas have asked of the API server, from its audit log.

use std::collections::HashMap;

use super::{Value, cluster_dir, controller, text};

#[derive(Debug)]
pub struct Call {
    pub replica: String,
    pub verb: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub received: jiff::Timestamp,
    pub time: jiff::Timestamp,
}

/// The calls that succeeded, in the order of their answers.
pub fn calls() -> Vec<Call> {
    let log = std::fs::read_to_string(cluster_dir().join("audit.log")).unwrap();
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let call = |event: Value| Call {
        replica: text(&event["user"]["extra"]["authentication.kubernetes.io/pod-name"][0]),
        verb: text(&event["verb"]),
        resource: text(&event["objectRef"]["resource"]),
        namespace: text(&event["objectRef"]["namespace"]),
        name: text(&event["objectRef"]["name"]),
        uri: text(&event["requestURI"]),
        received: text(&event["requestReceivedTimestamp"]).parse().unwrap(),
        time: text(&event["stageTimestamp"]).parse().unwrap(),
    };
    let mut calls: Vec<_> =
        events.filter(|event| event["responseStatus"]["code"].as_u64() < Some(300)).map(call).collect();
    calls.sort_by_key(|call| call.time);
    calls
}

/// Every write in the namespace came from the replica that had last taken its Lease. For one of the `released`
/// replicas, that is the Lease `cmset`, and while it holds that nobody else may write. Gives the writers, in turn.
#[track_caller]
pub fn assert_one_writer_at_a_time(calls: &[Call], namespace: &str, released: &[String]) -> Vec<String> {
    let own_lease = format!("cmset-namespace-{namespace}");
    let mut last_write: HashMap<&str, &Call> = HashMap::new();
    let mut writers: Vec<String> = Vec::new();
    // Any replica writes an event, and passes a push hook on.
    let is_shared =
        |call: &Call| call.resource == "events" || (call.resource == "configrepositories" && call.verb == "patch");
    for call in calls.iter().filter(|call| call.verb != "list" && !is_shared(call)) {
        if call.namespace == controller::NAMESPACE && call.resource == "leases" {
            // A release may be answered after the take that it made possible.
            let last = last_write.entry(&call.name).or_insert(call);
            *last = std::cmp::max_by_key(*last, call, |call| call.received);
        } else if call.namespace == namespace {
            let holder = |lease: &str| last_write.get(lease).map(|write| &write.replica);
            let alone = holder("cmset").filter(|replica| released.contains(replica));
            assert_eq!(alone.or(holder(&own_lease)), Some(&call.replica), "the owner at {call:?}");
            writers.push(call.replica.clone());
        }
    }
    writers.dedup();
    writers
}
