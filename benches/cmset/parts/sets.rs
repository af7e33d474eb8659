//! A thousand sets on one large repository.

use std::fmt::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::delivery::{BETWEEN_SAMPLES, all_at_once};
use crate::load::Load;
use crate::measure::{api_writes, await_no_writes, growth, in_parallel, millis, settled_resident, until};
use crate::origin::{Hook, Origin};
use crate::replicas::Replicas;
use crate::report::{Goal, Report};
use crate::support::objects::backed_up;
use crate::support::*;

pub const SETS: usize = 1000;
const FILES_IN_A_SET: usize = 50;
const SAMPLES: usize = 3;

pub fn set_names() -> Vec<String> {
    (0..SETS).map(|index| format!("app-{index:03}")).collect()
}

/// The first commit has every set's files, and each later one changes a file of an even-numbered set.
pub fn write_history(tenant: &Tenant, sets: usize, commits: usize) {
    let (mut script, names, files) = (String::new(), set_names(), sets * FILES_IN_A_SET);
    for commit in 0..commits {
        let time = 1_700_000_000 + commit;
        write!(script, "commit refs/heads/main\ncommitter Test <test@example.com> {time} +0000\ndata 6\nChange\n")
            .unwrap();
        let one = commit * 2 % files;
        for file in if commit == 0 { 0..files } else { one..one + 1 } {
            let name = if file < sets { "greeting".into() } else { format!("file-{}.yaml", file / sets) };
            let text = format!("file: {file}\ncommit: {commit}\n").repeat(10);
            write!(script, "M 644 inline {}/{name}\ndata {}\n{text}\n", names[file % sets], text.len()).unwrap();
        }
    }
    Command::new("git").args(["fast-import", "--quiet"]).current_dir(tenant.repo.clone_dir()).input(&script).succeed();
    tenant.repo.git(&["reset", "--hard", "--quiet"]);
    tenant.repo.git(&["push", "--quiet", "origin", "main"]);
}

