//! What a team and its pods do on any day, for the random run; and one race that takes many rounds to meet.

use std::time::{Duration, Instant};

use crate::faults::bed::Bed;
use crate::support::objects::{AT_START, BUSYBOX, backed_up, object, reloads, set, shell, template, with};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    LatePod,
    FinishingPod,
    CrashingPod,
    UnreadyPod,
    RollingUpdate,
    RollbackBesideAStuckImage,
    Burst,
    RefusedLoadOfASecondSet,
    SetMadeAgain,
}

pub const EVENTS: [Event; 9] = [
    Event::LatePod,
    Event::FinishingPod,
    Event::CrashingPod,
    Event::UnreadyPod,
    Event::RollingUpdate,
    Event::RollbackBesideAStuckImage,
    Event::Burst,
    Event::RefusedLoadOfASecondSet,
    Event::SetMadeAgain,
];

/// What people do once the pushes have ended. After any other event the last commit must become stable unaided.
pub fn follow_up(event: Event, bed: &Bed) {
    let scene = bed.scene;
    match event {
        Event::CrashingPod | Event::RollbackBesideAStuckImage => drop(bed.push(&random_word())),
        Event::RefusedLoadOfASecondSet => {
            let word = scene.repo.git(&["show", "HEAD:flags/flag"]);
            eventually("the flag to arrive", || {
                drop(scene.cmset(&["retry", "flags"]).attempt());
                let flags: Vec<_> = scene.pods("web").iter().map(|pod| pod.answer("/etc/flags/flag")).collect();
                flags.iter().all(|flag| *flag == word).then_some(()).ok_or(flags)
            });
        }
        _ => {}
    }
}

/// `flags`, in the same container as `web`, and loaded over HTTP.
pub fn add_second_set(scene: &Scene) {
    scene.repo.push("flags/flag", "one");
    scene.apply_repository(json!({}));
    let mount = json!([{"name": "app", "mountPath": "/etc/flags"}]);
    let load = reloads();
    scene.apply_set(set(
        "flags",
        json!({"selector": {"matchLabels": {"app": "web"}}, "containers": mount, "load": load}),
    ));
}

/// A pod of the app that is never Ready, and so gets no requests.
fn visitor(scene: &Scene, script: &str, spec_changes: Value, meanwhile: &dyn Fn()) {
    let container = with(shell("app", script), json!({"readinessProbe": {"tcpSocket": {"port": 1}}}));
    let spec = with(json!({"containers": [container], "terminationGracePeriodSeconds": 1}), spec_changes);
    scene.apply(object("Pod", "visitor", template("web", spec)));
    meanwhile();
    scene.objects("Pod").delete("visitor");
    eventually_eq("that the visitor has gone", true, || scene.objects("Pod").try_get("visitor").is_err());
}

pub fn cause(event: Event, bed: &Bed, pods: usize, a_while: &dyn Fn()) {
    let scene = bed.scene;
    let use_image =
        |image: &str| drop(scene.kubectl(&["set", "image", "deployment/web", &format!("app={image}")]).succeed());
    let is_updated = || drop(scene.kubectl(&["rollout", "status", "deployment/web", "--timeout=150s"]).succeed());
    match event {
        Event::LatePod => visitor(scene, "sleep 600", json!({"initContainers": [shell("wait", "sleep 12")]}), a_while),
        Event::FinishingPod => visitor(scene, "sleep 2", json!({"restartPolicy": "Never"}), a_while),
        Event::CrashingPod => visitor(scene, "sleep 2; exit 1", json!({}), a_while),
        Event::UnreadyPod => visitor(scene, "trap exit TERM; sleep 600 & wait", json!({}), a_while),
        Event::RollingUpdate => {
            scene.kubectl(&["rollout", "restart", "deployment/web"]).succeed();
            is_updated();
        }
        Event::RollbackBesideAStuckImage => {
            use_image("local.test/missing:1");
            a_while();
            // A push may overtake the target that it names.
            eventually("a rollback", || scene.cmset(&["rollback", "web"]).attempt());
            eventually("every serving pod to be on the stable revision", || {
                let stable = scene.status("web")["stableRevision"].clone();
                let serving = scene.pods("web").into_iter().filter(|pod| pod.answer(AT_START).len() <= 32);
                let active: Vec<_> = serving.map(|pod| pod.reported("web", "active")).collect();
                active.iter().all(|active| stable == *active).then_some(()).ok_or(active)
            });
            use_image(BUSYBOX);
            is_updated();
        }
        Event::Burst => {
            scene.scale("web", pods + 1);
            (0..10).for_each(|_| drop(bed.push(&random_word())));
            a_while();
            scene.scale("web", pods);
        }
        Event::RefusedLoadOfASecondSet => {
            // A restart of the first set's may take the mark away again.
            scene.pods("web").iter().for_each(|pod| drop(scene.exec(pod, "touch /tmp/refuse").attempt()));
            bed.push_with_flag(&random_word());
            a_while();
        }
        Event::SetMadeAgain => {
            let set = backed_up(&scene.objects("ConfigMapSet").get("web"));
            scene.objects("ConfigMapSet").delete("web");
            a_while();
            scene.apply(set);
        }
    }
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn fix_that_follows_a_rollback_at_once_is_never_rejected() {
    let scene = Scene::alone();
    scene.start_web(1, json!({"load": {"strategy": "RestartAppContainers"}, "rollout": {"trialPeriod": "5s"}}));
    let (started, mut good) = (Instant::now(), "one".to_owned());
    while started.elapsed() < Duration::from_secs(120) {
        scene.repo.write("web/round", random_word());
        scene.target("web", &scene.repo.greet("crash"));
        scene.rolled_back("web");
        scene.serves("web", AT_START, &[(&good, 1)]);
        good = random_word();
        scene.stable("web", &scene.repo.greet(&good));
        // A new pod has no back-off.
        scene.objects("Pod").delete(&scene.pods("web")[0].name());
        scene.ready_pods("web", 1);
    }
}
