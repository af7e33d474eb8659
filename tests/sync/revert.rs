//! `cmset revert` in real clones, with the set read from a manifest.

use std::fs;

use crate::support::{CMSET, Outcome, Scene, run};

/// A clone with an upstream, whose set `web` takes its files as `git` says.
fn clone_of(git: &str) -> Scene {
    validated_clone_of(git, "")
}

fn validated_clone_of(git: &str, validators: &str) -> Scene {
    let scene = Scene::new();
    let rest = format!("selector: {{matchLabels: {{app: web}}}}, validate: [{validators}]");
    let spec = format!("{{source: {{git: {{repository: config, {git}}}}}, {rest}}}");
    fs::write(scene.path("set.yaml"), format!("kind: ConfigMapSet\nmetadata: {{name: web}}\nspec: {spec}\n")).unwrap();
    scene.git(&["init", "--quiet", "--bare", "--initial-branch=main", "../origin.git"]);
    scene.git(&["remote", "add", "origin", "../origin.git"]);
    scene.commit(&[("web/a", "1"), ("other/a", "1")]);
    scene.git(&["push", "--quiet", "--set-upstream", "origin", "main"]);
    scene
}

fn revert(scene: &Scene, flags: &[&str]) -> Outcome {
    let mut command = scene.command(CMSET);
    command.current_dir(scene.path("repo/other")).args(["revert", "web", "-f"]).arg(scene.path("set.yaml"));
    run(command.args(flags))
}

fn files(scene: &Scene, paths: &[&str]) -> Vec<String> {
    paths.iter().map(|path| fs::read_to_string(scene.path("repo").join(path)).unwrap_or("missing".into())).collect()
}

fn head(scene: &Scene) -> String {
    scene.git(&["rev-parse", "HEAD"])
}

fn pushed(scene: &Scene) -> String {
    scene.git(&["-C", "../origin.git", "rev-parse", "main"])
}

#[test]
fn one_commit_undoes_the_last_change_and_leaves_other_folders_and_uncommitted_work() {
    let scene = clone_of("path: ./web/, overlays: [prod]");
    scene.commit(&[("prod/b", "1")]);
    scene.commit(&[("web/a", "2"), ("web/new é*", "2"), ("prod/b", "2"), ("other/a", "2"), ("web2/a", "2")]);
    let before = scene.commit(&[("other/b", "3")]);
    scene.write("repo/other/staged", "4");
    scene.git(&["add", "other/staged"]);
    scene.write("repo/other/b", "4");
    scene.write("repo/web/untracked", "4");

    assert!(revert(&scene, &[]).success().contains("`git push` sends it"));
    assert_eq!(files(&scene, &["web/a", "web/new é*", "prod/b", "other/a", "web2/a"]), ["1", "missing", "1", "2", "2"]);
    assert_eq!(scene.git(&["rev-parse", "HEAD^"]), before);
    assert_eq!(
        scene.git(&["status", "--short", "--branch"]).lines().skip(1).collect::<Vec<_>>(),
        [" M other/b", "A  other/staged", "?? web/untracked"]
    );
}

#[test]
fn a_merge_is_undone_as_one_change() {
    let scene = clone_of("path: web");
    scene.git(&["switch", "--quiet", "--create", "topic"]);
    scene.commit(&[("web/a", "2")]);
    scene.commit(&[("web/a", "3"), ("other/a", "3")]);
    scene.git(&["switch", "--quiet", "main"]);
    scene.commit(&[("web/b", "kept")]);
    scene.git(&["merge", "--quiet", "--no-ff", "--no-edit", "topic"]);

    revert(&scene, &[]).success();
    assert_eq!(files(&scene, &["web/a", "web/b", "other/a"]), ["1", "kept", "3"]);
}

