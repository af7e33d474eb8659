use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, from_value, json};

use super::calls::reload_action;
use super::desired_state::of_pods;
use super::evictions::EvictionTracker;
use crate::api::{ConfigMapSet, ConfigMapSetStatus};
use crate::controller::delivery::{SessionHandle, Waiting};
use crate::controller::reconcile::snapshot::PodSnapshot;
use crate::controller::samples::{
    Caches, assignment, metadata, object, of_web, plain_pod, pod, revision, running, set,
};
use crate::protocol::{ReloadAction, SetReport};
use crate::rollout::Plan;

fn connect(caches: &Caches, set: &ConfigMapSet, name: &str, set_report: SetReport) -> SessionHandle {
    SessionHandle::take(caches.sessions.clone(), &caches.add_pod(pod(name, set, json!({}))), &of_web(set_report))
}

fn empty_plan() -> Plan {
    Plan {
        status: ConfigMapSetStatus::default(),
        assignments: BTreeMap::new(),
        waiting: BTreeMap::new(),
        replacements: BTreeMap::new(),
        probes: BTreeMap::new(),
        queries: BTreeMap::new(),
        notices: Vec::new(),
        look_again: None,
    }
}

#[test]
fn a_snapshot_tells_injected_pods_from_the_others_and_leaves_out_finished_ones() {
    let web = set(json!({}));
    let caches = Caches::with(&web);
    let _stream = connect(&caches, &web, "connected", running('a'));
    caches.add_pod(pod("silent", &web, json!({})));
    caches.add_pod(pod("done", &web, json!({"status": {"phase": "Succeeded"}})));
    for (name, changes) in [("early", json!({})), ("windows", json!({"spec": {"os": {"name": "windows"}}}))] {
        caches.add_pod(from_value(plain_pod(name, changes)).unwrap());
    }

    let snapshot = PodSnapshot::take(&caches.sessions, &web);

    let pods = Vec::from_iter(snapshot.states().into_iter().map(|pod| (pod.name, pod.connected)));
    assert_eq!(pods, [("connected".into(), true), ("silent".into(), false)]);
    assert_eq!([snapshot.not_injected, snapshot.windows], [["early"], ["windows"]]);
}

#[test]
fn a_pod_is_told_what_the_plan_gives_it_or_else_what_it_has() {
    let web = set(json!({}));
    let caches = Caches::with(&web);
    let _streams = [("kept", running('a')), ("moved", running('a')), ("starting", SetReport::default())]
        .map(|(name, set_report)| connect(&caches, &web, name, set_report));
    let assignments = [("moved".into(), assignment('b'))].into();
    let plan = Plan { assignments, waiting: [("starting".into(), "no revision".into())].into(), ..empty_plan() };

    let snapshot = PodSnapshot::take(&caches.sessions, &web);
    let told = of_pods(&web, &snapshot, &plan, &ReloadAction::None, &[]).into_iter();

    let revisions = Vec::from_iter(told.map(|(_, desired)| desired.map(|it| it.assignment.revision.clone())));
    assert_eq!(revisions, [Ok(revision('a')), Ok(revision('b')), Err(Waiting("no revision".into()))]);
}

#[test]
fn decryption_is_turned_on_one_pod_at_a_time_and_stops_at_an_error() {
    let web = set(json!({"spec": {"decryption": {"secretRef": {"name": "age"}}}}));
    let caches = Caches::with(&web);
    let streams = ["a", "b", "c"].map(|name| connect(&caches, &web, name, running('a')));
    let decrypted = || {
        let snapshot = PodSnapshot::take(&caches.sessions, &web);
        let told = of_pods(&web, &snapshot, &empty_plan(), &ReloadAction::None, &[]);
        Vec::from_iter(told.into_iter().map(|(_, desired)| desired.ok().unwrap().decrypted))
    };
    assert_eq!(decrypted(), [true, false, false]);

    let mut answer = SetReport { decrypted: true, ..running('a') };
    streams[0].record("web", answer.clone());
    assert_eq!(decrypted(), [true, true, false]);

    answer.report.error = Some("the app refused it".into());
    streams[1].record("web", answer);
    assert_eq!(decrypted(), [true, true, false]);
}

#[test]
fn decryption_is_not_switched_under_a_sub_path_mount_which_that_would_empty() {
    let web = set(json!({"spec": {"decryption": {"secretRef": {"name": "age"}}}}));
    let caches = Caches::with(&web);
    let _streams = ["a", "b"].map(|name| connect(&caches, &web, name, running('a')));
    let mut snapshot = PodSnapshot::take(&caches.sessions, &web);
    snapshot.pods[0].state.bound_to_folder = true;

    let told = of_pods(&web, &snapshot, &empty_plan(), &ReloadAction::None, &[]);

    assert_eq!(Vec::from_iter(told.into_iter().map(|(_, desired)| desired.ok().unwrap().decrypted)), [false, true]);
}

#[test]
fn a_reload_call_is_blocked_until_its_secret_holds_one_line() {
    let header = json!({"name": "Authorization", "valueFrom": {"secretKeyRef": {"name": "admin", "key": "token"}}});
    let web =
        set(json!({"spec": {"load": {"strategy": "HTTP", "http": {"port": 80, "path": "/", "headers": [header]}}}}));
    let credentials = Caches::with(&web).index.credentials;
    let header = || match reload_action(&credentials, &web) {
        ReloadAction::Http(call) => Ok(call.headers[0].1.clone()),
        ReloadAction::Blocked { reason } => Err(reason),
        _ => panic!("another action"),
    };
    let store = |text: &str| {
        let data = json!({"token": k8s_openapi::ByteString(text.into())});
        credentials.insert(object::<Secret>(json!({"metadata": metadata("admin")}), json!({"data": data})));
    };

    assert!(header().unwrap_err().contains("is not labelled"));
    store("two\nlines");
    assert!(header().unwrap_err().contains("one line"));
    store("s3cret\r\n");
    assert_eq!(header(), Ok("s3cret".into()));
}

#[test]
fn an_evicted_pod_spends_budget_until_its_own_workload_replaces_it() {
    let web = set(json!({}));
    let owned_by = |uid: &str| -> Value {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": uid, "uid": uid, "controller": true});
        json!({"metadata": {"ownerReferences": [owner]}})
    };
    let snapshot = |pods: &[(&str, &str)]| {
        let caches = Caches::with(&web);
        pods.iter().for_each(|(name, owner)| drop(caches.add_pod(pod(name, &web, owned_by(owner)))));
        PodSnapshot::take(&caches.sessions, &web)
    };
    let (mut tracker, before) = (EvictionTracker::default(), snapshot(&[("old", "shop")]));
    tracker.pod_states(&before);
    tracker.note(&before.pods[0]);
    let mut leaving = |pods: &[(&str, &str)]| {
        let states = tracker.pod_states(&snapshot(pods)).into_iter();
        Vec::from_iter(states.filter(|pod| pod.terminating).map(|pod| pod.name))
    };

    assert_eq!(leaving(&[("old", "shop")]), ["old"]);
    assert_eq!(leaving(&[("other", "bank")]), ["old"]);
    assert_eq!(leaving(&[("new", "shop"), ("other", "bank")]), [""; 0]);
}
