//! `cmset check` and `cmset revert` in the clones that CI jobs and large repositories have.

use crate::signatures::{sign_by_ssh, signed_commit};
use crate::submodules::{commit_beside, link};
use crate::support::{CMSET, Outcome, Sandbox, run};

const SET: &str = "kind: ConfigMapSet\nmetadata: {name: web}\n\
    spec: {source: {git: {repository: config, path: web}}, selector: {matchLabels: {app: web}}}\n";

fn cmset(sandbox: &Sandbox, folder: &str, args: &[&str]) -> Outcome {
    run(sandbox.command(CMSET).current_dir(sandbox.path(folder)).args(args).arg("-f").arg(sandbox.path("set.yaml")))
}

fn with_set() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("set.yaml", SET);
    sandbox
}

#[test]
fn both_work_in_a_partial_sparse_shallow_or_reftable_clone_and_in_a_worktree() {
    let sandbox = with_set();
    sandbox.allow_filters();
    sandbox.link("web/linked", "../shared");
    let old = sandbox.commit(&[("web/in/a", "1"), ("shared", "1"), ("other/a", "1")]);
    let before = sandbox.gives(&["--path", "web"], &[("in/a", "1"), ("linked", "1")]);
    sandbox.commit(&[("web/in/a", "2")]);
    sandbox.commit(&[("other/a", "2")]);
    let now = sandbox.gives(&["--path", "web"], &[("in/a", "2"), ("linked", "1")]);

    let mut kinds =
        vec!["--filter=blob:none --sparse", "--filter=tree:0", "--depth=1", "--depth=1 --filter=blob:none", "worktree"];
    // It came with git 2.45.
    let has_reftable = run(sandbox.command("git").args(["init", "--ref-format=reftable", "../probe"])).succeeded;
    kinds.extend(has_reftable.then_some("--ref-format=reftable"));
    for (index, kind) in kinds.into_iter().enumerate() {
        println!("{kind}");
        let (folder, path) = (format!("clone{index}"), format!("../clone{index}"));
        match kind {
            "worktree" => sandbox.git(&["worktree", "add", "--quiet", &path]),
            _ => sandbox
                .git(&[&["clone", "--quiet", &sandbox.url, &path][..], &Vec::from_iter(kind.split(' '))].concat()),
        };
        assert_eq!(cmset(&sandbox, &folder, &["check"]).success(), now);
        assert_eq!(cmset(&sandbox, &folder, &["check", "--commit", "HEAD"]).success(), now);
        let to: &[&str] = if kind == "--depth=1 --filter=blob:none" { &["--to", &old[..7]] } else { &[] };
        cmset(&sandbox, &folder, &[&["revert", "web"], to].concat()).success();
        assert_eq!(cmset(&sandbox, &folder, &["check"]).success(), before);
        assert_eq!(sandbox.git(&["-C", &path, "diff", "--name-only", "HEAD^"]), "web/in/a");
    }
}

#[test]
fn submodules_are_read_from_the_clone_and_a_bump_is_reverted() {
    let mut sandbox = with_set();
    link(&sandbox, "repo", ("web/common", "../common", &commit_beside(&sandbox, "common", &[("b", "1")])));
    let before = sandbox.gives(&["--path", "web", "--submodules"], &[("common/b", "1")]);
    link(&sandbox, "repo", ("web/common", "../common", &commit_beside(&sandbox, "common", &[("b", "2")])));
    let now = sandbox.gives(&["--path", "web", "--submodules"], &[("common/b", "2")]);

    sandbox.git(&["clone", "--quiet", &sandbox.url, "../clone"]);
    cmset(&sandbox, "clone", &["check"]).failure(&["InvalidContent", "--submodules"]);
    cmset(&sandbox, "clone", &["check", "--submodules"]).failure(&["git submodule update --init"]);
    cmset(&sandbox, "clone", &["revert", "web"]).failure(&["git submodule update --init"]);
    sandbox.git(&["-C", "../clone", "submodule", "--quiet", "update", "--init", "--depth=1"]);
    sandbox.write(
        "set.yaml",
        format!("{SET}---\nkind: ConfigRepository\nmetadata: {{name: config}}\nspec: {{submodules: true}}"),
    );
    assert_eq!(cmset(&sandbox, "clone", &["check"]).success(), now);
    let reverted = cmset(&sandbox, "clone", &["revert", "web"]);
    assert!(reverted.succeeded && reverted.stderr.contains("git submodule update"), "{}", reverted.stderr);
    assert_eq!(cmset(&sandbox, "clone", &["check", "--commit", "HEAD"]).success(), before);
    sandbox.url = "../clone".into();
    sandbox.gives(&["--path", "web", "--submodules"], &[("common/b", "1")]);
}

#[test]
#[ignore = "needs git-lfs: install git-lfs"]
fn an_lfs_file_has_the_digest_of_its_content() {
    let sandbox = with_set();
    sandbox.commit(&[("web/model", "weights")]);
    let plain = cmset(&sandbox, "repo", &["check"]).success();
    sandbox.git(&["lfs", "install", "--local"]);
    sandbox.write("repo/.gitattributes", "model filter=lfs -text\n");
    sandbox.git(&["add", "--renormalize", "."]);
    sandbox.commit(&[]);
    cmset(&sandbox, "repo", &["check"]).failure(&["LFS pointer", "--lfs"]);
    assert_eq!(cmset(&sandbox, "repo", &["check", "--lfs", "--commit", "HEAD"]).success(), plain);
    sandbox.write("repo/web/model", "new weights");
    assert_ne!(cmset(&sandbox, "repo", &["check", "--lfs"]).success(), plain);
}

#[test]
fn check_requires_a_signature_of_the_commit_or_of_its_tag() {
    let sandbox = with_set();
    sandbox.write("signers", sign_by_ssh(&sandbox, "key"));
    let check = |name| cmset(&sandbox, "repo", &["check", "--signers", "../signers", "--commit", name]);
    let unsigned = sandbox.commit(&[("web/a", "1")]);
    check("HEAD").failure(&["VerificationFailed", &unsigned[..7]]);
    sandbox.git(&["tag", "--sign", "--message=Release", "v1"]);
    check("v1").success();
    signed_commit(&sandbox, "2");
    check("HEAD").success();
}

#[test]
fn revert_signs_where_the_repository_requires_it_or_changes_nothing() {
    let sandbox = with_set();
    sandbox.write(
        "set.yaml",
        format!("{SET}---\nkind: ConfigRepository\nmetadata: {{name: config}}\nspec: {{verify: {{}}}}"),
    );
    sandbox.commit(&[("web/a", "1")]);
    let bad = sandbox.commit(&[("web/a", "2")]);
    sandbox.git(&["config", "gpg.format", "ssh"]);
    cmset(&sandbox, "repo", &["revert", "web"]).failure(&["requires a signed commit"]);
    assert_eq!(sandbox.git(&["rev-parse", "HEAD"]), bad);
    sandbox.write("signers", sign_by_ssh(&sandbox, "key"));
    cmset(&sandbox, "repo", &["revert", "web"]).success();
    sandbox.gives(&["--path", "web", "--signers", "../signers"], &[("a", "1")]);
}
