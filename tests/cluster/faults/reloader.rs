//! A reloader is killed, cut off, out of space or robbed of its checkpoint.

use std::path::Path;
use std::time::{Duration, Instant};

use super::causes::{BlackHole, FullVolume, damage_checkpoint, kill_container};
use super::workload::Workload;
use crate::support::node::{Process, Signal};
use crate::support::objects::LIVE;
use crate::support::*;

fn reloader_log(tenant: &Tenant, pod: &Pod) -> String {
    tenant.kubectl(&["logs", &pod.name(), "--container", RELOADER]).succeed()
}

fn folders(mount: &Path) -> usize {
    std::fs::read_dir(mount).unwrap().flatten().filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).count()
}

#[test]
#[ignore = "needs a cluster"]
fn reloader_killed_in_mid_write_leaves_the_old_files_and_then_finishes() {
    let tenant = Tenant::new();
    let workload = Workload::rereading(&tenant, 1);
    let pod = tenant.pods("web").remove(0);
    let (reloader, mount) = (Process::of(&pod, RELOADER), node::mount_volume(&pod, "web"));
    let before = folders(&mount);
    // Enough files that the write outlasts a look at it.
    (0..5000).for_each(|file| tenant.repo.write(&format!("web/many/{file}"), "the same"));

    workload.push("two");
    let deadline = Instant::now() + Duration::from_secs(90);
    while folders(&mount) == before {
        assert!(Instant::now() < deadline, "the reloader began no folder");
        std::thread::sleep(Duration::from_millis(1));
    }
    reloader.signal(Signal::STOP);

    assert_eq!(pod.answer(LIVE), "one");
    kill_container(&workload, &pod, RELOADER);
    workload.finish();
    assert_eq!(std::fs::read_dir(mount.join("many")).unwrap().count(), 5000);
    assert_eq!(tenant.pods("web")[0].restarts("app"), 0);
}

#[test]
#[ignore = "needs a cluster"]
fn full_volume_keeps_the_old_files_and_is_reported() {
    let tenant = Tenant::new();
    let workload = Workload::rereading(&tenant, 1);
    let pod = tenant.pods("web").remove(0);

    for (volume, old, new) in
        [(node::mount_volume(&pod, "web"), "one", "two"), (node::state_volume(&pod), "two", "three")]
    {
        let full = FullVolume::start(volume);
        // Larger than what the reloader could free.
        tenant.repo.write("web/ballast", new.repeat(20_000));
        workload.push(new);

        eventually("the pod to report the cause", || {
            let error = tenant.pods("web")[0].reported("web", "error");
            if error.contains("No space left") { Ok(()) } else { Err(error) }
        });
        assert_eq!(pod.answer(LIVE), old);
        assert_eq!(tenant.condition("web", "Ready")["status"], "False");
        drop(full);
        workload.converge();
    }
    workload.finish();
}

#[test]
#[ignore = "needs a cluster"]
fn damaged_checkpoint_keeps_the_files_and_is_reported() {
    let tenant = Tenant::new();
    let workload = Workload::rereading(&tenant, 1);
    tenant.repo.write("web/constant", "in every revision");
    workload.push("two");
    workload.converge();
    let pod = tenant.pods("web").remove(0);

    damage_checkpoint(&workload, &pod);

    tenant.events_mention(&["--for", &format!("pod/{}", pod.name())], "cannot use the checkpoint: it is damaged");
    workload.converge();
    workload.push("three");
    workload.finish();
    assert_eq!(pod.answer("/etc/web/constant"), "in every revision");
    assert_eq!(tenant.pods("web")[0].restarts("app"), 0);
}

#[test]
#[ignore = "needs a cluster"]
fn black_holed_stream_is_noticed_and_replaced() {
    let tenant = Tenant::new();
    let workload = Workload::restarting(&tenant, 2, json!({}));
    let pod = tenant.pods("web").remove(0);
    let hole = BlackHole::start(&pod);

    workload.push("two");

    hole.wait_for_reconnection();
    workload.finish();
    assert_mentions(&reloader_log(&tenant, &pod), &["silent"]);
}
