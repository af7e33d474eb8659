//! The commands that read a set, and what all commands have in common. `wait` and `revert` have their own files.

use std::process::Command;

use crate::support::objects::{object, set};
use crate::support::*;

const HOSTILE: &str = "Tune \x1b[2J\x1b]0;title\x07\u{9b}31m it";

/// What it shows on a real terminal.
fn on_terminal(tenant: &Tenant, args: &str) -> String {
    let line = format!("'{}' {args} -n {}", env!("CARGO_BIN_EXE_cmset"), tenant.namespace);
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]).env("TERM", "xterm").env_remove("NO_COLOR");
    script.succeed()
}

/// A copy of the kubeconfig, changed by these `kubectl config` commands.
fn kubeconfig_with(changes: &[&[&str]]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, Command::new("kubectl").args(["config", "view", "--raw", "--flatten"]).succeed()).unwrap();
    for change in changes {
        Command::new("kubectl").arg("config").args(*change).env("KUBECONFIG", file.path()).succeed();
    }
    file
}

#[test]
#[ignore = "needs a cluster"]
fn status_history_diff_and_cat_tell_who_runs_what_and_keep_text_as_text() {
    let tenant = Tenant::new();
    let first = tenant.start_web(2, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    let watch = Background::start(Command::new("sh").args([
        "-c",
        r#"exec "$0" status web --watch -n "$1" >&2"#,
        env!("CARGO_BIN_EXE_cmset"),
        &tenant.namespace,
    ]));
    tenant.repo.write("web/greeting", HOSTILE);
    let second = tenant.repo.push_all(HOSTILE);
    let revision = tenant.target("web", &second);
    let promote = format!("cmset promote web -n {}", tenant.namespace);

    eventually("one pod on each commit", || {
        let said = tenant.cmset(&["status", "web"]).succeed();
        let pods_on =
            |commit: &str| said.lines().filter(|it| it.starts_with("web-") && it.contains(&commit[..7])).count();
        if (pods_on(&first), pods_on(&second)) == (1, 1) && said.ends_with(&promote) { Ok(()) } else { Err(said) }
    });
    eventually("the watch to follow", || Some(()).filter(|()| watch.stderr().contains(&promote)).ok_or(watch.stderr()));
    let found = &json_of(&mut tenant.cmset(&["status", "web"]))["sets"][0];
    assert_eq!((items(&found["pods"]).len(), &found["next"]["command"]), (2, &json!(promote)));
    let everywhere = Command::new(env!("CARGO_BIN_EXE_cmset")).args(["status", "-A"]).succeed();
    assert_mentions(&everywhere, &[&format!("{}/web: ", tenant.namespace), "AwaitingPromotion"]);

    let history = json_of(&mut tenant.cmset(&["history", "web"]));
    assert_eq!([&history["history"][0]["commit"], &history["history"][1]["commit"]], [&json!(second), &json!(first)]);
    assert_mentions(&tenant.cmset(&["diff", "web"]).succeed(), &["--- a/greeting", "\n-one\n", "\n+Tune "]);
    assert_eq!(json_of(&mut tenant.cmset(&["diff", "web", &second[..7], &revision]))["files"], json!([]));
    assert_eq!(tenant.cmset(&["cat", "web", "greeting"]).succeed(), HOSTILE);
    assert_eq!(tenant.cmset(&["cat", "web", "greeting", "--revision", &first[..7]]).succeed(), "one");
    assert_mentions(&tenant.cmset(&["cat", "web", "nope"]).attempt().unwrap_err(), &["no file \"nope\""]);
    assert_mentions(&tenant.cmset(&["diff", "web", "abcdef0"]).attempt().unwrap_err(), &["cmset history web"]);

    for args in ["status", "status web", "history web", "diff web", "cat web greeting", "cat web greeting -o json"] {
        let shown = on_terminal(&tenant, args);
        assert!(
            shown.contains("Tune ") && !["\x1b[2J", "\x1b]", "\x07", "\u{9b}"].iter().any(|it| shown.contains(it)),
            "{shown:?}"
        );
        assert_eq!(shown.contains("\x1b[0m"), !args.starts_with("cat"), "{shown:?}");
    }
    for args in [&["status", "web"][..], &["history", "web"], &["diff", "web"]] {
        assert!(!tenant.cmset(args).succeed().contains('\x1b'), "{args:?}");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn status_with_several_contexts_shows_where_they_differ() {
    let eu = Tenant::new();
    let us = eu.neighbour();
    for tenant in [&eu, &us] {
        tenant.repo.greet("one");
        tenant.apply_repository(json!({}));
        tenant.apply_set(set("web", json!({})));
    }
    let current = |field: &str| {
        let path = format!("jsonpath={{.contexts[0].context.{field}}}");
        format!("--{field}={}", Command::new("kubectl").args(["config", "view", "--minify", "-o", &path]).succeed())
    };
    let (cluster, user) = (current("cluster"), current("user"));
    let kubeconfig = kubeconfig_with(&[
        &["set-context", "eu", &cluster, &user, "--namespace", &eu.namespace],
        &["set-context", "us", &cluster, &user, "--namespace", &us.namespace],
    ]);
    let compare = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cmset"));
        command.args(["status", "--context=eu", "--context=us", "--kubeconfig"]).arg(kubeconfig.path()).succeed()
    };
    assert_mentions(&compare(), &["The clusters agree.", &format!(" --kubeconfig {}", kubeconfig.path().display())]);
    let mut absent = Command::new(env!("CARGO_BIN_EXE_cmset"));
    absent.args(["--context=eu", "--context", "us", "status", "nope", "--kubeconfig"]).arg(kubeconfig.path());
    let (code, said) = outcome(&mut absent);
    assert!(code == 1 && said.contains("no ConfigMapSet nope"), "{code}: {said}");

    let revision = us.target("web", &us.repo.greet("two"));
    assert_mentions(&compare(), &["web differs: eu has ", &format!("us has {}", &revision["web-".len()..])]);
    us.objects("ConfigMapSet").delete("web");
    assert_mentions(&compare(), &["us lacks it"]);
}

#[test]
#[ignore = "needs a cluster"]
fn export_mounts_the_same_paths_modes_and_bytes() {
    let tenant = Tenant::new();
    let files: [(&str, &[u8]); 5] =
        [("on", b"yes"), ("a/b c/é.txt", b" x\r\n"), ("a_b_c__.txt", b"1\n\t2\n"), ("bin", b"\xff\0"), ("run", b"")];
    files.iter().for_each(|(path, bytes)| tenant.repo.write(&format!("web/{path}"), bytes));
    Command::new("chmod").arg("+x").arg(tenant.repo.clone_dir().join("web/run")).succeed();
    tenant.start_web(1, json!({}));
    let exported = tenant.cmset(&["export", "web"]).succeed() + "\n";
    tenant.apply_yaml(&exported);

    let volume = json_of(&mut tenant.cmset(&["export", "web"]))["volume"].clone();
    let mounted = json!({"volumeMounts": [{"name": "web", "mountPath": "/etc/web"}]});
    let spec = json!({"volumes": [volume], "containers": [objects::with(objects::app(), mounted)]});
    let mut plain = objects::deployment("plain", 1, spec);
    plain["spec"]["template"]["metadata"]["labels"]["cmset.dev/inject"] = "false".into();
    tenant.apply(plain);
    let script = "cd /etc/web/..data/ && find . -type f -exec sha256sum {} + | sort && find . -type f -perm -100";
    let [ours, theirs] = ["web", "plain"].map(|app| tenant.exec(&tenant.ready_pods(app, 1)[0], script).succeed());
    assert_eq!((ours.lines().count(), &ours), (7, &theirs));

    tenant.change_set("web", json!({"rollout": {"trialPeriod": "1h"}}));
    let newer = tenant.target("web", &tenant.repo.greet("newer"));
    let warnings = tenant.cmset(&["export", "web"]).output().unwrap().stderr;
    assert_mentions(&String::from_utf8_lossy(&warnings), &[&newer, "--stable"]);
}

#[test]
#[ignore = "needs a cluster"]
fn every_command_explains_no_such_set_no_cluster_and_no_permission() {
    let tenant = Tenant::new();
    tenant.repo.greet("one");
    tenant.apply(object("ServiceAccount", "nobody", json!({})));
    let token = format!("--token={}", tenant.kubectl(&["create", "token", "nobody"]).succeed());
    let nobody =
        kubeconfig_with(&[&["set-credentials", "nobody", &token], &["set-context", "--current", "--user=nobody"]]);
    // It stays ours for the whole test, and hangs up on every client.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("--server=https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let gone = kubeconfig_with(&[&["set-cluster", "gone", &server], &["set-context", "--current", "--cluster=gone"]]);

    let commands =
        "status,history,diff,cat,wait --commit=abcdef0,pin abcdef0,unpin,revert,rollback,promote,retry,export";
    for words in commands.split(',') {
        let mut args: Vec<_> = words.split(' ').collect();
        args.insert(1, "web");
        let cases = [
            (None, "there is no ConfigMapSet web in namespace"),
            (Some(&nobody), "you lack a permission"),
            (Some(&gone), "cannot reach the cluster at https://127.0.0.1:"),
        ];
        for (kubeconfig, expected) in cases {
            let mut command = tenant.in_clone(&args);
            command.args(kubeconfig.map(|file| format!("--kubeconfig={}", file.path().display())));
            let (code, said) = outcome(&mut command);
            assert!(code == 1 && said.contains(expected), "{words}: {code}: {said}");
        }
    }
}

#[test]
#[ignore = "needs a cluster"]
fn it_works_as_a_kubectl_plugin_and_completes_in_bash() {
    let (tenant, bin) = (Tenant::new(), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_cmset"), bin.path().join("kubectl-cmset")).unwrap();
    let shell = |script: &str| {
        let path = format!("{}:{}", bin.path().display(), std::env::var("PATH").unwrap());
        Command::new("bash").args(["-ec", script]).env("PATH", path).succeed()
    };
    assert_mentions(&shell(&format!("kubectl cmset status -n {}", tenant.namespace)), &["no such ConfigMapSet"]);
    assert_mentions(&shell("kubectl cmset pin --help"), &["Usage: kubectl cmset pin", "kubectl cmset pin web 4f2a9c1"]);
    let complete =
        "source <(kubectl cmset completions bash); COMP_WORDS=(cmset roll); COMP_CWORD=1; _cmset cmset roll cmset";
    assert_eq!(shell(&format!("{complete}; echo ${{COMPREPLY[@]}}")), "rollback");
}
