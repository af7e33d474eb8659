//! Fetching over HTTPS: the time of a push, and the bytes of a monorepo.

use std::time::Duration;

use crate::delivery::{all_at_once, apply_repository, call_hook, hook_url};
use crate::measure::{growth, until};
use crate::peers::GitSyncs;
use crate::real_pods::{race, scaled, small_files};
use crate::report::{Goal, Report};
use crate::support::objects::credential;
use crate::support::*;

const OTHER_REFS: usize = 100_000;
const LARGE_FILES: usize = 100;
const LARGE_FILE_BYTES: usize = 10_000_000;

/// Pushes the set's files with whatever else has been written, and waits until it has them. Gives the URL and the CA.
fn start(tenant: &Tenant) -> (String, String) {
    small_files().for_each(|(name, text)| tenant.repo.write(&format!("web/{name}"), text));
    tenant.repo.push_all("Add the files");
    let (url, ca) = tenant.repo.over_https();
    tenant.apply(credential("git", json!({"ca.crt": ca})));
    apply_repository(tenant);
    tenant.objects("ConfigRepository").patch("config", json!({"spec": {"url": url, "secretRef": {"name": "git"}}}));
    tenant.apply_set(all_at_once("web", json!({})));
    (url, ca)
}

pub fn run(report: &mut Report) {
    let tenant = Tenant::alone();
    let ((url, ca), folder) = (start(&tenant), tempfile::tempdir().unwrap());
    let [file, none] = ["ca.crt", "none"].map(|name| folder.path().join(name));
    std::fs::write(&file, ca).and(std::fs::create_dir(&none)).unwrap();
    let one = scaled(&tenant, "web", 1);
    one.begin_long_trials();
    // Beside the CA that it is given, git loads the system's folder of them. cmset keeps it from that.
    let variables = [("GIT_SSL_CAINFO", file.as_path()), ("GIT_SSL_CAPATH", &none)];
    for (work, variables) in [
        ("1 real pod, over HTTPS", &variables[..1]),
        ("the same, with git-sync kept from the system's CAs", &variables),
    ] {
        let (own, peer) = race(&one, GitSyncs::start_with(&tenant, 1, &url, variables).as_ref(), 21);
        report.compare(work, "ms", &own, ("git-sync", &peer), Goal::Better(2.0));
    }
    idle_poll(report, &tenant);
    first_fetch(report, &tenant.neighbour());
}

fn idle_poll(report: &mut Report, tenant: &Tenant) {
    let sha = tenant.repo.git(&["rev-parse", "HEAD"]);
    let name = |index: usize| [format!("pull/{index}/head"), format!("heads/team/{index}"), format!("tags/v{index}")];
    let refs = (0..OTHER_REFS).map(|index| format!("{sha} refs/{}\n", name(index)[index % 3]));
    tenant.repo.write("../config.git/packed-refs", String::from_iter(refs));
    let metrics = format!("http://{}:8081/metrics", controller::owner(&tenant.namespace).ip());
    let fetches =
        || crate::measure::metric(&http::get(&metrics).unwrap(), "cmset_fetches_total", |it| it.contains("Succeeded"));
    let poll = || {
        let before = fetches();
        call_hook(&hook_url(tenant));
        until(Duration::from_millis(50), || fetches() > before);
    };
    let bytes = [(); 5].map(|()| growth(|| tenant.repo.bytes() as f64, poll) / 1e3);
    report.figure("an idle poll beside 100,000 other refs", "kB", &bytes, Goal::AtMost(20.0));
}

fn first_fetch(report: &mut Report, tenant: &Tenant) {
    for repository in [".", "../config.git"] {
        tenant.repo.git(&["-C", repository, "config", "core.compression", "0"]);
        tenant.repo.git(&["-C", repository, "config", "core.bigFileThreshold", "1m"]);
    }
    let mut noise = vec![0; LARGE_FILE_BYTES];
    for index in 0..LARGE_FILES {
        fastrand::fill(&mut noise);
        tenant.repo.write(&format!("media/{index}"), &noise);
    }
    start(tenant);
    let (bytes, all) = (tenant.repo.bytes() as f64, (LARGE_FILES * LARGE_FILE_BYTES) as f64);
    report.figure(
        "a first fetch of 20 small files beside 1 GB of large ones",
        "kB",
        &[bytes / 1e3],
        Goal::AtMost(all / 1e5),
    );
}
