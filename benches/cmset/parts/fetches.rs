//! The bytes that a fetch from a monorepo takes.

use std::time::Duration;

use crate::delivery::{all_at_once, write_small_files};
use crate::measure::{growth, metric, until};
use crate::origin::{Hook, Origin};
use crate::report::{Goal, Report};
use crate::support::*;

const OTHER_REFS: usize = 100_000;
const LARGE_FILES: usize = 100;
const LARGE_FILE_BYTES: usize = 10_000_000;

pub fn run(report: &mut Report, tenant: &Tenant) {
    for repository in [".", "../config.git"] {
        tenant.repo.git(&["-C", repository, "config", "core.compression", "0"]);
        tenant.repo.git(&["-C", repository, "config", "core.bigFileThreshold", "1m"]);
    }
    let mut noise = vec![0; LARGE_FILE_BYTES];
    for index in 0..LARGE_FILES {
        fastrand::fill(&mut noise);
        tenant.repo.write(&format!("media/{index}"), &noise);
    }
    write_small_files(tenant, "web", 20);
    let sha = tenant.repo.push_all("Add the files");
    let _origin = Origin::serve(tenant);
    tenant.apply_set(all_at_once("web", json!({})));
    tenant.rolled_out("web", &sha);
    let (bytes, all) = (tenant.repo.bytes() as f64, (LARGE_FILES * LARGE_FILE_BYTES) as f64);
    report.figure(
        "A first fetch of 20 small files beside 1 GB of large ones",
        "kB",
        &[bytes / 1e3],
        Goal::AtMost(all / 1e5),
    );

    let name = |index: usize| [format!("pull/{index}/head"), format!("heads/team/{index}"), format!("tags/v{index}")];
    let refs = (0..OTHER_REFS).map(|index| format!("{sha} refs/{}\n", name(index)[index % 3]));
    tenant.repo.write("../config.git/packed-refs", String::from_iter(refs));
    let metrics = format!("http://{}:8081/metrics", controller::owner(&tenant.namespace).ip());
    let fetches = || metric(&http::get(&metrics).unwrap(), "cmset_fetches_total", |it| it.contains("Succeeded"));
    let poll = || {
        let before = fetches();
        Hook::of(tenant).call();
        until(Duration::from_millis(50), || fetches() > before);
    };
    let bytes = [(); 5].map(|()| growth(|| tenant.repo.bytes() as f64, poll) / 1e3);
    report.figure("An idle poll beside 100,000 other refs", "kB", &bytes, Goal::AtMost(20.0));
}
