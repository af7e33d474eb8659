//! Which commit is taken.

use crate::support::{Sandbox, run};

#[test]
fn the_default_is_the_remotes_head_whatever_its_name() {
    let sandbox = Sandbox::with_one_file();
    sandbox.git(&["switch", "--quiet", "--create", "live"]);
    sandbox.commit(&[("a", "2")]);
    sandbox.gives(&[], &[("a", "2")]);
    sandbox.git(&["switch", "--quiet", "main"]);
    sandbox.gives(&[], &[("a", "1")]);
}

#[test]
fn a_repository_with_no_head_says_what_to_do() {
    let sandbox = Sandbox::new();
    sandbox.refuses(&[], &["RefNotFound", "empty"]);
    sandbox.commit(&[("a", "1")]);
    sandbox.git(&["symbolic-ref", "HEAD", "refs/heads/unborn"]);
    sandbox.refuses(&[], &["RefNotFound", "no default branch", "\"main\""]);
}

#[test]
fn an_annotated_tag_is_followed_when_it_moves() {
    let sandbox = Sandbox::with_one_file();
    sandbox.git(&["tag", "--annotate", "--message=First", "stable"]);
    sandbox.commit(&[("a", "2")]);
    sandbox.gives(&["--tag", "stable"], &[("a", "1")]);
    sandbox.git(&["tag", "--force", "--annotate", "--message=Second", "stable"]);
    sandbox.gives(&["--tag", "stable"], &[("a", "2")]);
}

#[test]
fn a_name_means_exactly_that_branch_or_tag() {
    let sandbox = Sandbox::new();
    for (kind, name) in [("tag", "eu"), ("branch", "eu"), ("tag", "eu-2"), ("branch", "old/eu")] {
        sandbox.commit(&[("a", &format!("{kind} {name}"))]);
        sandbox.git(&[kind, name]);
    }
    sandbox.gives(&["--tag", "eu"], &[("a", "tag eu")]);
    sandbox.gives(&["--branch", "eu"], &[("a", "branch eu")]);
    sandbox.gives(&["--branch", "refs/heads/old/eu"], &[("a", "branch old/eu")]);
    sandbox.refuses(&["--branch", "eu-2"], &["RefNotFound", "there is a tag"]);
    sandbox.refuses(&["--branch", "mian"], &["did you mean \"main\""]);
}

#[test]
fn a_range_follows_its_highest_release() {
    let sandbox = Sandbox::new();
    let release = |tag: &str| {
        sandbox.commit(&[("a", tag)]);
        sandbox.git(&["tag", tag]);
    };
    ["v3.9.0", "v3.12.0", "v3.13.0-beta", "v4.0.0", "edge"].into_iter().for_each(release);
    sandbox.gives(&["--semver", "3.x"], &[("a", "v3.12.0")]);
    release("3.12.1");
    sandbox.gives(&["--semver", "3.x"], &[("a", "3.12.1")]);
    sandbox.gives(&["--semver", "3.9.0"], &[("a", "v3.9.0")]);
    sandbox.refuses(&["--semver", "5.x"], &["RefNotFound", "5.x"]);
    sandbox.refuses(&["--semver", "newest"], &["not a semver range"]);
}

#[test]
fn a_pin_is_found_far_back_or_on_any_branch_or_tag() {
    let sandbox = Sandbox::new();
    let oldest = sandbox.commit(&[("a", "oldest")]);
    sandbox.git(&["switch", "--quiet", "--detach"]);
    let tagged = sandbox.commit(&[("a", "tagged")]);
    sandbox.git(&["tag", "aside"]);
    sandbox.git(&["switch", "--quiet", "main"]);
    for round in 0..30 {
        sandbox.commit(&[("a", &round.to_string())]);
    }
    sandbox.gives(&[], &[("a", "29")]);
    sandbox.gives(&["--commit", &tagged], &[("a", "tagged")]);
    sandbox.gives(&["--branch", "gone", "--commit", &oldest[..7].to_uppercase()], &[("a", "oldest")]);
    sandbox.refuses(&["--commit", "abcdef012"], &["RefNotFound", "abcdef012"]);
    sandbox.refuses(&["--commit", "abc"], &["7 to 40 hex digits"]);
}

#[test]
fn a_force_push_is_followed_backwards_and_sideways() {
    let sandbox = Sandbox::with_one_file();
    sandbox.commit(&[("b", "oops")]);
    sandbox.gives(&[], &[("a", "1"), ("b", "oops")]);
    sandbox.git(&["reset", "--quiet", "--hard", "HEAD~"]);
    sandbox.git(&["reflog", "expire", "--expire=now", "--all"]);
    sandbox.git(&["gc", "--quiet", "--prune=now"]);
    sandbox.gives(&[], &[("a", "1")]);
    sandbox.git(&["checkout", "--quiet", "--orphan", "unrelated"]);
    sandbox.commit(&[("a", "2")]);
    sandbox.gives(&[], &[("a", "2")]);
}

