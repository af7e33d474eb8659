//! `cmset check`, in a clone.

use std::fs;

use crate::support::{CMSET, Outcome, Sandbox, files_below, run};

const SET: &str = "\
apiVersion: v1
kind: Service
---
apiVersion: cmset.dev/v1alpha1
kind: ConfigMapSet
metadata: {name: web}
spec:
  source:
    git: {repository: config, path: web, exclude: ['*.md'], overlays: []}
  validate:
    - {files: '*.yaml', schema: ./schemas/web.json}
    - {container: app, command: [app, --test]}
  decryption: {secretRef: {name: age}}
  selector: {matchLabels: {app: web}}
  containers: [{name: app, mountPath: /etc/web}]
";

fn clone_with_set() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("set.yaml", SET);
    let schema = r#"{"properties": {"port": {"type": "integer"}}}"#;
    sandbox.commit(&[("web/app.yaml", "port: 80\n"), ("web/README.md", ""), ("schemas/web.json", schema)]);
    sandbox
}

fn check(sandbox: &Sandbox, flags: &[&str]) -> Outcome {
    run(sandbox.command(CMSET).args(["check", "-f"]).arg(sandbox.path("set.yaml")).args(flags))
}

#[test]
fn the_working_tree_gives_the_digest_that_its_commit_will_and_the_clone_is_untouched() {
    let sandbox = clone_with_set();
    sandbox.commit(&[(".gitignore", "*.swp\n"), (".gitattributes", "*.txt text\n"), ("web/old", ""), ("shared", "1")]);
    fs::remove_file(sandbox.path("repo/web/old")).unwrap();
    sandbox.write("repo/web/app.yaml", "port: 81\n");
    sandbox.write("repo/web/app.yaml.swp", "");
    sandbox.write("repo/web/new.txt", "a\r\n");
    sandbox.link("web/link", "../shared");
    sandbox.git(&["clone", "--quiet", ".", "nested"]);
    let snapshot = || {
        files_below(&sandbox.path("repo/.git"))
            .into_iter()
            .map(|path| (fs::read(&path).unwrap(), path))
            .collect::<Vec<_>>()
    };
    let before = snapshot();
    let digest =
        run(sandbox.command(CMSET).current_dir(sandbox.path("repo/schemas")).args(["check", "-f", "../../set.yaml"]))
            .success();
    assert!(snapshot() == before);

    sandbox.git(&["add", "--all", "web"]);
    sandbox.git(&["commit", "--quiet", "--message=Change"]);
    let files = [("app.yaml", "port: 81\n"), ("link", "1"), ("new.txt", "a\n")];
    assert_eq!(sandbox.gives(&["--path", "web", "--exclude", "*.md"], &files), digest);
}

#[test]
fn files_that_git_does_not_look_for_are_not_taken_for_deleted() {
    let sandbox = clone_with_set();
    sandbox.commit(&[("web/eu/a", "1"), ("web/us/a", "2"), ("web/assumed", "3"), ("web/old", "")]);
    sandbox.git(&["sparse-checkout", "set", "--sparse-index", "web/eu"]);
    let with_a_sparse_index = check(&sandbox, &[]).success();
    sandbox.git(&["sparse-checkout", "reapply", "--no-sparse-index"]);
    assert_eq!(check(&sandbox, &[]).success(), with_a_sparse_index);
    assert!(!sandbox.path("repo/web/us").exists() && !sandbox.path("repo/schemas").exists());
    sandbox.git(&["update-index", "--assume-unchanged", "web/assumed"]);
    for path in ["repo/web/assumed", "repo/web/old"] {
        fs::remove_file(sandbox.path(path)).unwrap();
    }
    sandbox.write("repo/web/eu/a", "changed");
    let digest = check(&sandbox, &[]).success();

    sandbox.commit(&[]);
    let files = [("app.yaml", "port: 80\n"), ("assumed", "3"), ("eu/a", "changed"), ("us/a", "2")];
    assert_eq!(sandbox.gives(&["--path", "web", "--exclude", "*.md"], &files), digest);
}

