//! Real pods under a real kubelet, with cmset installed by its chart.

use std::time::Duration;

use crate::delivery::{Delivery, all_at_once, apply_repository, call_hook, hook_url};
use crate::measure::{bytes_received, growth, millis, resident, until, wake_ups};
use crate::peers::{ConfigMapPods, GitSyncs};
use crate::report::{Goal, Report};
use crate::support::node::Process;
use crate::support::objects::{deployment, object, shell, template, with};
use crate::support::*;

const FILES: usize = 20;
const LARGE_FILES: usize = 3072;
const LARGE_FILE_BYTES: usize = 10 << 10;

/// With no probe, since a hundred of those would be most of the node's work.
pub fn idle_app() -> Value {
    shell("app", "trap exit TERM; sleep 86400 & wait")
}

pub fn small_files() -> impl Iterator<Item = (String, String)> {
    let names = (1..FILES).map(|index| format!("file-{index}.yaml")).chain(["greeting".to_owned()]);
    names.map(|name| (name.clone(), format!("{name}: value\n").repeat(20)))
}

pub fn scaled<'a>(tenant: &'a Tenant, set: &'a str, count: usize) -> Delivery<'a> {
    tenant.apply(deployment(set, count, json!({"containers": [idle_app()]})));
    let files = tenant.ready_pods(set, count).iter().map(|pod| node::mount_volume(pod, set).join("greeting")).collect();
    Delivery { tenant, set, files }
}

fn reloader(tenant: &Tenant, set: &str) -> u32 {
    Process::of(&tenant.pods(set)[0], "cmset-reloader").0.as_raw_pid().unsigned_abs()
}

/// Takes turns, so that both sides meet the same drift of the machine.
pub fn race(own: &Delivery, peer: Option<&GitSyncs>, samples: usize) -> (Vec<f64>, Vec<f64>) {
    let (own, peer): (Vec<f64>, Vec<Option<f64>>) =
        (0..samples).map(|_| (own.time(), peer.map(GitSyncs::time))).unzip();
    (own, peer.into_iter().flatten().collect())
}

pub fn run(report: &mut Report) {
    let tenant = Tenant::alone();
    small_files().for_each(|(name, text)| tenant.repo.write(&format!("web/{name}"), text));
    tenant.repo.push_all("Add the files");
    apply_repository(&tenant);
    tenant.apply_set(all_at_once("web", json!({})));

    let (one, git_sync) = (scaled(&tenant, "web", 1), GitSyncs::start(&tenant, 1));
    one.begin_long_trials();
    let (own, peer) = race(&one, git_sync.as_ref(), 21);
    report.compare("1 real pod", "ms", &own, ("git-sync", &peer), Goal::Better(2.0));
    let peer_memory = git_sync.map(|git_sync| git_sync.resident()).unwrap_or_default();
    footprint(report, &tenant, &peer_memory);
    large_revision(report, &tenant.neighbour(), &peer_memory);
    start_up(report, &tenant);

    let twenty = scaled(&tenant, "web", 20);
    let plain = ConfigMapPods::start(&tenant, 20, small_files().collect());
    let (own, annotated): (Vec<f64>, Vec<f64>) = (0..11).map(|_| (twenty.time(), plain.time(true))).unzip();
    report.compare("20 real pods", "ms", &own, ("annotated ConfigMap", &annotated), Goal::Better(5.0));
    let left_alone = [(); 3].map(|()| plain.time(false) / 1e3);
    report.figure("for scale: that ConfigMap, left alone", "s", &left_alone, Goal::None);
    plain.remove();

    let (hundred, git_syncs) = (scaled(&tenant, "web", 100), GitSyncs::start(&tenant, 100));
    let (own, peer) = race(&hundred, git_syncs.as_ref(), 5);
    report.compare("100 real pods", "ms", &own, ("100 git-syncs", &peer), Goal::Better(30.0));
    let fetches = growth(|| tenant.repo.connections() as f64, || drop(hundred.times(1)));
    report.figure("their fetches for one push", "", &[fetches], Goal::AtMost(1.0));
}

