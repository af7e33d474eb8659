//! Fast-forwarding branches on a real server, asked over the worker's own pipe.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Sandbox, noise};
use crate::worker::Worker;

fn writable() -> Sandbox {
    let sandbox = Sandbox::with_one_file();
    sandbox.allow_filters();
    sandbox.git(&["config", "daemon.receivepack", "true"]);
    sandbox
}

fn advance(sandbox: &Sandbox, worker: &mut Worker, moves: &[(&str, &str)]) -> Value {
    let moves = Vec::from_iter(
        moves.iter().map(|(branch, commit)| json!({"branch": branch, "commit": commit, "from": {"branch": "main"}})),
    );
    let remote =
        json!({"url": sandbox.url, "credentials": {}, "timeout": {"secs": 60, "nanos": 0}, "allowed_hosts": []});
    let mut reply = worker.exchange(json!({"Advance": {"remote": remote, "moves": moves}}));
    reply.get_mut("Moved").map(Value::take).unwrap_or(reply)
}

#[test]
fn a_branch_is_made_or_fast_forwarded_over_any_distance_and_never_taken_back() {
    let sandbox = writable();
    let tip = |branch: &str| sandbox.git(&["rev-parse", branch]);
    sandbox.git(&["branch", "stable/old"]);
    let commits =
        Vec::from_iter((0..110).map(|at| sandbox.commit(&[("large", &noise(if at > 105 { 300_000 } else { 9 }, at))])));
    let mut worker = Worker::start(&sandbox);

    assert_eq!(
        advance(&sandbox, &mut worker, &[("stable/new", &commits[107]), ("stable/old", &commits[108])]),
        json!(["Done", "Done"])
    );
    assert_eq!([tip("stable/new"), tip("stable/old")], commits[107..109]);
    // As from a second cluster that lags.
    assert_eq!(advance(&sandbox, &mut worker, &[("stable/old", &commits[1])]), json!(["Done"]));
    assert_eq!(tip("stable/old"), commits[108]);

    sandbox.git(&["switch", "--quiet", "--create", "side", &commits[0]]);
    sandbox.commit(&[("b", "1")]);
    sandbox.git(&["switch", "--quiet", "main"]);
    sandbox.git(&["merge", "--quiet", "--no-edit", "side"]);
    let (merge, _) = (tip("main"), sandbox.commit(&[("a", "2")]));
    assert_eq!(advance(&sandbox, &mut worker, &[("stable/old", &merge)]), json!(["Done"]));
    assert_eq!(tip("stable/old"), merge);
}

#[test]
fn a_branch_that_has_moved_elsewhere_or_is_protected_stays_and_says_why() {
    let sandbox = writable();
    sandbox.git(&["switch", "--quiet", "--create", "stable/web"]);
    let hotfix = sandbox.commit(&[("a", "hotfix")]);
    sandbox.git(&["switch", "--quiet", "main"]);
    let (commit, mut worker) = (sandbox.commit(&[("b", "1")]), Worker::start(&sandbox));
    assert_eq!(advance(&sandbox, &mut worker, &[("stable/web", &commit)]), json!([{"Diverged": &hotfix[..7]}]));
    assert_eq!(sandbox.git(&["rev-parse", "stable/web"]), hotfix);
    let mut fails = |branch: &str, commit: &str, words: &[&str]| {
        let said = advance(&sandbox, &mut worker, &[(branch, commit)]).to_string();
        assert!(words.iter().all(|word| said.contains(word)), "{said}");
    };
    fails("unmerged", &hotfix, &["Failed", "is no longer on branch main"]);
    fails("a..b", &commit, &["Failed", "cannot be a branch"]);
    fails("--force", &commit, &["Failed", "cannot be a branch"]);

    sandbox.write("repo/.git/hooks/pre-receive", "#!/bin/sh\necho This branch is protected; exit 1");
    std::fs::set_permissions(sandbox.path("repo/.git/hooks/pre-receive"), PermissionsExt::from_mode(0o755)).unwrap();
    fails("guarded", &commit, &["Refused", "This branch is protected"]);
    sandbox.git(&["config", "daemon.receivepack", "false"]);
    fails("guarded", &commit, &["Refused", "access denied"]);
    assert_eq!(sandbox.git(&["branch", "--format=%(refname:short)"]), "main\nstable/web");
}

#[test]
fn the_loser_of_a_race_with_another_cluster_is_not_refused() {
    let sandbox = writable();
    let commits = ["1", "2", "3"].map(|text| sandbox.commit(&[("b", text)]));
    let mut worker = Worker::start(&sandbox);
    for (branch, theirs, end) in [("same", 1, 1), ("ahead", 2, 2), ("behind", 0, 1)] {
        // Their push lands after the server has told this one where the branch is.
        let hook = format!("#!/bin/sh\nenv -u GIT_QUARANTINE_PATH git branch {branch} {} || true", commits[theirs]);
        sandbox.write("repo/.git/hooks/pre-receive", hook);
        std::fs::set_permissions(sandbox.path("repo/.git/hooks/pre-receive"), PermissionsExt::from_mode(0o755))
            .unwrap();
        assert_eq!(advance(&sandbox, &mut worker, &[(branch, &commits[1])]), json!(["Done"]));
        assert_eq!(sandbox.git(&["rev-parse", branch]), commits[end]);
    }
}
