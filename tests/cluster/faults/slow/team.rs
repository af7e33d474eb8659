//! What a team and its pods do on any day, for the random run; and one race that takes many rounds to meet.

use std::time::{Duration, Instant};

use crate::faults::workload::Workload;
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
pub fn follow_up(event: Event, workload: &Workload) {
    let tenant = workload.tenant;
    match event {
        Event::CrashingPod | Event::RollbackBesideAStuckImage => drop(workload.push(&random_word())),
        Event::RefusedLoadOfASecondSet => {
            let word = tenant.repo.git(&["show", "HEAD:flags/flag"]);
            eventually("the flag to arrive", || {
                drop(tenant.cmset(&["retry", "flags"]).attempt());
                let flags: Vec<_> = tenant.pods("web").iter().map(|pod| pod.answer("/etc/flags/flag")).collect();
                flags.iter().all(|flag| *flag == word).then_some(()).ok_or(flags)
            });
        }
        _ => {}
    }
}

/// `flags`, in the same container as `web`, and loaded over HTTP.
pub fn add_second_set(tenant: &Tenant) {
    tenant.repo.push("flags/flag", "one");
    tenant.apply_repository(json!({}));
    let mount = json!([{"name": "app", "mountPath": "/etc/flags"}]);
    let load = reloads();
    tenant.apply_set(set(
        "flags",
        json!({"selector": {"matchLabels": {"app": "web"}}, "containers": mount, "load": load}),
    ));
}

/// A pod of the app that is never Ready, and so gets no requests.
fn visitor(tenant: &Tenant, script: &str, spec_changes: Value, meanwhile: &dyn Fn()) {
    let container = with(shell("app", script), json!({"readinessProbe": {"tcpSocket": {"port": 1}}}));
    let spec = with(json!({"containers": [container], "terminationGracePeriodSeconds": 1}), spec_changes);
    tenant.apply(object("Pod", "visitor", template("web", spec)));
    meanwhile();
    tenant.objects("Pod").delete("visitor");
    eventually_eq("that the visitor has gone", true, || tenant.objects("Pod").try_get("visitor").is_err());
}

pub fn cause(event: Event, workload: &Workload, pods: usize, a_while: &dyn Fn()) {
    let tenant = workload.tenant;
    let use_image =
        |image: &str| drop(tenant.kubectl(&["set", "image", "deployment/web", &format!("app={image}")]).succeed());
    let is_updated = || drop(tenant.kubectl(&["rollout", "status", "deployment/web", "--timeout=150s"]).succeed());
    match event {
        Event::LatePod => visitor(tenant, "sleep 600", json!({"initContainers": [shell("wait", "sleep 12")]}), a_while),
        Event::FinishingPod => visitor(tenant, "sleep 2", json!({"restartPolicy": "Never"}), a_while),
        Event::CrashingPod => visitor(tenant, "sleep 2; exit 1", json!({}), a_while),
        Event::UnreadyPod => visitor(tenant, "trap exit TERM; sleep 600 & wait", json!({}), a_while),
        Event::RollingUpdate => {
            tenant.kubectl(&["rollout", "restart", "deployment/web"]).succeed();
            is_updated();
        }
        Event::RollbackBesideAStuckImage => {
            use_image("local.test/missing:1");
            a_while();
            // A push may overtake the target that it names.
            eventually("a rollback", || tenant.cmset(&["rollback", "web"]).attempt());
            eventually("every serving pod to be on the stable revision", || {
                let stable = tenant.status("web")["stableRevision"].clone();
                let serving = tenant.pods("web").into_iter().filter(|pod| pod.answer(AT_START).len() <= 32);
                let active: Vec<_> = serving.map(|pod| pod.reported("web", "active")).collect();
                active.iter().all(|active| stable == *active).then_some(()).ok_or(active)
            });
            use_image(BUSYBOX);
            is_updated();
        }
        Event::Burst => {
            tenant.scale("web", pods + 1);
            (0..10).for_each(|_| drop(workload.push(&random_word())));
            a_while();
            tenant.scale("web", pods);
        }
        Event::RefusedLoadOfASecondSet => {
            // A restart of the first set's may take the mark away again.
            tenant.pods("web").iter().for_each(|pod| drop(tenant.exec(pod, "touch /tmp/refuse").attempt()));
            workload.push_with_flag(&random_word());
            a_while();
        }
        Event::SetMadeAgain => {
            let set = backed_up(&tenant.objects("ConfigMapSet").get("web"));
            tenant.objects("ConfigMapSet").delete("web");
            a_while();
            tenant.apply(set);
        }
    }
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn fix_that_follows_a_rollback_at_once_is_never_rejected() {
    let tenant = Tenant::alone();
    tenant.start_web(1, json!({"load": {"strategy": "RestartAppContainers"}, "rollout": {"trialPeriod": "5s"}}));
    let (started, mut good) = (Instant::now(), "one".to_owned());
    while started.elapsed() < Duration::from_secs(120) {
        tenant.repo.write("web/round", random_word());
        tenant.target("web", &tenant.repo.greet("crash"));
        tenant.rolled_back("web");
        tenant.serves("web", AT_START, &[(&good, 1)]);
        good = random_word();
        tenant.stable("web", &tenant.repo.greet(&good));
        // A new pod has no back-off.
        tenant.objects("Pod").delete(&tenant.pods("web")[0].name());
        tenant.ready_pods("web", 1);
    }
}