#[test]
fn a_deleted_branch_keeps_its_files_and_may_come_back_as_a_folder() {
    let sandbox = Sandbox::with_one_file();
    sandbox.git(&["branch", "env"]);
    sandbox.gives(&["--branch", "env"], &[("a", "1")]);
    sandbox.git(&["branch", "--delete", "env"]);
    sandbox.refuses(&["--branch", "env"], &["RefNotFound", "\"env\""]);
    sandbox.commit(&[("a", "2")]);
    sandbox.git(&["branch", "env/prod"]);
    sandbox.gives(&["--branch", "env/prod"], &[("a", "2")]);
}

#[test]
fn odd_refs_of_others_do_no_harm() {
    let sandbox = Sandbox::with_one_file();
    let first = sandbox.git(&["rev-parse", "HEAD"]);
    sandbox
        .git_with_input(&["update-ref", "--stdin"], &[b"create refs/heads/caf\xe9 ", first.as_bytes(), b"\n"].concat());
    sandbox.git(&["tag", "signing-key", "HEAD:a"]);
    sandbox.commit(&[("a", "2")]);
    sandbox.gives(&[], &[("a", "2")]);
    sandbox.refuses(&["--commit", "abcdef012"], &["RefNotFound"]);
    sandbox.refuses(&["--tag", "signing-key"], &["RefNotFound", "other than a commit"]);
    sandbox.gives(&["--commit", &first], &[("a", "1")]);
}

#[test]
fn a_local_repository_gives_its_commits_and_not_its_working_tree() {
    let mut sandbox = Sandbox::with_one_file();
    sandbox.write("repo/a", "not committed");
    for url in [".".to_owned(), format!("file://{}", sandbox.path("repo").display())] {
        sandbox.url = url;
        sandbox.gives(&["--branch", "main"], &[("a", "1")]);
    }
    sandbox.url = "../nowhere".into();
    sandbox.refuses(&[], &["nowhere", "not a git repository"]);
}

#[test]
fn head_is_a_branch_and_any_ref_has_its_full_name() {
    let sandbox = Sandbox::with_one_file();
    sandbox.git(&["update-ref", "refs/pull/7/head", &sandbox.commit(&[("a", "proposed")])]);
    sandbox.git(&["branch", "größe"]);
    sandbox.git(&["reset", "--quiet", "--hard", "HEAD~"]);
    sandbox.gives(&["--branch", "HEAD"], &[("a", "1")]);
    sandbox.gives(&["--ref", "refs/pull/7/head"], &[("a", "proposed")]);
    sandbox.gives(&["--ref", "refs/heads/main"], &[("a", "1")]);
    sandbox.gives(&["--branch", "größe"], &[("a", "proposed")]);
    sandbox.refuses(&["--ref", "refs/pull/8/head"], &["RefNotFound", "refs/pull/8/head"]);
    sandbox.refuses(&["--ref", "main"], &["RefNotFound", "full name"]);
}

#[test]
fn a_commit_that_is_only_in_a_pull_request_cannot_be_pinned() {
    let sandbox = Sandbox::with_one_file();
    sandbox.allow_filters();
    let strangers = sandbox.commit(&[("a", "unreviewed")]);
    sandbox.git(&["update-ref", "refs/pull/7/head", &strangers]);
    sandbox.git(&["reset", "--quiet", "--hard", "HEAD~"]);
    sandbox.refuses(&["--commit", &strangers], &["RefNotFound", "no branch or tag"]);
}

#[test]
fn a_prefix_picks_one_services_tags_and_a_tie_goes_to_the_newer_commit() {
    let sandbox = Sandbox::new();
    for tag in ["web/v1.2.3", "web/1.3.0+us", "web/v1.3.0+eu", "web/1.3.0+asia", "api/v1.9.0", "v1.8.0"] {
        sandbox.commit(&[("a", tag)]);
        let date =
            format!("{} +0000", 1_800_000_000 + sandbox.git(&["rev-list", "--count", "HEAD"]).parse::<u32>().unwrap());
        run(sandbox.command("git").args(["commit", "--quiet", "--amend", "--no-edit"]).env("GIT_COMMITTER_DATE", date))
            .success();
        sandbox.git(&["tag", tag]);
    }
    sandbox.gives(&["--semver", "1.x", "--tag-prefix", "web/"], &[("a", "web/1.3.0+asia")]);
    sandbox.gives(&["--semver", "1.3.0+us", "--tag-prefix", "web/"], &[("a", "web/1.3.0+us")]);
    sandbox.gives(&["--semver", "1.x"], &[("a", "v1.8.0")]);
    sandbox.refuses(&["--semver", "1.x", "--tag-prefix", "db/"], &["RefNotFound", "\"db/\""]);
}
