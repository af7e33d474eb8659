use std::sync::Arc;

use serde_json::json;

use super::Content;
use super::session::{Readable, Session};
use super::table::{Candidate, Desired, SessionGuard, Waiting};
use crate::api::RevisionName;
use crate::controller::index::PodInfo;
use crate::controller::samples::{Caches, assignment, key, of_web, pod, revision, running, set};
use crate::k8s::Listener;
use crate::protocol::{Assignment, DesiredState, MAX_ERROR_CHARS, Part, ReloadAction, Request, SetReport};
use crate::revision::{Files, Manifest};

/// The set has the stable revision `a`, and one pod.
fn start() -> (Caches, Arc<PodInfo>) {
    let web = set(json!({"status": {"stableRevision": revision('a'), "targetRevision": revision('b')}}));
    let caches = Caches::with(&web);
    let pod = caches.add_pod(pod("one", &web, json!({})));
    (caches, pod)
}

fn connect(caches: &Caches, pod: &PodInfo, set_report: SetReport) -> Session {
    let (sets, pods) = (caches.index.sets.clone(), caches.sessions.pods.clone());
    Session::open(sets, pods, Some(caches.sessions.clone()), pod, of_web(set_report))
}

fn stand_by(caches: &Caches, pod: &PodInfo, set_report: SetReport) -> Session {
    Session::open(caches.index.sets.clone(), caches.sessions.pods.clone(), None, pod, of_web(set_report))
}

fn desired(assignment: Assignment) -> Desired {
    Ok(Arc::new(DesiredState {
        assignment,
        decrypted: false,
        sops: None,
        action: ReloadAction::None,
        checks: Default::default(),
    }))
}

/// On the pod's present stream.
fn send(caches: &Caches, pod: &PodInfo, assignment: Assignment) {
    let stream = caches.sessions.reports(&key("web")).latest(pod).unwrap().stream.unwrap();
    caches.sessions.desired_states(&key("web")).send(pod, stream, desired(assignment));
}

fn told(session: &mut Session) -> Vec<Result<RevisionName, Waiting>> {
    let untold = session.untold().unwrap().into_iter();
    untold.map(|(_, desired)| desired.map(|desired| desired.assignment.revision.clone())).collect()
}

fn request(digit: char) -> Request {
    Request { revision: revision(digit), decrypted: false, part: Part::Listing { offset: 0, known: Vec::new() } }
}

#[test]
fn reports_go_up_and_only_the_latest_desired_state_goes_down() {
    let (caches, pod) = start();
    let mut reconciler = Listener::default();
    caches.sessions.reports(&key("web")).wake(&mut reconciler);
    let mut session = connect(&caches, &pod, running('a'));
    assert!(reconciler.is_woken() && told(&mut session).is_empty());

    let is_news = |digit| {
        send(&caches, &pod, assignment(digit));
        session.news.is_woken()
    };
    assert_eq!(['b', 'c', 'c'].map(is_news), [true, true, false]);
    assert_eq!(told(&mut session), [Ok(revision('c'))]);
    assert!(told(&mut session).is_empty());

    session.record("web", running('a'));
    assert!(!reconciler.is_woken());
    session.record("web", running('c'));
    assert!(reconciler.is_woken());
    assert_eq!(caches.sessions.reports_of(&pod), Some(of_web(running('c'))));
}

#[test]
fn only_a_starting_pod_and_a_refusal_are_urgent() {
    let (caches, pod) = start();
    let urgent = caches.sessions.reports(&key("web")).urgent();
    let session = connect(&caches, &pod, running('a'));
    session.record("web", running('b'));
    assert!(!urgent.is_woken());

    let mut refusal = running('b');
    refusal.report.refused = true;
    session.record("web", refusal);
    assert!(urgent.is_woken());
    connect(&caches, &pod, SetReport::default());
    assert!(urgent.is_woken());
}

#[test]
fn a_new_stream_ends_the_old_one_and_gets_nothing_that_was_planned_for_it() {
    let (caches, pod) = start();
    let mut old = connect(&caches, &pod, running('a'));
    let planned_for = caches.sessions.reports(&key("web")).latest(&pod).unwrap().stream.unwrap();

    let mut new = connect(&caches, &pod, running('b'));

    assert!(old.news.is_woken() && old.untold().is_none());
    caches.sessions.desired_states(&key("web")).send(&pod, planned_for, desired(assignment('c')));
    old.record("web", running('d'));
    drop(old);
    assert!(told(&mut new).is_empty() && caches.sessions.is_connected(&pod));
    assert_eq!(caches.sessions.reports_of(&pod), Some(of_web(running('b'))));
}