#[test]
fn a_set_at_the_root_reverts_only_what_its_globs_take() {
    let scene = clone_of("include: [web/], exclude: ['*.md']");
    scene.commit(&[("web/a", "2"), ("web/notes.md", "2"), ("other/a", "2")]);
    scene.commit(&[("web/notes.md", "3")]);
    revert(&scene, &[]).success();
    assert_eq!(files(&scene, &["web/a", "web/notes.md", "other/a"]), ["1", "3", "2"]);
}

#[test]
fn a_commit_that_deleted_the_folder_is_undone() {
    let scene = clone_of("path: web");
    scene.git(&["rm", "--quiet", "-r", "web"]);
    scene.commit(&[]);
    revert(&scene, &[]).success();
    assert_eq!(files(&scene, &["web/a"]), ["1"]);
}

#[test]
fn to_goes_back_past_several_changes_and_push_sends_it() {
    let scene = clone_of("path: web, ref: {branch: main}");
    let first = head(&scene);
    scene.commit(&[("web/a", "2")]);
    scene.commit(&[("web/a", "3")]);
    scene.git(&["push", "--quiet"]);

    let said = revert(&scene, &["--to", &first[..7], "--push", "-o", "json"]).success();
    let said: serde_json::Value = serde_json::from_str(&said).unwrap();
    assert_eq!((&said["commit"], &said["to"]), (&pushed(&scene).into(), &first.clone().into()));
    assert_eq!((&said["paths"][0], files(&scene, &["web/a"])), (&"web/a".into(), vec!["1".to_owned()]));
    revert(&scene, &["--to", &first]).failure(&["nothing to revert"]);
}

#[test]
fn push_sends_nothing_but_the_revert_and_overwrites_nothing() {
    let scene = clone_of("path: web, ref: {branch: main}");
    let ours = scene.commit(&[("web/a", "2")]);
    revert(&scene, &["--push"]).failure(&["not pushed"]);

    let theirs = scene.commit(&[("other/a", "2")]);
    scene.git(&["push", "--quiet"]);
    scene.git(&["reset", "--quiet", "--hard", &ours]);
    revert(&scene, &["--push"]).failure(&["behind", "git pull"]);

    scene.git(&["switch", "--quiet", "--create", "topic"]);
    scene.git(&["push", "--quiet", "--set-upstream", "origin", "topic"]);
    revert(&scene, &["--push"]).failure(&["follows the branch main"]);
    assert_eq!((head(&scene), pushed(&scene)), (ours, theirs));
}

#[test]
fn what_cannot_be_reverted_changes_nothing() {
    let scene = clone_of("path: web");
    revert(&scene, &[]).failure(&["nothing to revert"]);
    revert(&scene, &["--to", "nowhere"]).failure(&["\"nowhere\" is not a commit"]);

    let before = scene.commit(&[("web/a", "2")]);
    scene.write("repo/web/a", "unsaved");
    revert(&scene, &[]).failure(&["nothing was reverted", "web/a"]);
    assert_eq!((head(&scene), files(&scene, &["web/a"])), (before, vec!["unsaved".to_owned()]));

    scene.link("web/shared", "../other/a");
    let linked = scene.commit(&[]);
    let before = scene.commit(&[("other/a", "2")]);
    revert(&scene, &["--to", &linked]).failure(&["symlink", "git revert"]);
    revert(&scene, &[]).failure(&["symlink", "git revert"]);
    assert_eq!(head(&scene), before);
}

#[test]
fn an_ignored_file_is_not_overwritten() {
    let scene = clone_of("path: web");
    scene.commit(&[("web/local", "old")]);
    scene.git(&["rm", "--quiet", "web/local"]);
    let before = scene.commit(&[(".gitignore", "local")]);
    scene.write("repo/web/local", "unsaved");
    revert(&scene, &[]).failure(&["nothing was reverted", "web/local"]);
    assert_eq!((head(&scene), files(&scene, &["web/local"])), (before, vec!["unsaved".to_owned()]));
}

