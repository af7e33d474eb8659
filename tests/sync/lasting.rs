//! `cmset sync` without `--once`, and its `--exec`.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, io};

use parking_lot::Mutex;
use rustix::process::Signal;

use crate::support::web::Web;
use crate::support::{CMSET, Running, Sandbox, eventually, listen, run};

#[test]
fn pushes_are_followed_through_a_bad_commit_and_an_outage() {
    let sandbox = Sandbox::with_one_file();
    let mut sync = sandbox.start(&["--interval", "20ms", "--exec", "cat \"$CMSET_DIR/a\" >> ../seen"]);
    sandbox.wait_for("seen", "1");
    sandbox.link("broken", "nowhere");
    sandbox.commit(&[("a", "2")]);
    sandbox.wait_for("log", "InvalidContent");
    fs::rename(sandbox.path("repo/.git"), sandbox.path("away")).unwrap();
    sandbox.wait_for("log", "FetchFailed");
    assert_eq!(sandbox.read("out/a"), "1");
    fs::rename(sandbox.path("away"), sandbox.path("repo/.git")).unwrap();
    fs::remove_file(sandbox.path("repo/broken")).unwrap();
    sandbox.commit(&[("a", "3")]);
    sandbox.wait_for("log", "recovered");
    sync.signal(Signal::TERM);
    assert!(sync.0.wait().unwrap().success());
    assert_eq!(sandbox.read("seen"), "13");
}

#[test]
fn a_hangup_syncs_at_once_and_restores_a_deleted_folder() {
    let sandbox = Sandbox::with_one_file();
    let sync = sandbox.start(&["--interval", "1h"]);
    sandbox.wait_for("log", "sha256:");
    sandbox.commit(&[("a", "2")]);
    sync.signal(Signal::HUP);
    eventually("the second commit is in place", || sandbox.read("log").lines().count() == 2);
    fs::remove_dir_all(sandbox.path("out")).unwrap();
    sync.signal(Signal::HUP);
    sandbox.wait_for("out/a", "2");
}

#[test]
fn changed_credentials_are_used_at_once() {
    let mut sandbox = Sandbox::with_one_file();
    let web = Web::start(&sandbox, None, |request| {
        (request.header("authorization") != "Bearer new").then(|| "401 No".into())
    });
    sandbox.url = web.origin + "/repo";
    let _sync = sandbox.start(&[&sandbox.credentials(&[("bearerToken", "old")])[..], &["--interval", "20ms"]].concat());
    sandbox.wait_for("log", "AuthenticationFailed");
    sandbox.write("secret/bearerToken", "new");
    sandbox.wait_for("out/a", "1");
}

#[test]
fn a_command_runs_until_it_has_succeeded_once_for_each_change() {
    let sandbox = Sandbox::new();
    let sha = sandbox.commit(&[("a", "1")]);
    let flags = ["--exec", "echo noise; test -e ../ready && echo $CMSET_COMMIT $CMSET_DIGEST >> ../seen"];
    run(&mut sandbox.sync_once(&flags)).failure(&["--exec command failed"]);
    sandbox.write("ready", "");
    let digest = sandbox.gives(&flags, &[("a", "1")]);
    sandbox.commit(&[]);
    sandbox.gives(&flags, &[("a", "1")]);
    assert_eq!(sandbox.read("seen"), format!("{sha} {digest}\n"));
}

#[test]
fn a_failed_command_is_remembered_without_a_cache() {
    let sandbox = Sandbox::with_one_file();
    let once =
        || run(sandbox.sync_once(&["--exec", "test -e ../ready && echo ran >> ../seen"]).env("HOME", "/dev/null"));
    once().failure(&["--exec command failed"]);
    once().failure(&["--exec command failed"]);
    sandbox.write("ready", "");
    once().success();
    once().success();
    assert_eq!(sandbox.read("seen"), "ran\n");
}

#[test]
fn the_lasting_process_reruns_a_failed_command_though_its_cache_is_deleted() {
    let sandbox = Sandbox::with_one_file();
    let command = "test -e ../ready && cat \"$CMSET_DIR/a\" >> ../seen";
    let _sync = sandbox.start(&["--interval", "20ms", "--cache-dir", "../cache", "--exec", command]);
    sandbox.wait_for("log", "--exec command failed");
    fs::rename(sandbox.path("cache"), sandbox.path("away")).unwrap();
    sandbox.write("ready", "");
    sandbox.wait_for("seen", "1");
    fs::rename(sandbox.path("out"), sandbox.path("gone")).unwrap();
    sandbox.wait_for("out/a", "1");
}

#[test]
fn sigterm_lets_a_command_clean_up_and_then_kills_what_is_left() {
    let sandbox = Sandbox::with_one_file();
    let tidy = "(trap 'sleep 0.2; echo cleaned > ../tidy; exit' TERM; echo up > ../tidy; sleep 60 & wait)";
    let stubborn = "(trap '' TERM; echo up > ../stubborn; sleep 60)";
    let mut command = sandbox.command(CMSET);
    command.args(sandbox.sync_args(&["--exec", &format!("{tidy} & {stubborn} & wait")])).stderr(Stdio::piped());
    let mut sync = Running(command.spawn().unwrap());
    sandbox.wait_for("tidy", "up");
    sandbox.wait_for("stubborn", "up");

    let start = Instant::now();
    sync.signal(Signal::TERM);
    // A surviving `sleep` would hold off the end of the output.
    io::read_to_string(sync.0.stderr.take().unwrap()).unwrap();
    assert!(sync.0.wait().unwrap().success() && start.elapsed() < Duration::from_secs(30));
    assert_eq!(sandbox.read("tidy"), "cleaned\n");
    run(&mut sandbox.sync_once(&["--exec", "false"])).failure(&["--exec command failed"]);
}

