//! What cmset adds to the time until a new pod is Ready.

use std::time::Duration;

use crate::delivery::{all_at_once, idle_app, write_small_files};
use crate::measure::{millis, until};
use crate::origin::{Hook, Origin};
use crate::report::{Goal, Report};
use crate::support::objects::{object, template, with};
use crate::support::*;

fn time(tenant: &Tenant, set: &str, inject: &str, pin: Option<&str>) -> f64 {
    let metadata =
        json!({"metadata": {"labels": {"cmset.dev/inject": inject}, "annotations": {"commit.cmset.dev/web": pin}}});
    let pod = object("Pod", "starting", with(template(set, json!({"containers": [idle_app()]})), metadata));
    let pods = tenant.objects("Pod");
    // The kubelet looks at its containers once a second, and no phase of that may be favoured.
    std::thread::sleep(Duration::from_millis(fastrand::u64(..1000)));
    let time = millis(|| {
        tenant.apply(pod);
        until(Duration::from_millis(20), || Pod(pods.get("starting")).is_ready());
    });
    pods.delete("starting");
    eventually("the pod to go", || pods.try_get("starting").err().ok_or(()));
    time
}

pub fn run(report: &mut Report, tenant: &Tenant) {
    ["web", "env"].iter().for_each(|folder| write_small_files(tenant, folder, 20));
    let commit = tenant.repo.push("env/app.env", "LEVEL=info\n");
    let _origin = Origin::serve(tenant);
    tenant.apply_set(all_at_once("web", json!({})));
    let env = json!({"env": [{"container": "app", "file": "app.env"}], "load": {"strategy": "OnCreate"}});
    tenant.apply_set(all_at_once("env", env));
    ["web", "env"].iter().for_each(|set| drop(tenant.rolled_out(set, &commit)));

    let kinds =
        [("web", "false", None), ("web", "true", None), ("env", "true", None), ("web", "true", Some(&commit[..]))];
    let rounds = [(); 9].map(|()| kinds.map(|(set, inject, pin)| time(tenant, set, inject, pin)));
    let [plain, files, env, pinned] = [0, 1, 2, 3].map(|kind| rounds.map(|round| round[kind]));
    let without = ("without cmset", &plain[..]);
    report.compare("A new pod is Ready", "ms", &files, without, Goal::Excess(1000.0));
    report.compare("A new pod with `env` is Ready", "ms", &env, without, Goal::Excess(2000.0));
    report.compare("A new pod that pins a commit is Ready", "ms", &pinned, without, Goal::Excess(1500.0));

    let [skipped @ .., last] = [(); 4].map(|()| tenant.repo.greet(&random_word()));
    Hook::of(tenant).call();
    tenant.rolled_out("web", &last);
    let first = skipped.map(|commit| time(tenant, "web", "true", Some(&commit)));
    report.compare(
        "The first pod to pin a commit that was never built is Ready",
        "ms",
        &first,
        without,
        Goal::Excess(1500.0),
    );
}
