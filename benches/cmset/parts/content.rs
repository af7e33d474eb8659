//! Large revisions, many files, and a long history.

use std::collections::BTreeMap;

use super::sets::{await_sets, write_history};
use crate::delivery::{Delivery, all_at_once, idle_app};
use crate::load::Load;
use crate::measure::{
    api_metrics, bytes_received, forget_peak, growth, metric, millis, peak_resident, peaks_of_children, resident,
    resident_with_children, settled_resident,
};
use crate::origin::Origin;
use crate::replicas::Replicas;
use crate::report::{Goal, Report};
use crate::support::*;

const LARGE_FILES: usize = 3072;
const LARGE_FILE_BYTES: usize = 10 << 10;
const SAMPLES: usize = 3;

/// By uid, the bytes in each of the revisions' ConfigMaps, before base64.
fn stored(tenant: &Tenant) -> BTreeMap<String, usize> {
    let size = |it: &Value| (text(&it["metadata"]["uid"]), text(&it["binaryData"]["archive"]).len() / 4 * 3);
    let names = tenant.kubectl(&["get", "configmaps", "--selector=cmset.dev/set", "--output=name"]).succeed();
    let get = |name: &str| tenant.objects("ConfigMap").try_get(name.trim_start_matches("configmap/")).ok();
    names.lines().filter_map(get).map(|it| size(&it)).collect()
}

fn config_map_posts() -> f64 {
    let is_post = |labels: &str| labels.contains(r#",resource="configmaps""#) && labels.contains(r#"verb="POST""#);
    metric(&api_metrics(), "apiserver_request_total", is_post)
}

pub fn large_revision(report: &mut Report, tenant: &Tenant) {
    let mut noise = [0; LARGE_FILE_BYTES];
    for index in 0..LARGE_FILES {
        fastrand::fill(&mut noise);
        tenant.repo.write(&format!("web/{}/{index}", index % 32), noise);
    }
    tenant.repo.greet("one");
    let _origin = Origin::serve(tenant);
    tenant.apply_set(all_at_once("web", json!({"revisionHistoryLimit": 2})));
    let delivery = Delivery::to_real_pods(tenant, "web", 1, idle_app());
    let (pid, share) = (delivery.reloader(), |bytes: f64| 100.0 * bytes / (LARGE_FILES * LARGE_FILE_BYTES) as f64);
    let sample = |_| {
        // Another file each time, and of another length, which moves all that comes after it.
        let index = fastrand::usize(..LARGE_FILES);
        tenant.repo.write(&format!("web/{}/{index}", index % 32), random_word());
        let (before, mut time) = (stored(tenant), 0.0);
        let (posts, sent) = (config_map_posts(), growth(|| bytes_received(pid), || time = delivery.time()));
        let written: Vec<usize> =
            stored(tenant).into_iter().filter(|(uid, _)| !before.contains_key(uid)).map(|it| it.1).collect();
        assert_eq!(config_map_posts() - posts, written.len() as f64, "some were sent that were there already");
        (time, share(written.iter().sum::<usize>() as f64), share(sent))
    };
    let (times, written, sent): (Vec<f64>, Vec<f64>, Vec<f64>) = (0..7).map(sample).collect();
    report.figure("Two small files change in a 30 MiB revision", "ms", &times, Goal::None);
    report.figure("The share of a 30 MiB revision that is stored again", "%", &written, Goal::AtMost(5.0));
    report.figure("The share of a 30 MiB revision that is sent to a pod", "%", &sent, Goal::AtMost(1.0));
    report.figure("A reloader's memory with a 30 MiB revision", "MiB", &[resident(pid)], Goal::None);
}

pub fn files_and_history(report: &mut Report, tenant: &Tenant) {
    let replicas = Replicas::install(1);
    let (_origin, load) = Load::of_three_files(tenant, 1);
    let owner = replicas.owner(tenant).pid();
    let before = resident_with_children(owner);
    report.figure("A replica's memory with one set and one pod", "MiB", &[before], Goal::AtMost(40.0));

    let [(tenth_times, tenth_memory), (times, memory)] = [1000, 10_000].map(|files| {
        let sample = |_| {
            (3..files).for_each(|at| tenant.repo.write(&format!("web/{}/{at}", at % 32), random_word().repeat(16)));
            forget_peak(owner);
            (load.delivery.time(), peak_resident(owner) - before)
        };
        (0..SAMPLES).map(sample).unzip::<f64, f64, Vec<f64>, Vec<f64>>()
    });
    report.compare("10,000 new files", "ms", &times, ("1,000 files", &tenth_times), Goal::Within(12.0));
    let work = "A replica's peak memory for 10,000 new files";
    report.compare(work, "MiB", &memory, ("1,000 files", &tenth_memory), Goal::Within(12.0));
    drop(load);
    settled_resident(owner);

    let [(tenth_times, tenth_memory), (times, memory)] = [2000, 20_000].map(|commits| {
        let repository = tenant.neighbour();
        write_history(&repository, 10, commits);
        let (origin, head) = (Origin::serve(&repository), repository.repo.git(&["rev-parse", "HEAD"]));
        // The first commit is the last that changed this set's files, and is looked for.
        let sets = ["app-001".to_owned()];
        let sample = |_| {
            let before = peaks_of_children(owner);
            let namespace = tenant.neighbour();
            origin.declare_in(&namespace);
            let time = millis(|| {
                namespace.apply(all_at_once(&sets[0], json!({})));
                await_sets(&namespace, &sets, &head);
            });
            let new = peaks_of_children(owner).into_iter().filter(|(child, _)| !before.contains_key(child));
            (time, new.map(|(_, peak)| peak).reduce(f64::max).unwrap())
        };
        (0..SAMPLES).map(sample).unzip::<f64, f64, Vec<f64>, Vec<f64>>()
    });
    report.compare("A new set on 20,000 commits", "ms", &times, ("2,000 commits", &tenth_times), Goal::Within(12.0));
    let work = "The git worker's peak memory for a new set on 20,000 commits";
    report.compare(work, "MiB", &memory, ("2,000 commits", &tenth_memory), Goal::Within(12.0));
}