#[test]
fn a_bad_file_is_named_and_a_commit_is_checked_as_it_was() {
    let sandbox = clone_with_set();
    sandbox.write("repo/web/app.yaml", "name: web\nport: http\n");
    check(&sandbox, &[]).failure(&["web: ValidationFailed: app.yaml:2: port: \"http\""]);
    check(&sandbox, &["--commit", "HEAD"]).success();
    check(&sandbox, &["--commit", "nowhere"]).failure(&["RefNotFound", "nowhere"]);
    fs::remove_file(sandbox.path("repo/schemas/web.json")).unwrap();
    check(&sandbox, &[]).failure(&["PathNotFound", "schemas/web.json"]);
}

#[test]
fn a_server_side_hook_can_refuse_a_push() {
    let sandbox = clone_with_set();
    sandbox.git(&["init", "--quiet", "--bare", "../origin"]);
    let hook = format!("#!/bin/sh\nread old new ref\nexec '{CMSET}' check -f ../set.yaml --commit $new\n");
    sandbox.write("hook", hook);
    run(sandbox.command("install").args(["../hook", "../origin/hooks/pre-receive"])).success();
    run(sandbox.command("git").args(["push", "--quiet", "../origin", "main"])).success();
    sandbox.commit(&[("web/app.yaml", "port: [")]);
    run(sandbox.command("git").args(["push", "--quiet", "../origin", "main"])).failure(&["app.yaml:1: not valid YAML"]);
}