fn footprint(report: &mut Report, tenant: &Tenant, peer_memory: &[f64]) {
    let pid = reloader(tenant, "web");
    report.compare("the reloader's memory", "MiB", &[resident(pid)], ("git-sync", peer_memory), Goal::Better(2.0));
    let size = std::fs::metadata(env!("CARGO_BIN_EXE_cmset-reloader")).unwrap().len();
    report.figure("its binary", "MB", &[size as f64 / 1e6], Goal::AtMost(4.0));
    let woken = growth(|| wake_ups(pid), || std::thread::sleep(Duration::from_secs(30)));
    report.figure("its wake-ups in 30 idle seconds, with 3 heartbeats", "", &[woken], Goal::AtMost(12.0));
}

fn large_revision(report: &mut Report, tenant: &Tenant, peer_memory: &[f64]) {
    for index in 0..LARGE_FILES {
        let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(LARGE_FILE_BYTES).collect();
        tenant.repo.write(&format!("large/{}/{index}", index % 32), noise);
    }
    tenant.repo.push("large/greeting", "one");
    apply_repository(tenant);
    tenant.apply_set(all_at_once("large", json!({"revisionHistoryLimit": 2})));
    let large = scaled(tenant, "large", 1);
    large.begin_long_trials();
    let (pid, mut times) = (reloader(tenant, "large"), Vec::new());
    let sent = [(); 5].map(|()| growth(|| bytes_received(pid), || times.push(large.time())));
    let share = sent.map(|bytes| 100.0 * bytes / (LARGE_FILES * LARGE_FILE_BYTES) as f64);
    report.figure("one small file of a 30 MiB revision: share sent", "%", &share, Goal::AtMost(1.0));
    report.figure("its time", "ms", &times, Goal::None);
    report.compare(
        "the reloader's memory after it",
        "MiB",
        &[resident(pid)],
        ("git-sync with 20 files", peer_memory),
        Goal::Better(2.0),
    );
}

fn start_up(report: &mut Report, tenant: &Tenant) {
    let pods = tenant.objects("Pod");
    let time = |inject: &str, pin: Option<&str>| {
        let labels =
            json!({"metadata": {"labels": {"cmset.dev/inject": inject}, "annotations": {"commit.cmset.dev/web": pin}}});
        let pod = object("Pod", "starting", with(template("web", json!({"containers": [idle_app()]})), labels));
        // The kubelet looks at its containers once a second, and no phase of that may be favoured.
        std::thread::sleep(Duration::from_millis(fastrand::u64(..1000)));
        let time = millis(|| {
            tenant.apply(pod);
            until(Duration::from_millis(20), || Pod(pods.get("starting")).is_ready());
        });
        pods.delete("starting");
        eventually("the pod to go", || pods.try_get("starting").err().ok_or(()));
        time
    };
    let (own, plain): (Vec<f64>, Vec<f64>) = (0..11).map(|_| (time("true", None), time("false", None))).unzip();
    report.compare("a new pod is Ready", "ms", &own, ("without cmset", &plain), Goal::Excess(1500.0));
    let commit = text(&tenant.status("web")["commit"]);
    let built = [(); 11].map(|()| time("true", Some(&commit)));
    report.compare("one that pins a commit", "ms", &built, ("without cmset", &plain), Goal::Excess(1500.0));

    let commits = [(); 6].map(|()| tenant.repo.greet(&random_word()));
    call_hook(&hook_url(tenant));
    tenant.rolled_out("web", &commits[5]);
    let skipped: Vec<f64> = commits[..5].iter().map(|commit| time("true", Some(commit))).collect();
    let work = "the first to pin a commit that was never built";
    report.compare(work, "ms", &skipped, ("without cmset", &plain), Goal::Excess(1500.0));
}
