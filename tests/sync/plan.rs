//! `cmset plan` in real clones, with no cluster.

use serde_json::{Value, json};

use crate::support::{CMSET, Outcome, Sandbox, noise, run};

fn set(name: &str, git: &str, rest: &str) -> String {
    let selector =
        format!("selector: {{matchLabels: {{app: {name}}}}}, containers: [{{name: app, mountPath: /etc/app}}]");
    format!(
        "---\nkind: ConfigMapSet\nmetadata: {{name: {name}}}\nspec: {{source: {{git: {{repository: config, {git}}}}}, {selector}, {rest}}}\n"
    )
}

/// On the branch `change`.
fn clone_with(manifests: &str, files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.commit(&[&[("deploy/sets.yaml", manifests)], files].concat());
    sandbox.git(&["switch", "--quiet", "--create", "change"]);
    sandbox
}

fn plan(sandbox: &Sandbox, flags: &[&str]) -> Outcome {
    run(sandbox.command(CMSET).args(["plan", "--base", "main"]).args(flags))
}

fn json_of(sandbox: &Sandbox, flags: &[&str]) -> Value {
    let outcome = plan(sandbox, &[&["-o", "json"], flags].concat());
    let plan: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.stderr));
    assert_eq!(outcome.succeeded, plan["sets"].as_array().unwrap().iter().all(|set| set["errors"] == json!([])));
    plan
}

