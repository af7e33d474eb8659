//! `cmset revert` in real clones, with the set read from a manifest.

use std::fs;

use crate::support::{CMSET, Outcome, Sandbox, run};

/// A clone with an upstream, whose set `web` takes its files as `git` says.
fn clone_of(git: &str) -> Sandbox {
    validated_clone_of(git, "")
}

fn validated_clone_of(git: &str, validators: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let rest = format!("selector: {{matchLabels: {{app: web}}}}, validate: [{validators}]");
    let spec = format!("{{source: {{git: {{repository: config, {git}}}}}, {rest}}}");
    fs::write(sandbox.path("set.yaml"), format!("kind: ConfigMapSet\nmetadata: {{name: web}}\nspec: {spec}\n"))
        .unwrap();
    sandbox.git(&["init", "--quiet", "--bare", "--initial-branch=main", "../origin.git"]);
    sandbox.git(&["remote", "add", "origin", "../origin.git"]);
    sandbox.commit(&[("web/a", "1"), ("other/a", "1")]);
    sandbox.git(&["push", "--quiet", "--set-upstream", "origin", "main"]);
    sandbox
}

fn revert(sandbox: &Sandbox, flags: &[&str]) -> Outcome {
    let mut command = sandbox.command(CMSET);
    command.current_dir(sandbox.path("repo/other")).args(["revert", "web", "-f"]).arg(sandbox.path("set.yaml"));
    run(command.args(flags))
}

fn files(sandbox: &Sandbox, paths: &[&str]) -> Vec<String> {
    paths.iter().map(|path| fs::read_to_string(sandbox.path("repo").join(path)).unwrap_or("missing".into())).collect()
}

fn head(sandbox: &Sandbox) -> String {
    sandbox.git(&["rev-parse", "HEAD"])
}

fn pushed(sandbox: &Sandbox) -> String {
    sandbox.git(&["-C", "../origin.git", "rev-parse", "main"])
}

#[test]
fn the_undone_commits_are_named_and_those_that_are_kept_are_not() {
    let sandbox = clone_of("path: web");
    let good = head(&sandbox);
    let undone = [sandbox.commit(&[("web/a", "2")]), sandbox.commit(&[("web/b *", "2")])];
    let last = sandbox.commit(&[("other/a", "2")]);
    sandbox.commit(&[("web/later", "2")]);
    let named = |flags: &[&str]| -> Vec<String> {
        let outcome = revert(&sandbox, flags);
        outcome.stderr.lines().map(|line| line.replace("it undoes ", "")[..7].into()).collect()
    };

    assert_eq!(named(&["--commit", &format!("{good}..{last}")]), [&undone[1][..7], &undone[0][..7]]);

    let good = head(&sandbox);
    (0..12).for_each(|count| drop(sandbox.commit(&[("web/a", &format!("change {count}"))])));
    assert_eq!(named(&["--to", &good])[10..], ["and 2 m"]);
}

#[test]
fn one_commit_undoes_the_last_change_and_leaves_other_folders_and_uncommitted_work() {
    let sandbox = clone_of("path: ./web/, overlays: [prod]");
    sandbox.commit(&[("prod/b", "1")]);
    sandbox.commit(&[("web/a", "2"), ("web/new é*", "2"), ("prod/b", "2"), ("other/a", "2"), ("web2/a", "2")]);
    let before = sandbox.commit(&[("other/b", "3")]);
    sandbox.write("repo/other/staged", "4");
    sandbox.git(&["add", "other/staged"]);
    sandbox.write("repo/other/b", "4");
    sandbox.write("repo/web/untracked", "4");

    assert!(revert(&sandbox, &[]).success().contains("`git push` sends it"));
    assert_eq!(
        files(&sandbox, &["web/a", "web/new é*", "prod/b", "other/a", "web2/a"]),
        ["1", "missing", "1", "2", "2"]
    );
    assert_eq!(sandbox.git(&["rev-parse", "HEAD^"]), before);
    assert_eq!(
        sandbox.git(&["status", "--short", "--branch"]).lines().skip(1).collect::<Vec<_>>(),
        [" M other/b", "A  other/staged", "?? web/untracked"]
    );
}

#[test]
fn a_merge_is_undone_as_one_change() {
    let sandbox = clone_of("path: web");
    sandbox.git(&["switch", "--quiet", "--create", "topic"]);
    sandbox.commit(&[("web/a", "2")]);
    sandbox.commit(&[("web/a", "3"), ("other/a", "3")]);
    sandbox.git(&["switch", "--quiet", "main"]);
    sandbox.commit(&[("web/b", "kept")]);
    sandbox.git(&["merge", "--quiet", "--no-ff", "--no-edit", "topic"]);

    revert(&sandbox, &[]).success();
    assert_eq!(files(&sandbox, &["web/a", "web/b", "other/a"]), ["1", "kept", "3"]);
}