#[test]
fn once_shows_its_progress_only_on_a_terminal() {
    let sandbox = Sandbox::with_one_file();
    let line = format!("'{CMSET}' sync {} --to ../out --once", sandbox.url);
    let shown = run(sandbox.command("script").args(["-qec", &line, "/dev/null"])).success();
    assert!(shown.contains("Fetching...") && shown.contains("Reading commit "), "{shown}");
    assert_eq!(run(&mut sandbox.sync_once(&[])).stderr, "");
}

#[test]
fn a_command_that_hangs_is_killed_with_its_children() {
    let sandbox = Sandbox::with_one_file();
    // The output is read to its end, which a surviving `sleep` would hold off.
    let start = Instant::now();
    run(&mut sandbox.sync_once(&["--timeout", "3s", "--exec", "sleep 60; true"])).failure(&["killed after 3s"]);
    assert!(start.elapsed() < Duration::from_secs(30));
}

#[test]
fn the_worker_ends_in_mid_fetch_at_the_timeout_and_when_its_parent_is_killed() {
    let mut sandbox = Sandbox::new();
    let (sender, events) = mpsc::channel();
    let port = listen(move |mut client| {
        sender.send("connected").ok();
        io::copy(&mut client, &mut io::sink()).ok();
        sender.send("closed").ok();
    });
    sandbox.url = format!("git://127.0.0.1:{port}/repo");
    let next = || events.recv_timeout(Duration::from_secs(30)).unwrap();
    let sync = sandbox.start(&["--timeout", "2s", "--interval", "1h"]);
    assert_eq!([next(), next()], ["connected", "closed"]);
    sync.signal(Signal::HUP);
    assert_eq!(next(), "connected");
    sync.signal(Signal::KILL);
    assert_eq!(next(), "closed");
}

#[test]
fn a_first_failure_is_retried_within_seconds_whatever_the_interval() {
    let (mut sandbox, is_first) = (Sandbox::with_one_file(), AtomicBool::new(true));
    Web::for_sandbox(&mut sandbox, move |_| is_first.swap(false, SeqCst).then(|| "503 Later".into()));
    let _sync = sandbox.start(&["--interval", "1h"]);
    sandbox.wait_for("out/a", "1");
}

#[test]
fn a_servers_pause_is_kept_and_a_refused_login_is_not_repeated_at_each_poll() {
    let (mut sandbox, asked) = (Sandbox::with_one_file(), Arc::new(Mutex::new(Vec::new())));
    let times = asked.clone();
    Web::for_sandbox(&mut sandbox, move |request| {
        times.lock().extend((request.method == "GET").then(Instant::now));
        match times.lock().len() {
            1 => Some("429 Slow down\r\nRetry-After: 2".into()),
            2 => Some("403 No".into()),
            _ => None,
        }
    });
    let _sync = sandbox.start(&["--interval", "20ms"]);
    sandbox.wait_for("out/a", "1");
    let asked = asked.lock();
    assert!(
        asked[1] - asked[0] >= Duration::from_secs(2) && asked[2] - asked[1] >= Duration::from_secs(10),
        "{asked:?}"
    );
}

#[test]
fn files_changed_by_hand_are_put_back_even_with_the_server_down() {
    let sandbox = Sandbox::new();
    let files = [("a", "1"), ("in/b", "2")];
    sandbox.commit(&files);
    let sync = sandbox.start(&["--interval", "20ms", "--exec", "echo >> ../runs"]);
    sandbox.wait_for("runs", "\n");
    fs::rename(sandbox.path("repo/.git"), sandbox.path("away")).unwrap();
    sandbox.write("out/mine", "kept");
    for (index, edit) in
        ["echo 9 > a", "sed -i s/1/9/ a", "rm a", "rm in/b", "touch in/c", "chmod +x in/b"].iter().enumerate()
    {
        run(sandbox.command("sh").current_dir(sandbox.path("out")).args(["-ec", edit])).success();
        sandbox.wait_for("runs", &"\n".repeat(index + 2));
        assert_eq!(Vec::from_iter(sandbox.delivered().into_values()), ["1", "2", "kept"], "{edit}");
    }
    sandbox.wait_for("log", "put back");

    drop(sync);
    sandbox.write("out/a", "by hand");
    run(&mut sandbox.sync_once(&[])).failure(&["FetchFailed"]);
    assert_eq!(sandbox.read("out/a"), "1");
}

#[test]
fn files_are_published_only_once_the_validator_has_passed_them() {
    let sandbox = Sandbox::with_one_file();
    let flags =
        ["--validate", "echo $CMSET_COMMIT >> ../checked; ! grep bad \"$CMSET_DIR/a\"", "--exec", "echo >> ../runs"];
    sandbox.gives(&flags, &[("a", "1")]);
    sandbox.commit(&[]);
    sandbox.gives(&flags, &[("a", "1")]);
    let bad = sandbox.commit(&[("a", "bad words")]);
    sandbox.refuses(&flags, &["ValidationFailed", &bad[..7], "bad words"]);
    assert_eq!((sandbox.read("checked").lines().count(), sandbox.read("runs")), (2, "\n".to_owned()));
    sandbox.refuses(&["--validate", "sleep 60", "--timeout", "3s"], &["ValidationFailed", "killed after 3s"]);
}
