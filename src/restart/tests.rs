use super::*;
use crate::rollout::Crash;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A pod with one container, which takes each step as the API server would.
struct Pod {
    record: Record,
    containers: BTreeMap<String, Container>,
    in_service: Option<bool>,
    ready: bool,
    has_owner: bool,
    connected: bool,
    due: Vec<Due>,
}

impl Pod {
    fn swapped_at(second: i64, drain: u64) -> Self {
        let app = Container {
            image: "r.test/app:1".into(),
            image_id: "r.test/app@sha256:aa".into(),
            run: "run-0".into(),
            running_since: Some(at(0)),
            ..Container::default()
        };
        let due = Due {
            set: "web".into(),
            swapped_at: at(second),
            containers: ["app".into()].into(),
            drain: Duration::from_secs(drain),
        };
        let containers = [("app".into(), app)].into();
        Self {
            record: Record::default(),
            containers,
            in_service: Some(true),
            ready: true,
            has_owner: true,
            connected: true,
            due: vec![due],
        }
    }

    fn app(&mut self) -> &mut Container {
        self.containers.get_mut("app").unwrap()
    }

    /// Steps until there is nothing to write, and returns that last step.
    fn settle(&mut self, now: i64) -> Step {
        for _ in 0..5 {
            // A new replica has only the annotation.
            let record = serde_json::from_str(&serde_json::to_string(&self.record).unwrap()).unwrap();
            let Self { containers, in_service, ready, has_owner, .. } = &*self;
            let subject = Subject {
                record: &record,
                containers,
                in_service: *in_service,
                ready: *ready,
                has_owner: *has_owner,
                connected: Some(self.connected),
            };
            match step(&subject, &self.due, at(now)) {
                Step::Record { record, in_service } => (self.record, self.in_service) = (record, Some(in_service)),
                Step::Retag { record, images } => {
                    self.record = record;
                    images.into_values().for_each(|image| self.app().image = image);
                }
                last => return last,
            }
        }
        panic!("the steps do not end");
    }

    fn end_run(&mut self, now: i64) {
        let app = self.app();
        app.last_end = Some((
            app.run.clone(),
            Crash { started: app.running_since.unwrap_or(at(0)), at: at(now), detail: String::new() },
        ));
        (app.run, app.running_since) = (format!("run-{now}"), Some(at(now)));
    }

    /// The kubelet has not acted on it yet.
    fn crash(&mut self, now: i64) {
        self.ready = false;
        let run = self.app().run.clone();
        self.end_run(now);
        let app = self.app();
        (app.run, app.running_since, app.terminated_at) = (run, None, Some(at(now)));
    }

    fn restart_by_the_kubelet(&mut self, now: i64) {
        let app = self.app();
        (app.run, app.running_since, app.terminated_at) = (format!("run-{now}"), Some(at(now)), None);
    }

    fn upgrading() -> Self {
        let mut pod = Self { due: Vec::new(), connected: false, ..Self::swapped_at(0, 0) };
        let Self { record, containers, .. } = &pod;
        let subject =
            Subject { record, containers, in_service: None, ready: true, has_owner: true, connected: Some(true) };
        pod.record = begin_upgrade(&subject, "app", "new", "attempt", at(100)).unwrap();
        pod.app().image = "r.test/app:2".into();
        pod
    }

    fn has_crashed(&self) -> bool {
        self.record.crash("app", &self.containers["app"]).is_some()
    }
}

#[test]
fn a_pod_drains_restarts_once_and_returns() {
    let mut pod = Pod::swapped_at(100, 5);
    pod.settle(100);
    pod.ready = false;
    assert_eq!(pod.settle(104), Step::Wait(Some(at(105))));
    assert_eq!((pod.in_service, pod.app().image.as_str()), (Some(false), "r.test/app:1"));

    pod.settle(105);
    assert_eq!((pod.in_service, pod.app().image.as_str()), (Some(false), "r.test/app:1-cmset.1@sha256:aa"));
    pod.end_run(106);
    pod.settle(106);
    assert!(pod.in_service == Some(true) && pod.record.is_under_way() && !pod.has_crashed());
    pod.ready = true;
    assert_eq!(pod.settle(107), Step::Wait(None));
    assert!(!pod.record.is_under_way() && !pod.record.is_due("web", at(100)));
}

