//! Several sets on one repository keep out of each other's way.

use crate::support::objects::{credential, set};
use crate::support::*;

fn builds() -> u64 {
    controller::metric("cmset_builds_total ") as u64
}

#[test]
#[ignore = "needs a cluster"]
fn commit_builds_only_the_sets_that_it_changes_and_the_others_follow_its_sha() {
    let tenant = Tenant::alone();
    tenant.repo.write("common/limits", "low");
    tenant.repo.write("api/greeting", "one");
    std::os::unix::fs::symlink("../common/limits", tenant.repo.clone_dir().join("api/limits")).unwrap();
    let first = tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    ["web", "api"].into_iter().for_each(|name| tenant.apply_set(set(name, json!({}))));
    let revisions = |commit: &str| ["web", "api"].map(|name| tenant.rolled_out(name, commit));
    let mut before = revisions(&first);
    // The sets of earlier tests may still be building.
    eventually_eq("the number of sets", 2, || {
        controller::kubectl(&["get", "cms", "--all-namespaces", "--output=name"]).succeed().lines().count()
    });

    for (path, changed) in [("web/greeting", [true, false]), ("common/limits", [false, true]), ("other", [false; 2])] {
        let built = builds();
        let after = revisions(&tenant.repo.push(path, "changed"));
        assert_eq!([after[0] != before[0], after[1] != before[1]], changed, "{path}");
        assert_eq!(builds() - built, changed.map(u64::from).iter().sum::<u64>(), "{path}");
        before = after;
    }
}

#[test]
#[ignore = "needs a cluster"]
fn pin_whose_history_cannot_be_fetched_stops_no_other_set() {
    let tenant = Tenant::new();
    let old = tenant.repo.greet("lost");
    let blob = tenant.repo.git(&["rev-parse", "HEAD:web/greeting"]);
    tenant.repo.greet("one");
    let on_the_server = format!("../config.git/objects/{}/{}", &blob[..2], &blob[2..]);
    std::fs::remove_file(tenant.repo.clone_dir().join(on_the_server)).unwrap();
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({})));

    tenant.apply(set("pinned", json!({"source": {"git": {"path": "web", "ref": {"commit": old}}}})));

    tenant.source_fails("pinned", "FetchFailed");
    tenant.rolled_out("web", &tenant.repo.greet("two"));
    tenant.condition_is("web", "SourceReady", "True");
}

#[test]
#[ignore = "needs a cluster"]
fn server_that_hangs_leaves_no_process_behind_and_holds_up_no_other() {
    let tenant = Tenant::new();
    let hung = tenant.neighbour();
    hung.repo.greet("one");
    let gate = hung.repo.gate();
    let _closed = gate.close();
    hung.apply_repository(json!({"timeout": "2s"}));
    hung.apply(set("web", json!({})));
    assert_mentions(&hung.source_fails("web", "FetchFailed"), &["timed out after 2s"]);
    tenant.offer_web(json!({}));
    eventually_eq("that three fetches have been cut off", true, || gate.waiting() > 3);

    hung.objects("ConfigRepository").delete("config");
    // The git server is the first process of its container, and so the parent of every orphan.
    let pid = node::Process::of(&controller::owner(&hung.namespace), "git").0.as_raw_pid();
    eventually_eq("the gits that the server has been left with", 0, || {
        let read = |entry: std::fs::DirEntry| std::fs::read_to_string(entry.path().join("status")).ok();
        let all = std::fs::read_dir("/proc").unwrap().flatten().filter_map(read);
        all.filter(|status| status.starts_with("Name:\tgit") && status.contains(&format!("\nPPid:\t{pid}\n"))).count()
    });
}

#[test]
#[ignore = "needs a cluster"]
fn sets_follow_their_own_tags_and_refs_and_a_large_file_comes_only_for_the_one_that_selects_it() {
    let (tenant, mut large) = (Tenant::new(), vec![0; 1 << 20]);
    fastrand::fill(&mut large);
    tenant.repo.write("media/large", large);
    let released = tenant.repo.greet("released");
    let proposed = tenant.repo.greet("proposed");
    let refspecs = [
        format!("{released}:refs/tags/web/v1.0.0"),
        format!("{proposed}:refs/tags/v1.1.0"),
        format!("{proposed}:refs/pull/7/head"),
    ];
    refspecs.iter().for_each(|refspec| drop(tenant.repo.git(&["push", "origin", refspec])));
    let (url, ca) = tenant.repo.over_https();
    tenant.apply(credential("git", json!({"ca.crt": ca})));
    tenant.apply_repository(json!({"url": url, "interval": "1h", "secretRef": {"name": "git"}}));
    let following = |name: &str, path: &str, reference: Value| {
        let mut set = set(name, json!({"source": {"git": {"path": path}}}));
        set["spec"]["source"]["git"]["ref"] = reference;
        tenant.apply_set(set);
        text(&tenant.status(name)["commit"])
    };

    assert_eq!(following("web", "web", json!({"semver": "1.x", "tagPrefix": "web/"})), released);
    assert_eq!(following("preview", "web", json!({"name": "refs/pull/7/head"})), proposed);
    assert!(tenant.repo.bytes() < 100_000, "{}", tenant.repo.bytes());
    assert_eq!(following("media", "media", json!({"name": "HEAD"})), proposed);
    assert!(tenant.repo.bytes() > 1 << 20);
}
