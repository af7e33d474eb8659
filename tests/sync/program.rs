//! How the git program is run.

use std::os::unix::fs::PermissionsExt;
use std::{env, fs};

use crate::support::web::{Web, basic, requiring};
use crate::support::{Sandbox, files_below, run};

/// Puts a script with this name first on the PATH that it gives.
fn path_with(sandbox: &Sandbox, name: &str, script: &str) -> String {
    let path = env::var("PATH").unwrap();
    sandbox.write("script", format!("#!/bin/sh\nPATH='{path}'\n{script}\n"));
    // A file that this process has had open for writing may still be so in another test's fork.
    run(sandbox.command("install").args(["-D", "../script", &format!("../bin/{name}")])).success();
    format!("{}:{path}", sandbox.path("bin").display())
}

#[test]
fn a_missing_or_old_git_is_named_and_a_local_repository_needs_none() {
    let mut sandbox = Sandbox::with_one_file();
    run(sandbox.sync_once(&[]).env("PATH", "/nowhere")).failure(&["FetchFailed", "install git 2.39 or later"]);
    let path = path_with(&sandbox, "git", "echo git version 2.9.5");
    run(sandbox.sync_once(&[]).env("PATH", path)).failure(&["2.9.5 is too old", "2.39"]);
    sandbox.url = ".".into();
    run(sandbox.sync_once(&[]).env("PATH", "/nowhere")).success();
}

#[test]
fn nothing_is_run_for_a_url_or_a_ref_that_is_refused() {
    let mut sandbox = Sandbox::with_one_file();
    let path = path_with(&sandbox, "git", "[ $1 = --version ] || echo \"$*\" >> ../ran; exec git \"$@\"");
    for flag in
        ["--branch=-x", "--tag=--upload-pack=x", "--branch=a:b", "--branch=a*", "--ref=refs/a\nb", "--branch=a..b"]
    {
        run(sandbox.sync_once(&[flag]).env("PATH", &path)).failure(&["RefNotFound", "check-ref-format"]);
    }
    run(sandbox.sync_once(&["--semver=*", "--tag-prefix=*"]).env("PATH", &path)).failure(&["RefNotFound"]);
    for url in ["ssh://-oProxyCommand=x/a", "git@127.0.0.1:-a", "ext::true", "ftp://127.0.0.1/a"] {
        sandbox.url = url.into();
        run(sandbox.sync_once(&[]).env("PATH", &path)).failure(&["malformed"]);
    }
    assert_eq!(sandbox.read("ran"), "");
}

#[test]
fn credentials_are_in_no_argument_and_no_file_of_the_cache() {
    let mut sandbox = Sandbox::with_one_file();
    Web::for_sandbox(&mut sandbox, requiring(basic("git:s3cret")));
    sandbox.git(&["config", "--global", "credential.helper", "store"]);
    let path = path_with(&sandbox, "git", &format!("GIT_TRACE={} exec git \"$@\"", sandbox.path("trace").display()));
    run(sandbox.sync_once(&sandbox.credentials(&[("password", "s3cret")])).env("PATH", &path)).success();
    sandbox.url = sandbox.url.replace("://", "://git:s3cret@");
    run(sandbox.sync_once(&[]).env("PATH", &path)).success();

    assert!(sandbox.read("trace").contains("remote-http") && !sandbox.path(".git-credentials").exists());
    for file in files_below(&sandbox.path(".cache")).into_iter().chain([sandbox.path("trace")]) {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        assert!(!text.contains("s3cret") && !text.contains(&basic("git:s3cret")[6..]), "{file:?}");
    }
    assert_eq!(sandbox.path(".cache/cmset").metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn the_users_git_settings_apply_but_lead_to_no_host_that_is_not_allowed() {
    let mut sandbox = Sandbox::with_one_file();
    sandbox.git(&["config", "--global", &format!("url.{}.insteadOf", sandbox.url), "work:config"]);
    sandbox.url = "work:config".into();
    sandbox.gives(&[], &[("a", "1")]);
    sandbox.gives(&["--allowed-git-hosts", "127.0.0.1"], &[("a", "1")]);
    sandbox.refuses(&["--allowed-git-hosts", "work"], &["127.0.0.1", "--allowed-git-hosts"]);
}

#[test]
fn a_sync_in_a_git_hook_leaves_the_hooks_repository_alone() {
    let sandbox = Sandbox::with_one_file();
    sandbox.git(&["init", "--quiet", "--bare", "../hooked"]);
    let before = files_below(&sandbox.path("hooked"));
    let variables = [("GIT_DIR", sandbox.path("hooked")), ("GIT_OBJECT_DIRECTORY", sandbox.path("hooked/objects"))];
    run(sandbox.sync_once(&[]).envs(variables)).success();
    assert_eq!(files_below(&sandbox.path("hooked")), before);
}
