//! A thousand sets on one large repository.

use std::fmt::Write;
use std::process::Command;
use std::time::Duration;

use crate::delivery::{all_at_once, apply_repository, call_hook, hook_url};
use crate::load::Load;
use crate::measure::{api_metrics, growth, in_parallel, metric, millis, settled_resident, until};
use crate::real_pods::idle_app;
use crate::replicas::Replicas;
use crate::report::{Goal, Report};
use crate::support::objects::{object, template, with};
use crate::support::*;

pub const SETS: usize = 1000;
const FILES_IN_A_SET: usize = 50;
const COMMITS: usize = 20_000;
const ADMISSIONS: usize = 2000;

fn set_name(index: usize) -> String {
    format!("app-{index:03}")
}

fn write_history(tenant: &Tenant) {
    let mut script = String::new();
    for commit in 0..COMMITS {
        let time = 1_700_000_000 + commit;
        write!(script, "commit refs/heads/main\ncommitter Test <test@example.com> {time} +0000\ndata 6\nChange\n")
            .unwrap();
        let changed = if commit == 0 { 0..SETS * FILES_IN_A_SET } else { commit * 2..commit * 2 + 1 };
        for file in changed {
            let name = if file < SETS { "greeting".into() } else { format!("file-{}.yaml", file / SETS) };
            let text = format!("file: {file}\ncommit: {commit}\n").repeat(10);
            write!(script, "M 644 inline {}/{name}\ndata {}\n{text}\n", set_name(file % SETS), text.len()).unwrap();
        }
    }
    Command::new("git").args(["fast-import", "--quiet"]).current_dir(tenant.repo.clone_dir()).input(&script).succeed();
    tenant.repo.git(&["reset", "--hard", "--quiet"]);
    tenant.repo.git(&["push", "--quiet", "origin", "main"]);
}

/// Waits until each set is Ready on the commit that the clone is at.
fn await_sets(tenant: &Tenant, sets: &[String]) {
    let (objects, commit) = (tenant.objects("ConfigMapSet"), tenant.repo.git(&["rev-parse", "HEAD"]));
    for set in sets {
        until(Duration::from_millis(50), || {
            let status = &objects.get(set)["status"];
            status["commit"] == commit
                && items(&status["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
        });
    }
}

/// Gives the times of commits that change every set, and then the owner's memory.
fn grow_to(tenant: &Tenant, sets: &[String], replicas: &Replicas) -> ([f64; 3], f64) {
    in_parallel(&sets[1..], |set| drop(tenant.apply(all_at_once(set, json!({})))));
    await_sets(tenant, sets);
    let times = [(); 3].map(|()| {
        sets.iter().for_each(|set| tenant.repo.write(&format!("{set}/greeting"), random_word()));
        let url = hook_url(tenant);
        tenant.repo.push_all("Change every set");
        millis(|| {
            call_hook(&url);
            await_sets(tenant, sets);
        })
    });
    (times, settled_resident(replicas.owner(tenant).pid()))
}

pub fn run(report: &mut Report, tenant: &Tenant, replicas: &Replicas) {
    let sets: Vec<String> = (0..SETS).map(set_name).collect();
    write_history(tenant);
    apply_repository(tenant);
    tenant.apply_set(all_at_once(&sets[0], json!({})));
    let load = Load::new(tenant, &sets[0], 1);
    load.delivery.begin_long_trials();
    let alone = load.delivery.times(7);

    let before = settled_resident(replicas.owner(tenant).pid());
    let (tenth_times, tenth_memory) = grow_to(tenant, &sets[..SETS / 10], replicas);
    let (times, memory) = grow_to(tenant, &sets, replicas);
    report.compare("1,000 sets, a commit changes all", "ms", &times, ("100 sets", &tenth_times), Goal::Within(12.0));
    let (memory, tenth_memory) = (memory - before, tenth_memory - before);
    report.compare(
        "what they add to the owner's memory",
        "MiB",
        &[memory],
        ("100 sets", &[tenth_memory]),
        Goal::Within(12.0),
    );

    let (mut times, mut catching_up) = (Vec::new(), Vec::new());
    let builds = [(); 3].map(|()| {
        growth(
            || replicas.owner(tenant).metric("cmset_builds_total"),
            || {
                times.push(load.delivery.time());
                catching_up.push(millis(|| await_sets(tenant, &sets)) / 1e3);
            },
        )
    });
    report.compare("1,000 sets, a commit changes one", "ms", &times, ("its only set", &alone), Goal::Within(3.0));
    report.figure("sets built for it", "", &builds, Goal::AtMost(1.0));
    report.figure("until the other 999 show its sha", "s", &catching_up, Goal::None);
    let following = load.delivery.times(6).split_off(1);
    report.compare("a commit that comes meanwhile", "ms", &following, ("its only set", &alone), Goal::Within(3.0));
    await_sets(tenant, &sets);
    admission(report, tenant, &sets, replicas);
}

fn admission(report: &mut Report, tenant: &Tenant, sets: &[String], replicas: &Replicas) {
    let pods = tenant.objects("Pod");
    // With no label, a pod has to pass the match conditions.
    let admit = |index: usize, label: Option<&str>| {
        let pod = template(&sets[index % SETS], json!({"containers": [idle_app()]}));
        let pod = object("Pod", "new", with(pod, json!({"metadata": {"labels": {"cmset.dev/inject": label}}})));
        millis(|| assert_eq!(Pod(pods.dry_run(pod).unwrap()).is_injected(), label.is_none()))
    };
    let calls = |bound: &str| {
        let is_wanted = |labels: &str| labels.contains("pods.cmset.dev") && labels.contains(&format!("le=\"{bound}\""));
        metric(&api_metrics(), "apiserver_admission_webhook_admission_duration_seconds_bucket", is_wanted)
    };
    let answers = |bound: &str| replicas.bucket("cmset_admission_duration_seconds", bound);
    let counts = || [calls("0.005"), calls("+Inf"), answers("0.005"), answers("+Inf")];
    let before = counts();
    let (own, plain): (Vec<f64>, Vec<f64>) =
        (0..ADMISSIONS).map(|at| (admit(at, None), admit(at, Some("false")))).unzip();
    let after = counts();
    let [called, answered] = [0, 2].map(|at| 100.0 * (after[at] - before[at]) / (after[at + 1] - before[at + 1]));
    report.figure("admission with 1,000 sets: webhook calls within 5 ms", "%", &[called], Goal::AtLeast(99.0));
    report.figure("the handler alone, without TLS and JSON, within 5 ms", "%", &[answered], Goal::None);
    report.compare("the whole request, match conditions included", "ms", &own, ("without cmset", &plain), Goal::None);
}