#[test]
fn a_pod_that_is_about_to_be_ready_is_drained_for_the_next_swap() {
    let mut pod = Pod { ready: false, ..Pod::swapped_at(100, 5) };
    assert_eq!(pod.settle(100), Step::Wait(Some(at(105))));
    assert_eq!((pod.in_service, pod.app().image.as_str()), (Some(false), "r.test/app:1"));
}

#[test]
fn a_crashing_container_restarts_without_a_drain_under_a_tag_not_used_before() {
    let mut pod = Pod::swapped_at(100, 0);
    pod.settle(100);
    pod.ready = false;
    pod.end_run(101);
    pod.end_run(102);
    pod.settle(102);
    assert!(pod.has_crashed() && !pod.record.is_under_way());

    (pod.due[0].swapped_at, pod.due[0].drain) = (at(103), Duration::from_secs(60));
    pod.settle(103);
    pod.settle(105);
    assert_eq!(pod.app().image, "r.test/app:1-cmset.2@sha256:aa");
}

#[test]
fn a_pod_that_turns_ready_behind_its_closed_gate_is_drained_from_then_on() {
    for has_crashed in [true, false] {
        let mut pod = Pod { ready: false, ..Pod::swapped_at(100, 30) };
        if has_crashed {
            pod.end_run(100);
        }
        pod.settle(100);
        pod.ready = true;
        pod.settle(101);
        pod.ready = false;
        assert_eq!((pod.settle(130), pod.app().image.as_str()), (Step::Wait(Some(at(131))), "r.test/app:1"));
        pod.settle(131);
        assert_eq!((pod.in_service, pod.app().image.as_str()), (Some(false), "r.test/app:1-cmset.1@sha256:aa"));
    }
}

#[test]
fn a_container_that_has_just_crashed_is_retagged_once_the_kubelet_backs_off_or_has_had_its_time() {
    for (terminated_at, now) in [(None, 101), (Some(at(100)), 105)] {
        let mut pod = Pod::swapped_at(100, 60);
        pod.crash(100);
        assert_eq!((pod.settle(100), pod.app().image.as_str()), (Step::Wait(Some(at(105))), "r.test/app:1"));
        pod.app().terminated_at = terminated_at;
        pod.settle(now);
        assert_eq!(pod.app().image, "r.test/app:1-cmset.1@sha256:aa");
    }
}

#[test]
fn a_crash_on_a_node_whose_clock_is_ahead_does_not_hold_up_the_restart() {
    let mut pod = Pod::swapped_at(3700, 0);
    pod.crash(3700);
    pod.settle(100);
    assert_eq!(pod.app().image, "r.test/app:1-cmset.1@sha256:aa");
}

#[test]
fn the_kubelets_own_restart_around_the_swap_is_stopped_out_of_service_and_a_later_one_is_enough() {
    let (old, new) = ("r.test/app:1", "r.test/app:1-cmset.1@sha256:aa");
    for (started, in_service, image) in [(100, false, new), (101, false, new), (106, true, old)] {
        let mut pod = Pod::swapped_at(100, 60);
        pod.crash(100);
        pod.settle(100);
        pod.restart_by_the_kubelet(started);
        pod.settle(started);
        pod.settle(started + 2);
        assert_eq!((pod.in_service, pod.app().image.as_str()), (Some(in_service), image));
        assert!(!pod.record.is_due("web", at(100)));
        assert_eq!(pod.has_crashed(), image == old);
    }
}

#[test]
fn a_container_that_crashes_as_its_drain_ends_is_left_to_the_kubelet() {
    let mut pod = Pod::swapped_at(100, 10);
    pod.settle(100);
    pod.crash(110);
    pod.settle(110);
    assert_eq!(pod.in_service, Some(false));
    pod.restart_by_the_kubelet(111);
    pod.settle(111);
    assert_eq!((pod.in_service, pod.app().image.as_str()), (Some(true), "r.test/app:1"));
}

