//! The races under a real kubelet, and what a reloader takes. The sides take turns, and so meet the same drift.

use std::time::Duration;

use crate::delivery::{BETWEEN_SAMPLES, Delivery, all_at_once, idle_app, write_small_files};
use crate::measure::{growth, millis, resident, wake_ups};
use crate::origin::Origin;
use crate::peers::{ConfigMapPods, GitSyncs};
use crate::report::{Goal, Report};
use crate::support::objects::shell;
use crate::support::*;

/// A thousand series, of which the one that is asked for grows.
const EXPORTER: &str = r#"trap exit TERM; httpd -p 8080 -h /tmp; seq 1000 | sed 's/.*/other_total{id="&"} 1/' >/tmp/rest
    while n=$((n + 10)); do { cat /tmp/rest; echo "requests_total{code=\"200\"} $n"; } >/tmp/new; mv /tmp/new /tmp/metrics; sleep 1; done"#;

fn start(tenant: &Tenant, pods: usize) -> (Origin<'_>, Delivery<'_>) {
    ["web", "plain"].iter().for_each(|folder| write_small_files(tenant, folder, 20));
    tenant.repo.push_all("Add the files");
    let origin = Origin::serve(tenant);
    tenant.apply_set(all_at_once("web", json!({})));
    (origin, Delivery::to_real_pods(tenant, "web", pods, idle_app()))
}

pub fn one(report: &mut Report, tenant: &Tenant) {
    let (origin, delivery) = start(tenant, 1);
    let (usual, clone) = (GitSyncs::start(&origin, 1, &[]), origin.shallow_clone());
    let tuned = GitSyncs::start(&origin, 1, &[("GIT_SSL_CAPATH", &origin.no_cas())]);
    let fetch = || clone.git(&["fetch", "--quiet", "--no-tags"]).succeed();
    let [mut own, mut of_usual, mut of_tuned, mut bare] = <[Vec<f64>; 4]>::default();
    for _ in 0..21 {
        own.push(delivery.time());
        of_usual.extend(usual.as_ref().map(GitSyncs::time));
        of_tuned.extend(tuned.as_ref().map(GitSyncs::time));
        fetch();
        std::thread::sleep(BETWEEN_SAMPLES);
        tenant.repo.greet(&random_word());
        bare.push(millis(|| drop(fetch())));
    }
    report.compare("1 real pod", "ms", &own, ("git-sync", &of_usual), Goal::Better(2.0));
    report.compare("1 real pod", "ms", &own, ("git-sync, kept from the system's CAs", &of_tuned), Goal::None);
    report.compare("1 real pod", "ms", &own, ("a bare `git fetch`", &bare), Goal::Within(1.5));

    let (pid, peer) = (delivery.reloader(), usual.map(|git_sync| git_sync.resident()).unwrap_or_default());
    report.compare("A reloader's memory", "MiB", &[resident(pid)], ("git-sync", &peer), Goal::Better(2.0));
    let size = std::fs::metadata(env!("CARGO_BIN_EXE_cmset-reloader")).unwrap().len();
    report.figure("The reloader's binary", "MB", &[size as f64 / 1e6], Goal::AtMost(4.5));
    // The outgoing folder is deleted ten seconds after a swap.
    std::thread::sleep(Duration::from_secs(11));
    let woken = growth(|| wake_ups(pid), || std::thread::sleep(Duration::from_secs(30)));
    report.figure("A reloader's wake-ups in 30 idle seconds, with 3 heartbeats", "", &[woken], Goal::AtMost(6.0));
    let memory = while_scraping(tenant);
    report.compare(
        "A reloader's memory while it scrapes 1,000 series",
        "MiB",
        &[memory],
        ("git-sync", &peer),
        Goal::Better(2.0),
    );
}

fn while_scraping(tenant: &Tenant) -> f64 {
    write_small_files(tenant, "scraped", 20);
    tenant.repo.push_all("Add a set that scrapes");
    crate::origin::Hook::of(tenant).call();
    let scrape =
        json!({"port": 8080, "path": "/metrics", "count": "requests_total{code='500'}", "outOf": "requests_total"});
    let check = json!({"name": "errors", "scrape": scrape, "max": "5%", "interval": "1s"});
    tenant.apply_set(all_at_once("scraped", json!({"rollout": {"analysis": [check]}})));
    let delivery = Delivery::to_real_pods(tenant, "scraped", 1, shell("app", EXPORTER));
    delivery.time();
    eventually("ten scrapes", || {
        let check = tenant.status("scraped")["analysis"][0].take();
        if check["events"].as_f64() >= Some(100.0) { Ok(()) } else { Err(check) }
    });
    resident(delivery.reloader())
}

pub fn twenty(report: &mut Report, tenant: &Tenant) {
    let (origin, delivery) = start(tenant, 20);
    let plain = ConfigMapPods::start(&origin, 20);
    let (own, (pipeline, annotated)): (Vec<f64>, (Vec<f64>, Vec<f64>)) =
        (0..11).map(|_| (delivery.time(), plain.time())).unzip();
    report.compare("20 real pods", "ms", &own, ("a pipeline with a ConfigMap", &pipeline), Goal::Better(5.0));
    report.compare("20 real pods", "ms", &own, ("annotating a ConfigMap's pods, with no git", &annotated), Goal::None);
}

pub fn hundred(report: &mut Report, tenant: &Tenant) {
    let (origin, delivery) = start(tenant, 100);
    let no_cas = origin.no_cas();
    for (name, variables, goal) in [
        ("100 git-syncs", &[][..], Goal::Better(40.0)),
        ("100 git-syncs, kept from the system's CAs", &[("GIT_SSL_CAPATH", no_cas.as_path())], Goal::None),
    ] {
        let git_syncs = GitSyncs::start(&origin, 100, variables);
        let (own, peer): (Vec<f64>, Vec<Option<f64>>) =
            (0..5).map(|_| (delivery.time(), git_syncs.as_ref().map(GitSyncs::time))).unzip();
        report.compare("100 real pods", "ms", &own, (name, &Vec::from_iter(peer.into_iter().flatten())), goal);
    }
    let fetches = growth(|| tenant.repo.connections() as f64, || drop(delivery.times(1)));
    report.figure("Fetches for one push to 100 pods", "", &[fetches], Goal::AtMost(1.0));
}