#[test]
fn files_that_fail_validation_are_never_restored() {
    let scene = validated_clone_of("path: web", "{files: '*.json', schema: schema.json}");
    scene.commit(&[("web/a.json", "1")]);
    let broken = scene.commit(&[("web/a.json", "{")]);
    scene.commit(&[("web/a.json", "true"), ("schema.json", r#"{"type": "integer"}"#)]);
    scene.commit(&[("web/a.json", "2")]);
    revert(&scene, &["--to", &broken]).failure(&["would be refused", "a.json"]);
    revert(&scene, &[]).success();
    assert_eq!(files(&scene, &["web/a.json"]), ["1"]);
}

#[test]
fn push_goes_only_to_the_remotes_head_if_the_set_names_no_ref() {
    let scene = clone_of("path: web");
    let before = scene.commit(&[("web/a", "2")]);
    scene.git(&["push", "--quiet"]);
    scene.git(&["switch", "--quiet", "--create", "topic"]);
    scene.git(&["push", "--quiet", "--set-upstream", "origin", "topic"]);
    revert(&scene, &["--push"]).failure(&["follows the branch main"]);
    assert_eq!(head(&scene), before);

    scene.git(&["switch", "--quiet", "main"]);
    let line = format!("'{CMSET}' revert web -f ../set.yaml --push");
    let shown = run(scene.command("script").args(["-qec", &line, "/dev/null"])).success();
    assert!(shown.contains("Fetching main...") && shown.contains("Pushing "), "{shown}");
    assert_eq!(scene.git(&["rev-parse", &format!("{}^", pushed(&scene))]), before);
}

#[test]
fn a_set_above_the_default_limits_is_reverted_with_the_flag_that_the_error_names() {
    let scene = clone_of("path: deep");
    let path = "deep/".repeat(40) + "a";
    scene.commit(&[(&path, "1")]);
    scene.commit(&[(&path, "2")]);
    revert(&scene, &[]).failure(&["--max-revision-depth"]);
    revert(&scene, &["--max-revision-depth=40"]).success();
    assert_eq!(files(&scene, &[&path]), ["1"]);
}

#[test]
fn one_commit_is_undone_and_later_changes_of_the_same_file_are_kept() {
    let scene = clone_of("path: web");
    scene.commit(&[("web/a", "port: 1\n\n\n\nlevel: 1\n")]);
    let bad = scene.commit(&[("web/a", "port: 2\n\n\n\nlevel: 1\n"), ("other/a", "2")]);
    scene.commit(&[("web/a", "port: 2\n\n\n\nlevel: 2\n"), ("web/b", "new")]);

    assert!(revert(&scene, &["--commit", &bad[..7]]).success().contains("keeps the later changes"));
    assert_eq!(files(&scene, &["web/a", "web/b", "other/a"]), ["port: 1\n\n\n\nlevel: 2\n", "new", "2"]);
    revert(&scene, &["--commit", &bad[..7]]).failure(&["nothing to revert"]);
}

#[test]
fn a_commit_whose_lines_have_changed_again_is_undone_only_with_those() {
    let scene = clone_of("path: web");
    let good = head(&scene);
    let bad = scene.commit(&[("web/a", "2")]);
    let later = scene.commit(&[("web/a", "3")]);
    let last = scene.commit(&[("web/b", "kept")]);

    revert(&scene, &["--commit", &bad]).failure(&["cannot be undone alone", &format!("--to {good:.7}")]);
    assert_eq!(head(&scene), last);
    revert(&scene, &["--commit", &format!("{good}..{later}")]).success();
    assert_eq!(files(&scene, &["web/a", "web/b"]), ["1", "kept"]);
}

#[test]
fn a_commit_that_only_tightened_a_schema_is_undone() {
    let scene = validated_clone_of("path: web", "{files: '*.json', schema: schema.json}");
    scene.commit(&[("web/a.json", "1"), ("schema.json", "{}")]);
    let bad = scene.commit(&[("schema.json", r#"{"type": "string"}"#)]);
    revert(&scene, &["--commit", &bad]).success();
    assert_eq!(files(&scene, &["web/a.json", "schema.json"]), ["1", "{}"]);
}