#[test]
fn a_schema_that_kills_its_process_is_a_failed_validation() {
    let sandbox = clone_with_set();
    let link = |number: usize| format!(r##""{number}": {{"allOf": [{{"$ref": "#/$defs/{}"}}]}},"##, number + 1);
    let chain: String = (0..20_000).map(link).collect();
    sandbox.write("repo/schemas/web.json", format!(r##"{{"$ref": "#/$defs/0", "$defs": {{{chain} "20000": true}}}}"##));
    check(&sandbox, &[]).failure(&["ValidationFailed", "simplify the schema"]);
}

#[test]
fn what_is_not_checked_is_said() {
    let sandbox = clone_with_set();
    sandbox.git(&["mv", "web/app.yaml", "web/app.yaml.age"]);
    let outcome = check(&sandbox, &[]);
    for note in ["only in the cluster", "no file matches", "without --identity"] {
        assert!(outcome.succeeded && outcome.stderr.contains(note), "{}", outcome.stderr);
    }
}

#[test]
fn a_mistake_in_the_manifest_is_named() {
    let sandbox = clone_with_set();
    for (right, wrong, message) in [
        ("validate:", "validation:", "spec.validation: unknown field"),
        ("schema:", "shema:", "spec.validate[0].shema: unknown field"),
        ("['*.md']", "'*.md'", "spec.source.git.exclude: invalid type"),
        ("ConfigMapSet", "ConfigmapSet", "the kind \"ConfigmapSet\""),
        (SET, "kind: Service", "holds no ConfigMapSet"),
        ("{name: web}", "{name: web", "set.yaml:"),
    ] {
        sandbox.write("set.yaml", SET.replace(right, wrong));
        check(&sandbox, &[]).failure(&[message]);
    }
}

#[test]
fn several_sets_each_get_a_line() {
    let sandbox = clone_with_set();
    let digest = check(&sandbox, &[]).success();
    sandbox.write(
        "set.yaml",
        format!("\u{feff}{SET}---\n{}", SET.replace("name: web", "name: api")).replace('\n', "\r\n"),
    );
    assert_eq!(check(&sandbox, &[]).success(), format!("{digest} web\n{digest} api"));
}

fn encrypt(sandbox: &Sandbox, text: &str, flags: &[&str]) {
    sandbox.write("plain", text);
    run(sandbox.command("age").args(flags).args(["-o", "web/db.yaml.age", "../plain"])).success();
}

#[test]
#[ignore = "needs age: install age"]
fn encrypted_files_are_validated_but_never_quoted_and_hashed_as_committed() {
    let sandbox = clone_with_set();
    let recipient = sandbox.make_age_identity("../key");
    sandbox.write("key", sandbox.read("key").replace('\n', "\r\n"));
    for armor in [&[][..], &["--armor"]] {
        let flags = [armor, &["-r", &recipient]].concat();
        encrypt(&sandbox, "user: web\nport: s3cret\n", &flags);
        assert!(
            !check(&sandbox, &["--identity", "../key"]).failure(&["ValidationFailed: db.yaml:2"]).contains("s3cret")
        );
        encrypt(&sandbox, "port: 5432\n", &flags);
        assert_eq!(check(&sandbox, &["--identity", "../key"]).success(), check(&sandbox, &[]).success());
    }
    sandbox.write(
        "repo/web/db.yaml.age",
        format!("\u{feff}\n{}\n", sandbox.read("repo/web/db.yaml.age")).replace('\n', "\r\n"),
    );
    check(&sandbox, &["--identity", "../key"]).success();
}

#[test]
#[ignore = "needs age: install age"]
fn a_wrong_key_or_a_damaged_file_fails_decryption() {
    let sandbox = clone_with_set();
    let recipient = sandbox.make_age_identity("../key");
    sandbox.make_age_identity("../other");
    encrypt(&sandbox, "port: 5432\n", &["-r", &recipient]);
    check(&sandbox, &["--identity", "../other"]).failure(&[
        "DecryptionFailed",
        "db.yaml.age",
        "none of the identities",
    ]);
    check(&sandbox, &["--identity", "../other", "--identity", "../key"]).success();

    let key = sandbox.read("key");
    for (identity, cause) in [(recipient.as_str(), "no age identity"), (&key[..key.len() - 5], "cut short")] {
        sandbox.write("bad", identity);
        assert!(!check(&sandbox, &["--identity", "../bad"]).failure(&["DecryptionFailed", cause]).contains("KEY-1"));
    }
    sandbox.write("repo/web/db.yaml", "");
    check(&sandbox, &["--identity", "../key"]).failure(&["InvalidContent", "would replace \"db.yaml\""]);
    fs::remove_file(sandbox.path("repo/web/db.yaml")).unwrap();

    let sealed = fs::read(sandbox.path("repo/web/db.yaml.age")).unwrap();
    for (bytes, cause) in [(&sealed[..sealed.len() - 1], "damaged"), (b"port: s3cret", "not an age file")] {
        sandbox.write("repo/web/db.yaml.age", bytes);
        assert!(!check(&sandbox, &["--identity", "../key"]).failure(&["DecryptionFailed", cause]).contains("s3cret"));
    }
}

#[test]
fn a_sets_name_cannot_control_the_terminal() {
    let sandbox = clone_with_set();
    sandbox.write(
        "set.yaml",
        SET.repeat(2).replace("name: web", r#"name: "web\e[2J""#).replace("}]\napi", "}]\n---\napi"),
    );
    let output = sandbox.command(CMSET).args(["check", "-f"]).arg(sandbox.path("set.yaml")).output().unwrap();

    for text in [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap()) {
        assert!(text.contains("web\u{fffd}[2J") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn a_reader_that_has_gone_causes_no_panic_and_no_complaint() {
    let (sandbox, closed) = (clone_with_set(), || std::io::pipe().unwrap().1);
    let status = sandbox.command(CMSET).args(["check", "-f", "missing.yaml"]).stderr(closed()).status().unwrap();
    assert_eq!(status.code(), Some(1));

    for args in [&["crds"][..], &["check", "-f", "../set.yaml"]] {
        // Another test's fork may hold the pipe's other end for a moment.
        let write = || sandbox.command(CMSET).args(args).stdout(closed()).output().unwrap();
        let output = std::iter::repeat_with(write).take(5).find(|output| !output.status.success()).unwrap();
        assert_eq!(output.status.code(), Some(141), "{output:?}");
    }
}