/// Waits until each set is Ready on the commit. A list of a thousand is costly, so it follows looks at a few.
/// Gives the time at which the list that showed it began.
pub fn await_sets(tenant: &Tenant, sets: &[String], commit: &str) -> Instant {
    let objects = tenant.objects("ConfigMapSet");
    let is_ready = |set: &Value| {
        set["status"]["commit"] == commit
            && items(&set["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
    };
    let mut lagging = Vec::from_iter(sets.last().cloned());
    loop {
        lagging.iter().rev().take(8).for_each(|set| until(Duration::from_millis(20), || is_ready(&objects.get(set))));
        let (began, all) = (Instant::now(), objects.list("").into_iter().filter(|set| !is_ready(set)));
        lagging = all.map(|set| text(&set["metadata"]["name"])).filter(|name| sets.contains(name)).collect();
        if lagging.is_empty() {
            return began;
        }
    }
}

/// Gives the time of a commit that changes every set, the time until its last write, and the writes for each set.
fn change_all(tenant: &Tenant, sets: &[String]) -> (f64, f64, f64) {
    sets.iter().for_each(|set| tenant.repo.write(&format!("{set}/greeting"), random_word()));
    let (hook, commit) = (Hook::of(tenant), tenant.repo.push_all("Change every set"));
    let (mut time, mut writing) = (0.0, 0.0);
    let writes = growth(api_writes, || {
        let began = Instant::now();
        hook.call();
        time = (await_sets(tenant, sets, &commit) - began).as_secs_f64() * 1e3;
        writing = (await_no_writes() - began).as_secs_f64() * 1e3;
    });
    (time, writing, writes / sets.len() as f64)
}

/// The API server's own time for the writes that such a commit needs: each set's content, record and status. They are
/// copies, written while cmset is paused.
fn needed_writes(tenant: &Tenant, replicas: &Replicas, set: &str) -> f64 {
    let record = tenant.objects("ConfigRevision").get(&text(&tenant.status(set)["targetRevision"]));
    let content = tenant.objects("ConfigMap").get(&text(&record["spec"]["configMaps"][0]));
    let copy = |original: &Value| {
        let mut copy = backed_up(original);
        copy["metadata"] = json!({"name": format!("copy-{}", random_word()), "labels": {"copy": "true"}});
        copy
    };
    let mut all = tenant.objects("ConfigMapSet").list("");
    all.iter_mut().for_each(|set| set["status"]["conditions"][0]["message"] = random_word().into());
    let call = |kind: &str, method: &str, path: &str, body: &Value| {
        tenant.objects(kind).call(method, path, "application/json", body).unwrap();
    };
    let write = |set: &Value| {
        call("ConfigMap", "POST", "", &copy(&content));
        call("ConfigRevision", "POST", "", &copy(&record));
        call("ConfigMapSet", "PUT", &format!("/{}/status", text(&set["metadata"]["name"])), set);
    };
    // A quarter at a time, since a long pause would cost the replicas their Lease.
    let write_some = |some: &[Value]| {
        await_no_writes();
        replicas.paused(|| millis(|| in_parallel(some, write)))
    };
    let time = all.chunks(SETS / 4).map(write_some).sum();
    // Or the replicas' memory would count them.
    call("ConfigRevision", "DELETE", "?labelSelector=copy", &json!({}));
    await_no_writes();
    time
}

pub fn run(report: &mut Report, tenant: &Tenant) {
    let (replicas, sets) = (Replicas::install(2), set_names());
    write_history(tenant, SETS, 20_000);
    let _origin = Origin::serve(tenant);
    tenant.apply_set(all_at_once(&sets[0], json!({})));
    let load = Load::new(tenant, &sets[0], 1);
    load.delivery.begin_long_trials();
    let alone = load.delivery.times(7);

    let (owner, head) = (replicas.owner(tenant).pid(), || tenant.repo.git(&["rev-parse", "HEAD"]));
    let before = settled_resident(owner);
    let grow_to = |sets: &[String]| {
        in_parallel(&sets[1..], |set| drop(tenant.apply(all_at_once(set, json!({})))));
        await_sets(tenant, sets, &head());
        await_no_writes();
    };
    grow_to(&sets[..SETS / 10]);
    let tenth_times = [(); SAMPLES].map(|()| change_all(tenant, &sets[..SETS / 10]).0);
    let tenth_memory = [settled_resident(owner) - before];
    grow_to(&sets);
    let (own, own_time): (Vec<_>, Vec<f64>) =
        (0..SAMPLES).map(|_| (change_all(tenant, &sets), needed_writes(tenant, &replicas, &sets[1]))).unzip();
    let (times, writing, writes): (Vec<f64>, Vec<f64>, Vec<f64>) = own.into_iter().collect();
    let (memory, needed) = ([settled_resident(owner) - before], ("the three writes that each needs", &own_time[..]));
    report.compare("A commit changes all of 1,000 sets", "ms", &times, needed, Goal::Within(1.5));
    report.compare("A commit changes all of 1,000 sets", "ms", &times, ("100 sets", &tenth_times), Goal::Within(12.0));
    report.figure(
        "A commit changes all of 1,000 sets, until their events and histories are written",
        "ms",
        &writing,
        Goal::None,
    );
    report.figure("API writes for each set that a commit changes", "", &writes, Goal::None);
    report.compare(
        "A replica's memory for 1,000 sets",
        "MiB",
        &memory,
        ("100 sets", &tenth_memory),
        Goal::Within(12.0),
    );

    let (mut one, builds) = (load.delivery.times(1), || replicas.owner(tenant).metric("cmset_builds_total"));
    let built = growth(builds, || one.extend(load.delivery.times(6)));
    report.compare(
        "A commit changes one of 1,000 sets",
        "ms",
        &one,
        ("a repository with one set", &alone),
        Goal::Within(3.0),
    );
    report.figure("Sets that are built when a commit changes one of 1,000", "", &[built / 6.0], Goal::AtMost(1.0));
    let catching_up = {
        let pushed = Instant::now() + BETWEEN_SAMPLES;
        load.delivery.time();
        (await_sets(tenant, &sets, &head()) - pushed).as_secs_f64()
    };
    report.figure("A commit changes one of 1,000 sets, and all show its sha", "s", &[catching_up], Goal::None);
}
