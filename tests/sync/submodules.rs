//! Submodules, at their recorded commits.

use crate::support::web::{Web, requiring};
use crate::support::{Sandbox, noise};

const FLAGS: &[&str] = &["--path", "web", "--submodules", "--exclude", ".gitmodules"];

/// Commits files in the repository `name` beside the sandbox's own, which it makes if need be.
pub fn commit_beside(sandbox: &Sandbox, name: &str, files: &[(&str, &str)]) -> String {
    let folder = format!("../{name}");
    sandbox.git(&["-c", "init.defaultBranch=main", "init", "--quiet", &folder]);
    for (path, text) in files {
        sandbox.write(&format!("{name}/{path}"), text);
        sandbox.git(&["-C", &folder, "add", path]);
    }
    sandbox.git(&["-C", &folder, "commit", "--quiet", "--allow-empty", "--message=Change"]);
    sandbox.git(&["-C", &folder, "rev-parse", "HEAD"])
}

/// Records `commit` of `url` at `path` of the repository `name`.
pub fn link(sandbox: &Sandbox, name: &str, (path, url, commit): (&str, &str, &str)) -> String {
    let git = |args: &[&str]| sandbox.git(&[&["-C", &format!("../{name}")], args].concat());
    for (key, value) in [("path", path), ("url", url)] {
        git(&["config", "--file=.gitmodules", "--", &format!("submodule.{path}.{key}"), value]);
    }
    git(&["add", ".gitmodules"]);
    git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
    commit_beside(sandbox, name, &[])
}

#[test]
fn nested_ones_are_read_at_their_commits_and_only_where_selected() {
    for version in ["filtering", "plain", "oldest"] {
        let (mut sandbox, large) = (Sandbox::new(), noise(300_000, 1));
        if version == "filtering" {
            sandbox.allow_filters();
        }
        let _web = if version == "oldest" {
            Web::of_version_0(&mut sandbox)
        } else {
            Web::for_sandbox(&mut sandbox, |_| None)
        };
        let inner = commit_beside(&sandbox, "inner", &[("large", &large)]);
        commit_beside(&sandbox, "common", &[("b", "recorded")]);
        let common = link(&sandbox, "common", ("deep", "../inner", &inner));
        let later = commit_beside(&sandbox, "common", &[("b", "later")]);
        sandbox.link("web/alias", "common/b");
        sandbox.commit(&[("web/a", "1")]);
        link(&sandbox, "repo", ("unused", "https://127.0.0.1:1/unreachable", &"1".repeat(40)));
        link(&sandbox, "repo", ("web/common", "../common", &common));

        sandbox.refuses(&FLAGS[..2], &["InvalidContent", "submodule", "--submodules"]);
        let files = |b| [("a", "1"), ("alias", b), ("common/b", b), ("common/deep/large", large.as_str())];
        sandbox.gives(FLAGS, &files("recorded"));
        sandbox.gives(&["--path", "web/common/deep", "--submodules"], &[("large", &large)]);
        link(&sandbox, "repo", ("web/common", "../common", &later));
        sandbox.gives(FLAGS, &files("later"));
        sandbox.refuses(&[FLAGS, &["--max-revision-files", "3"]].concat(), &["TooLarge"]);
        sandbox.refuses(&["--submodules"], &["FetchFailed", "submodule \"unused\""]);
        sandbox.gives(&["--submodules", "--include", "/web/a"], &[("web/a", "1")]);
    }
}

#[test]
fn their_size_counts_and_a_commit_that_was_never_pushed_is_named() {
    let sandbox = Sandbox::new();
    let common = commit_beside(&sandbox, "common", &[("b", &noise(400_000, 1))]);
    link(&sandbox, "repo", ("web", "../common", &common));
    sandbox.refuses(&[FLAGS, &["--max-repository-size", "100KiB"]].concat(), &["TooLarge", "--max-repository-size"]);
    link(&sandbox, "repo", ("web", "../common", &"1".repeat(40)));
    sandbox.refuses(FLAGS, &["submodule \"web\"", "1111111", "push"]);
}

#[test]
fn an_entry_that_is_an_option_a_program_or_a_path_is_refused() {
    let sandbox = Sandbox::new();
    let common = commit_beside(&sandbox, "common", &[("b", "1")]);
    let local = sandbox.path("common").display().to_string();
    for url in [
        "--upload-pack=touch ../ran",
        "ext::touch ../ran",
        "ssh://-oProxyCommand=x/a",
        &local,
        &format!("file://{local}"),
        "../../..",
    ] {
        link(&sandbox, "repo", ("web", url, &common));
        sandbox.refuses(FLAGS, &["InvalidContent", "submodule \"web\"", ".gitmodules"]);
    }
    link(&sandbox, "repo", ("-web", "../common", &common));
    sandbox.refuses(&["--path=-web", "--submodules"], &["InvalidContent", "dash"]);
    for (text, cause) in [("", "no url"), ("[submodule", "malformed")] {
        commit_beside(&sandbox, "repo", &[(".gitmodules", text)]);
        sandbox.refuses(FLAGS, &["InvalidContent", cause]);
    }
    commit_beside(
        &sandbox,
        "repo",
        &[(".gitmodules", "\u{feff}[submodule \"x\"]\r\n\tPath = web/\r\n\turl = ../common/\r\n")],
    );
    sandbox.gives(FLAGS, &[("b", "1")]);
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn credentials_reach_one_on_the_same_server_and_another_host_must_be_allowed() {
    let mut sandbox = Sandbox::new();
    Web::for_sandbox(&mut sandbox, requiring("Bearer t0ken".into()));
    let (other, login) = (Web::start(&sandbox, None, |_| None), sandbox.credentials(&[("bearerToken", "t0ken")]));
    let elsewhere = other.origin.replace("127.0.0.1", "localhost") + "/common";
    let flags = [FLAGS, &login].concat();
    for url in ["../common", "git@127.0.0.1:common", &elsewhere] {
        link(&sandbox, "repo", ("web", url, &commit_beside(&sandbox, "common", &[("b", url)])));
        if url == elsewhere {
            sandbox.refuses(
                &[&flags[..], &["--allowed-git-hosts", "127.0.0.1"]].concat(),
                &["localhost", "--allowed-git-hosts"],
            );
            assert!(other.requests.lock().is_empty());
        }
        sandbox.gives(&flags, &[("b", url)]);
    }
    assert!(other.requests.lock().iter().all(|request| request.header("authorization").is_empty()));
}