#[test]
fn a_set_at_the_root_reverts_only_what_its_globs_take() {
    let sandbox = clone_of("include: [web/], exclude: ['*.md']");
    sandbox.commit(&[("web/a", "2"), ("web/notes.md", "2"), ("other/a", "2")]);
    sandbox.commit(&[("web/notes.md", "3")]);
    revert(&sandbox, &[]).success();
    assert_eq!(files(&sandbox, &["web/a", "web/notes.md", "other/a"]), ["1", "3", "2"]);
}

#[test]
fn a_commit_that_deleted_the_folder_is_undone() {
    let sandbox = clone_of("path: web");
    sandbox.git(&["rm", "--quiet", "-r", "web"]);
    sandbox.commit(&[]);
    revert(&sandbox, &[]).success();
    assert_eq!(files(&sandbox, &["web/a"]), ["1"]);
}

#[test]
fn to_goes_back_past_several_changes_and_push_sends_it() {
    let sandbox = clone_of("path: web, ref: {branch: main}");
    let first = head(&sandbox);
    sandbox.commit(&[("web/a", "2")]);
    sandbox.commit(&[("web/a", "3")]);
    sandbox.git(&["push", "--quiet"]);

    let said = revert(&sandbox, &["--to", &first[..7], "--push", "-o", "json"]).success();
    let said: serde_json::Value = serde_json::from_str(&said).unwrap();
    assert_eq!((&said["commit"], &said["to"]), (&pushed(&sandbox).into(), &first.clone().into()));
    assert_eq!((&said["paths"][0], files(&sandbox, &["web/a"])), (&"web/a".into(), vec!["1".to_owned()]));
    revert(&sandbox, &["--to", &first]).failure(&["nothing to revert"]);
}

#[test]
fn push_sends_nothing_but_the_revert_and_overwrites_nothing() {
    let sandbox = clone_of("path: web, ref: {branch: main}");
    let ours = sandbox.commit(&[("web/a", "2")]);
    revert(&sandbox, &["--push"]).failure(&["not pushed"]);

    let theirs = sandbox.commit(&[("other/a", "2")]);
    sandbox.git(&["push", "--quiet"]);
    sandbox.git(&["reset", "--quiet", "--hard", &ours]);
    revert(&sandbox, &["--push"]).failure(&["behind", "git pull"]);

    sandbox.git(&["switch", "--quiet", "--create", "topic"]);
    sandbox.git(&["push", "--quiet", "--set-upstream", "origin", "topic"]);
    revert(&sandbox, &["--push"]).failure(&["follows the branch main"]);
    assert_eq!((head(&sandbox), pushed(&sandbox)), (ours, theirs));
}

#[test]
fn what_cannot_be_reverted_changes_nothing() {
    let sandbox = clone_of("path: web");
    revert(&sandbox, &[]).failure(&["nothing to revert"]);
    revert(&sandbox, &["--to", "nowhere"]).failure(&["\"nowhere\" is not a commit"]);

    let before = sandbox.commit(&[("web/a", "2")]);
    sandbox.write("repo/web/a", "unsaved");
    revert(&sandbox, &[]).failure(&["nothing was reverted", "web/a"]);
    assert_eq!((head(&sandbox), files(&sandbox, &["web/a"])), (before, vec!["unsaved".to_owned()]));

    sandbox.link("web/shared", "../other/a");
    let linked = sandbox.commit(&[]);
    let before = sandbox.commit(&[("other/a", "2")]);
    revert(&sandbox, &["--to", &linked]).failure(&["symlink", "git revert"]);
    revert(&sandbox, &[]).failure(&["symlink", "git revert"]);
    assert_eq!(head(&sandbox), before);
}

#[test]
fn an_ignored_file_is_not_overwritten() {
    let sandbox = clone_of("path: web");
    sandbox.commit(&[("web/local", "old")]);
    sandbox.git(&["rm", "--quiet", "web/local"]);
    let before = sandbox.commit(&[(".gitignore", "local")]);
    sandbox.write("repo/web/local", "unsaved");
    revert(&sandbox, &[]).failure(&["nothing was reverted", "web/local"]);
    assert_eq!((head(&sandbox), files(&sandbox, &["web/local"])), (before, vec!["unsaved".to_owned()]));
}