#[test]
fn a_silent_pod_is_known_by_its_last_report_until_it_is_gone() {
    let (caches, pod) = start();
    let guard = SessionGuard::new(&caches.sessions, &pod.key);
    drop(connect(&caches, &pod, running('a')));
    assert!(!caches.sessions.is_connected(&pod));
    assert_eq!(caches.sessions.reports_of(&pod), Some(of_web(running('a'))));
    drop(guard);
    assert_eq!(caches.sessions.reports_of(&pod), None);
}

#[test]
fn nothing_is_told_once_the_lease_is_lost() {
    let (caches, pod) = start();
    let mut session = connect(&caches, &pod, running('a'));
    send(&caches, &pod, assignment('b'));
    caches.fence.release();
    assert!(session.untold().is_none());
}

#[test]
fn a_pod_reads_only_what_it_was_told_and_only_while_it_is_selected() {
    let (caches, one) = start();
    let mut session = connect(&caches, &one, running('a'));
    send(&caches, &one, Assignment { prefetch: Some(revision('c')), ..assignment('b') });
    assert!(session.authorize(&request('b')).is_none());
    told(&mut session);

    assert_eq!(['a', 'b', 'c'].map(|digit| session.authorize(&request(digit)).is_some()), [false, true, true]);
    assert!(session.authorize(&Request { decrypted: true, ..request('b') }).is_none());

    caches.add_pod(pod("one", &set(json!({})), json!({"metadata": {"labels": {"app": "other"}}})));
    assert!(session.authorize(&request('b')).is_none());
    assert!(matches!(&told(&mut session)[..], [Err(Waiting(why))] if why.contains("does not select")));
}

#[test]
fn a_pod_is_expected_to_download_only_what_it_lacks_and_may_read() {
    let (caches, one) = start();
    let mut session = connect(&caches, &one, running('a'));
    let mut next_download = |assignment| {
        send(&caches, &one, assignment);
        told(&mut session);
        session.next_download("web").map(|download| (download.revision, Vec::from_iter(download.held)))
    };
    let beside_a = |digit| Some((revision(digit), vec![revision('a')]));

    assert_eq!(next_download(assignment('a')), None);
    assert_eq!(next_download(Assignment { prefetch: Some(revision('c')), ..assignment('a') }), beside_a('c'));
    assert_eq!(next_download(assignment('b')), beside_a('b'));
    caches.add_pod(pod("one", &set(json!({})), json!({"metadata": {"labels": {"app": "other"}}})));
    assert!(session.next_download("web").is_none());
}

#[test]
fn a_report_is_bounded_and_names_no_other_sets_revision() {
    let (caches, pod) = start();
    let mut forged = running('a');
    forged.report.active = "bank-aaaaaaaaaaaa".parse().ok();
    forged.report.error = Some("long\n".repeat(1000));
    let session = connect(&caches, &pod, forged);
    session.record("bank", running('a'));

    let reports = caches.sessions.reports_of(&pod).unwrap();
    let report = &reports["web"].report;
    assert_eq!((reports.len(), &report.active), (1, &None));
    assert!(report.error.as_ref().is_some_and(|it| it.chars().count() <= MAX_ERROR_CHARS + 1 && !it.contains('\n')));
}

#[test]
fn a_standby_gives_a_starting_pod_the_stable_revision_and_moves_no_other() {
    let (caches, pod) = start();
    assert_eq!(told(&mut stand_by(&caches, &pod, SetReport::default())), [Ok(revision('a'))]);
    assert!(told(&mut stand_by(&caches, &pod, running('b'))).is_empty());
    assert!(!caches.sessions.is_connected(&pod));
}

#[test]
fn a_validators_pod_gets_the_candidate_and_counts_in_no_rollout() {
    let (caches, pod) = start();
    let content = Content::new(Manifest::default().digest(), &Files::new(), Manifest::default()).unwrap();
    let candidate = Candidate { revision: revision('c'), content: content.into() };
    let _registration = caches.sessions.candidates.register(pod.key.clone(), candidate.into());

    let mut session = connect(&caches, &pod, SetReport::default());

    assert_eq!(told(&mut session), [Ok(revision('c'))]);
    assert!(matches!(session.authorize(&request('c')), Some(Readable::Candidate(_))));
    assert!(!caches.sessions.is_connected(&pod));
}