/// Each touched set, and what happens to its pods.
fn touched(sandbox: &Sandbox) -> Vec<String> {
    let describe = |set: &Value| {
        let effect = if set["errors"] == json!([]) { set["effect"].as_str().unwrap() } else { "refused" };
        format!("{} {effect}", set["name"].as_str().unwrap())
    };
    json_of(sandbox, &["-f", "deploy"])["sets"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn a_change_touches_sets_through_their_files_overlays_symlinks_schemas_and_manifests() {
    let manifests = [
        set(
            "api",
            "path: api",
            "load: {strategy: RecreatePod}, validate: [{files: '*.json', schema: schemas/api.json}]",
        ),
        set("prod", "path: web, overlays: [prod], merge: ['*.yaml']", "load: {strategy: RestartAppContainers}"),
        set("web", "path: web, exclude: ['*.md']", "load: {strategy: Signal, signal: {process: web}}"),
    ]
    .concat();
    let files = [
        ("web/app.yaml", "level: info\nsize: 1\n"),
        ("prod/app.yaml", "level: warn\n"),
        ("common/limits.json", "{\"most\": 1}"),
        ("schemas/api.json", r#"{"$ref": "limits.json"}"#),
        ("schemas/limits.json", "{}"),
    ];
    let sandbox = clone_with(&manifests, &files);
    sandbox.link("api/limits.json", "../common/limits.json");
    sandbox.git(&["switch", "--quiet", "main"]);
    sandbox.commit(&[]);
    sandbox.git(&["switch", "--quiet", "--force-create", "change"]);
    let without_web = &manifests[..manifests.rfind("---").unwrap()];
    for (path, text, expected) in [
        ("README.md", "Words", &[][..]),
        ("web/app.yaml", "level: info\nsize: 2\n", &["prod restart", "web reload"]),
        // The overlay hides it.
        ("web/app.yaml", "level: debug\nsize: 1\n", &["web reload"]),
        ("web/notes.md", "Words", &["prod restart"]),
        ("common/limits.json", "{\"most\": 2}", &["api replace"]),
        ("common/limits.json", "{", &["api refused"]),
        ("schemas/limits.json", r#"{"type": "object"}"#, &["api none"]),
        ("schemas/limits.json", r#"{"required": ["least"]}"#, &["api refused"]),
        ("deploy/sets.yaml", &format!("# A comment\n{manifests}"), &[]),
        ("deploy/sets.yaml", &manifests.replace("overlays: [prod], ", ""), &["prod restart"]),
        ("deploy/sets.yaml", &manifests.replace("app: web", "app: shop"), &["web refused"]),
        ("deploy/sets.yaml", &manifests.replace("path: api", "path: apy"), &["api refused"]),
        ("deploy/sets.yaml", &manifests.replace("RecreatePod", "HTTP"), &["api refused"]),
        ("deploy/sets.yaml", without_web, &["web delete"]),
        ("deploy/more/new.yml", &set("new", "path: common", ""), &["new create"]),
    ] {
        sandbox.write(&format!("repo/{path}"), text);
        assert_eq!(touched(&sandbox), expected, "{path}: {text}");
        sandbox.git(&["reset", "--quiet", "--hard"]);
        sandbox.git(&["clean", "--quiet", "--force", "-d"]);
    }
    sandbox.write("repo/web/app.yaml", "level: debug\nsize: 2\n");
    let said = plan(&sandbox, &["-f", "deploy/sets.yaml"]).success();
    assert!(said.contains("prod: passes; pods will restart in place\n--- a/app.yaml\n+++ b/app.yaml\n@@ -1,2 +1,2 @@\n level: warn\n-size: 1\n+size: 2\n"), "{said}");
    assert_eq!(sandbox.git(&["status", "--short"]), "M web/app.yaml");
}

#[test]
fn it_judges_the_merge_and_shows_none_of_what_others_have_merged_meanwhile() {
    let manifests =
        set("web", "path: web", "validate: [{files: '*.json', schema: schema.json}]") + &set("api", "path: api", "");
    let sandbox = clone_with(&manifests, &[("web/a.json", "{\"a\": 1}"), ("api/a", "1"), ("schema.json", "{}")]);
    sandbox.commit(&[("web/a.json", "{}")]);
    let on_main = |files: &[(&str, &str)]| {
        sandbox.git(&["switch", "--quiet", "main"]);
        sandbox.commit(files);
        sandbox.git(&["switch", "--quiet", "change"]);
    };
    on_main(&[("api/a", "2")]);
    assert_eq!(touched(&sandbox), ["web swap"]);
    on_main(&[("schema.json", r#"{"required": ["a"]}"#)]);
    assert_eq!(touched(&sandbox), ["web refused"]);

    // As a CI job has it: shallow, detached, and with only the remote's branches.
    sandbox.git(&["clone", "--quiet", "--depth=1", "--no-single-branch", "--branch=change", &sandbox.url, "../job"]);
    sandbox.git(&["-C", "../job", "switch", "--quiet", "--detach"]);
    let in_job = run(sandbox.command(CMSET).current_dir(sandbox.path("job")).args([
        "plan",
        "-f",
        "deploy",
        "--base=main",
        "--commit=HEAD",
    ]));
    assert!(!in_job.succeeded && in_job.stderr.contains("refused in web"), "{}", in_job.stderr);

    on_main(&[("web/a.json", "{\"a\": 2}")]);
    plan(&sandbox, &["-f", "deploy"]).failure(&["conflicts with main in web/a.json"]);
    // Or the pull request would keep its earlier plan.
    let Outcome { succeeded, stdout, .. } = plan(&sandbox, &["-f", "deploy", "-o", "markdown"]);
    assert!(!succeeded && stdout.starts_with("<!-- cmset plan -->") && stdout.contains("conflicts with"), "{stdout}");
    run(sandbox.command(CMSET).args(["plan", "-f", "deploy", "--base=mian"]))
        .failure(&["\"mian\" is not a commit", "--base"]);
}

#[test]
fn a_set_that_the_change_moves_to_the_default_branch_gets_the_change_too() {
    let sandbox = Sandbox::new();
    let on =
        |branch: &str| set("web", &format!("path: web, ref: {{branch: {branch}}}"), "validate: [{files: '*.json'}]");
    sandbox.commit(&[("deploy/sets.yaml", &on("old")), ("web/a.json", "{}")]);
    sandbox.git(&["clone", "--quiet", &sandbox.url, "../own"]);
    sandbox.write("own/deploy/sets.yaml", on("main"));
    sandbox.write("own/web/a.json", "{");
    let outcome = run(sandbox.command(CMSET).current_dir(sandbox.path("own")).args(["plan", "-f", "deploy"]));
    assert!(outcome.stderr.contains("refused in web"), "{}", outcome.stdout);
}

#[test]
fn repositories_and_the_links_between_manifests_are_planned_too() {
    let repository = |name: &str, rest: &str| {
        format!(
            "---\nkind: ConfigRepository\nmetadata: {{name: {name}}}\nspec: {{url: 'https://git.test/{name}', {rest}}}\n"
        )
    };
    let manifests = [
        repository("config", "writableBranches: ['stable/*']"),
        set("staging", "path: web, overlays: [staging]", "advance: {branch: stable/web}"),
        set("production", "path: web, ref: {branch: stable/web}", ""),
    ]
    .concat();
    let sandbox = clone_with(&manifests, &[("web/a", "1"), ("web/b", "1"), ("staging/a", "2")]);
    sandbox.git(&["remote", "add", "origin", "git@git.test:config.git"]);
    let changed = |from: &str, to: &str| ("deploy/sets.yaml", manifests.replacen(from, to, 1));
    let foreign = repository("other", "") + &set("new", "path: elsewhere", "").replace("config", "other");
    for ((path, text), succeeds, words) in [
        (changed("writableB", "suspend: true, writableB"), true, &["touches 2 of 2", "+suspend: true"][..]),
        (changed("git.test/config", "git.test/fork"), true, &["touches 2 of 2", "another URL"]),
        (changed("stable/*", "prod/*"), true, &["cannot advance branch stable/web"]),
        (changed("repository: config", "repository: cofnig"), true, &["cofnig is not among these manifests"]),
        (changed("writableB", "writeableB"), false, &["deploy/sets.yaml: ConfigRepository config", "unknown field"]),
        (changed("https://", "https://me:hunter2@"), false, &["spec.url"]),
        (("deploy/more.yaml", foreign), true, &["new: passes", "in another repository"]),
        (("web/a", "3".into()), true, &["touches 1 of 2", "no earlier trial: the files of staging"]),
        (("web/b", "3".into()), true, &["touches 2 of 2"]),
    ] {
        sandbox.write(&format!("repo/{path}"), text);
        let Outcome { succeeded, stdout, stderr, .. } = plan(&sandbox, &["-f", "deploy"]);
        let said = stdout + &stderr;
        assert!(succeeded == succeeds && words.iter().all(|word| said.contains(word)), "{words:?}: {said}");
        assert!(!said.contains("hunter2") && said.contains("no earlier trial") == (path == "web/a"), "{said}");
        sandbox.git(&["reset", "--quiet", "--hard"]);
        sandbox.git(&["clean", "--quiet", "--force", "-d"]);
    }
    sandbox.write("rendered.yaml", manifests.replace("[staging]", "[stagign]"));
    assert!(plan(&sandbox, &["-f", "../rendered.yaml"]).stderr.contains("refused in staging"));
    plan(&sandbox, &["-f", "deploy", "--base-filename", "../rendered.yaml"]).failure(&["leave out --base-filename"]);
}

#[test]
fn a_pin_shows_the_files_of_its_commits_and_rendered_manifests_have_a_base_of_their_own() {
    let sandbox = clone_with("", &[("web/a", "1\n")]);
    let (first, second) = (sandbox.git(&["rev-parse", "HEAD"]), sandbox.commit(&[("web/a", "2\n")]));
    sandbox.commit(&[("web/a", "3\n")]);
    for (file, commit) in [("old.yaml", first), ("new.yaml", second)] {
        sandbox.write(file, set("web", &format!("path: web, ref: {{commit: '{commit}'}}"), ""));
    }
    let alone = json_of(&sandbox, &["-f", "../new.yaml"]);
    assert!(alone["sets"] == json!([]) && alone["notes"].to_string().contains("--base-filename"), "{alone}");
    let lines = &json_of(&sandbox, &["-f", "../new.yaml", "--base-filename", "../old.yaml"])["sets"][0]["files"][0]["hunks"]
        [0]["lines"];
    assert_eq!(*lines, json!([{"sign": "-", "text": "1"}, {"sign": "+", "text": "2"}]));
}

#[test]
fn encrypted_files_are_only_listed_even_one_that_was_committed_as_plaintext() {
    let manifests = set("web", "path: web", "decryption: {secretRef: {name: age}, sops: ['*.sops.yaml']}");
    let sandbox = clone_with(&manifests, &[("web/a", "1")]);
    sandbox.commit(&[("web/key.age", "ciphertext"), ("web/db.sops.yaml", "password: hunter2\n")]);
    for format in [&[][..], &["-o", "json"], &["-o", "markdown"]] {
        let Outcome { succeeded, stdout, .. } = plan(&sandbox, &[&["-f", "deploy"], format].concat());
        assert!(!succeeded && stdout.contains("key.age") && stdout.contains("db.sops.yaml"), "{stdout}");
        assert!(!stdout.contains("hunter2") && !stdout.contains("ciphertext"), "{stdout}");
    }
}

#[test]
fn markdown_fits_a_comment_and_keeps_all_text_of_the_change_inside_code() {
    let hostile = format!("```\n@everyone\n{0}\n   {0}\n/merge\n\r{0}\r@everyone\n</details>\n", "`".repeat(25));
    let names = (0..300).map(|at| format!("s{at}")).chain(["\"a|b` @everyone\"".into()]);
    let sandbox = clone_with(&String::from_iter(names.map(|name| set(&name, "path: web", ""))), &[("web/a", &hostile)]);
    let long = String::from_iter((0..300).map(|at| noise(400, at) + "\n"));
    sandbox.commit(&[("web/a", &format!("{hostile}{hostile}")), ("web/b` @everyone", &long)]);

    // The last name is no label value, so the error that tells of it is among the texts.
    let page = plan(&sandbox, &["-f", "deploy", "-o", "markdown"]).stdout;
    assert!(
        page.len() <= 32_000 && page.contains("touches 301 of 301 sets, and 1 would") && page.contains("do not fit"),
        "{page}"
    );
    let (mut is_fenced, mut fenced_mentions) = (false, 0);
    for line in page.split(['\n', '\r']) {
        if line.trim_start().starts_with("``````````") {
            is_fenced = !is_fenced;
        } else if is_fenced {
            fenced_mentions += line.matches("@everyone").count();
        } else {
            assert!(!line.starts_with('/') && line.split('`').step_by(2).all(|prose| !prose.contains('@')), "{line}");
        }
    }
    assert!(!is_fenced && fenced_mentions > 0);
}