#[test]
fn files_that_fail_validation_are_never_restored() {
    let sandbox = validated_clone_of("path: web", "{files: '*.json', schema: schema.json}");
    sandbox.commit(&[("web/a.json", "1")]);
    let broken = sandbox.commit(&[("web/a.json", "{")]);
    sandbox.commit(&[("web/a.json", "true"), ("schema.json", r#"{"type": "integer"}"#)]);
    sandbox.commit(&[("web/a.json", "2")]);
    revert(&sandbox, &["--to", &broken]).failure(&["would be refused", "a.json"]);
    revert(&sandbox, &[]).success();
    assert_eq!(files(&sandbox, &["web/a.json"]), ["1"]);
}

#[test]
fn push_goes_only_to_the_remotes_head_if_the_set_names_no_ref() {
    let sandbox = clone_of("path: web");
    let before = sandbox.commit(&[("web/a", "2")]);
    sandbox.git(&["push", "--quiet"]);
    sandbox.git(&["switch", "--quiet", "--create", "topic"]);
    sandbox.git(&["push", "--quiet", "--set-upstream", "origin", "topic"]);
    revert(&sandbox, &["--push"]).failure(&["follows the branch main"]);
    assert_eq!(head(&sandbox), before);

    sandbox.git(&["switch", "--quiet", "main"]);
    let line = format!("'{CMSET}' revert web -f ../set.yaml --push");
    let shown = run(sandbox.command("script").args(["-qec", &line, "/dev/null"])).success();
    assert!(shown.contains("Fetching main...") && shown.contains("Pushing "), "{shown}");
    assert_eq!(sandbox.git(&["rev-parse", &format!("{}^", pushed(&sandbox))]), before);
}

#[test]
fn a_set_above_the_default_limits_is_reverted_with_the_flag_that_the_error_names() {
    let sandbox = clone_of("path: deep");
    let path = "deep/".repeat(40) + "a";
    sandbox.commit(&[(&path, "1")]);
    sandbox.commit(&[(&path, "2")]);
    revert(&sandbox, &[]).failure(&["--max-revision-depth"]);
    revert(&sandbox, &["--max-revision-depth=40"]).success();
    assert_eq!(files(&sandbox, &[&path]), ["1"]);
}

#[test]
fn one_commit_is_undone_and_later_changes_of_the_same_file_are_kept() {
    let sandbox = clone_of("path: web");
    sandbox.commit(&[("web/a", "port: 1\n\n\n\nlevel: 1\n")]);
    let bad = sandbox.commit(&[("web/a", "port: 2\n\n\n\nlevel: 1\n"), ("other/a", "2")]);
    sandbox.commit(&[("web/a", "port: 2\n\n\n\nlevel: 2\n"), ("web/b", "new")]);

    assert!(revert(&sandbox, &["--commit", &bad[..7]]).success().contains("keeps the later changes"));
    assert_eq!(files(&sandbox, &["web/a", "web/b", "other/a"]), ["port: 1\n\n\n\nlevel: 2\n", "new", "2"]);
    revert(&sandbox, &["--commit", &bad[..7]]).failure(&["nothing to revert"]);
}

#[test]
fn a_commit_whose_lines_have_changed_again_is_undone_only_with_those() {
    let sandbox = clone_of("path: web");
    let good = head(&sandbox);
    let bad = sandbox.commit(&[("web/a", "2")]);
    let later = sandbox.commit(&[("web/a", "3")]);
    let last = sandbox.commit(&[("web/b", "kept")]);

    revert(&sandbox, &["--commit", &bad]).failure(&["cannot be undone alone", &format!("--to {good:.7}")]);
    assert_eq!(head(&sandbox), last);
    revert(&sandbox, &["--commit", &format!("{good}..{later}")]).success();
    assert_eq!(files(&sandbox, &["web/a", "web/b"]), ["1", "kept"]);
}

#[test]
fn a_commit_that_only_tightened_a_schema_is_undone() {
    let sandbox = validated_clone_of("path: web", "{files: '*.json', schema: schema.json}");
    sandbox.commit(&[("web/a.json", "1"), ("schema.json", "{}")]);
    let bad = sandbox.commit(&[("schema.json", r#"{"type": "string"}"#)]);
    revert(&sandbox, &["--commit", &bad]).success();
    assert_eq!(files(&sandbox, &["web/a.json", "schema.json"]), ["1", "{}"]);
}

#[test]
fn a_branch_for_a_pull_request_holds_only_the_revert_and_the_present_one_stays() {
    let sandbox = clone_of("path: web");
    let bad = sandbox.commit(&[("web/a", "2")]);
    revert(&sandbox, &["--branch=undo", "--push"]).failure(&["not pushed"]);
    sandbox.git(&["push", "--quiet"]);
    sandbox.write("repo/web/a", "uncommitted");

    assert!(revert(&sandbox, &["--branch=undo", "--push"]).success().contains("pushed as the branch undo"));

    assert_eq!([head(&sandbox), pushed(&sandbox), sandbox.git(&["rev-parse", "origin/undo^"])], [bad.as_str(); 3]);
    assert_eq!(sandbox.git(&["-C", "../origin.git", "show", "undo:web/a"]), "1");
    assert_eq!(files(&sandbox, &["web/a"]), ["uncommitted"]);
    revert(&sandbox, &["--branch=undo"]).failure(&["exists"]);
    sandbox.git(&["branch", "--quiet", "--delete", "--force", "undo"]);
    revert(&sandbox, &["--branch=undo", "--push"]).failure(&["origin has a branch undo"]);
    revert(&sandbox, &["--branch=a..b"]).failure(&["cannot be a branch"]);
    assert!(revert(&sandbox, &["--branch=later"]).success().contains("git push origin later"));
}