#[test]
fn a_container_that_started_after_the_swap_is_left_alone() {
    let mut pod = Pod::swapped_at(100, 5);
    pod.app().running_since = Some(at(101));
    pod.settle(102);
    assert!(!pod.record.is_under_way() && !pod.record.is_due("web", at(100)));
    assert_eq!((pod.in_service, pod.app().image.as_str()), (Some(true), "r.test/app:1"));
}

#[test]
fn someone_elses_image_wins() {
    let mut pod = Pod::swapped_at(100, 5);
    pod.settle(100);
    pod.ready = false;
    pod.app().image = "r.test/app:2".into();
    pod.settle(105);
    assert_eq!(pod.app().image, "r.test/app:2");
}

#[test]
fn a_drained_pod_returns_to_service_when_its_set_is_gone() {
    let mut pod = Pod::swapped_at(100, 5);
    pod.settle(100);
    pod.due.clear();
    let Step::Wait(Some(limit)) = pod.settle(101) else { panic!("it does not wait") };
    pod.settle(limit.as_second());
    assert!(pod.in_service == Some(true) && !pod.record.is_under_way());
}

#[test]
fn without_a_digest_a_pod_is_evicted_unless_it_has_no_owner() {
    for has_owner in [true, false] {
        let mut pod = Pod { has_owner, ..Pod::swapped_at(100, 5) };
        pod.app().image_id = "sha256:aa".into();
        assert_eq!(matches!(pod.settle(100), Step::Evict { .. }), has_owner);
        assert_eq!((pod.record.skipped.is_some(), pod.in_service), (!has_owner, Some(true)));
    }
}

#[test]
fn a_pod_with_no_owner_gets_its_image_back_if_the_digest_cannot_be_pulled() {
    let mut pod = Pod { has_owner: false, ..Pod::swapped_at(100, 0) };
    pod.settle(100);
    (pod.app().pulling, pod.app().running_since) = (true, None);
    pod.settle(101);
    assert_eq!((pod.in_service, pod.app().image.as_str()), (Some(true), "r.test/app:1"));
    pod.app().pulling = false;
    pod.end_run(102);
    assert!(!pod.has_crashed() && !pod.record.is_under_way());
}

#[test]
fn an_upgrade_ends_when_the_new_run_has_connected() {
    let mut pod = Pod::upgrading();
    pod.end_run(101);
    pod.settle(101);
    assert!(pod.record.is_under_way());
    pod.connected = true;
    pod.settle(102);
    assert!(!pod.record.is_under_way() && pod.record.failed_upgrade.is_none() && pod.app().image == "r.test/app:2");
}

#[test]
fn an_upgrade_that_crashes_or_stays_silent_is_undone() {
    for (runs, now, words) in [(2, 103, "put back"), (1, 220, "did not connect")] {
        let mut pod = Pod::upgrading();
        (0..runs).for_each(|run| pod.end_run(101 + run));
        pod.settle(now);
        assert_eq!(pod.app().image, "r.test/app:1");
        assert_eq!(pod.record.upgraded_to, None);
        assert!(pod.record.failed_upgrade.unwrap().reason.contains(words));
    }
}

#[test]
fn a_run_that_the_kubelet_began_just_before_a_restart_is_no_crash() {
    for (was_stopped, is_crash) in [(true, false), (false, true)] {
        let mut pod = Pod::swapped_at(100, 0);
        pod.settle(100);
        pod.end_run(100);
        pod.end_run(103);
        pod.app().was_stopped = was_stopped;
        assert_eq!(pod.has_crashed(), is_crash);
        pod.end_run(104);
        assert!(pod.has_crashed());
    }
}

#[test]
fn a_crash_from_before_the_swap_does_not_end_the_restart() {
    let mut pod = Pod::swapped_at(100, 0);
    pod.ready = false;
    pod.end_run(99);
    pod.settle(100);
    (pod.app().run, pod.app().running_since) = ("run-101".into(), Some(at(101)));
    pod.settle(101);
    assert!(pod.record.is_under_way() && !pod.has_crashed());
}
