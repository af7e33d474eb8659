//! Overlays that are merged, schemas in several files, and variables, as `cmset sync` and `cmset check` read them.

use crate::support::{CMSET, Outcome, Sandbox, noise, run};

const SET: &str = "\
apiVersion: cmset.dev/v1alpha1
kind: ConfigMapSet
metadata: {name: web}
spec:
  source:
    git: {repository: config, path: base, overlays: [prod, none], allowMissingOverlays: true, merge: ['*.yaml', '*.env']}
  validate: [{files: '*.yaml', schema: schemas/web.json}, {files: '*.json'}]
  selector: {matchLabels: {app: web}}
  env: [{container: app, file: app.env}]
  load: {strategy: OnCreate}
";

fn check(sandbox: &Sandbox) -> Outcome {
    sandbox.write("set.yaml", SET);
    run(sandbox.command(CMSET).args(["check", "-f", "../set.yaml"]))
}

#[test]
fn only_matching_files_with_several_layers_are_merged() {
    let sandbox = Sandbox::new();
    sandbox.allow_filters();
    let large = noise(300_000, 1);
    sandbox.commit(&[
        ("base/a.yaml", &format!("db: {{host: x, pool: 5}}\nlarge: {large}\n")),
        ("prod/a.yaml", "db: {pool: 50}"),
        ("base/alone.yaml", "{ }  # as it is"),
        ("base/whole.yaml", "a: 1"),
        ("prod/whole.yaml", "b: 1"),
    ]);
    let flags = ["--path=base", "--overlay=prod", "--overlay=eu/web", "--merge=*.yaml", "--merge=!whole.yaml"];
    sandbox.refuses(&flags, &["PathNotFound", "eu/web"]);
    let flags = [&flags[..], &["--allow-missing-overlays"]].concat();
    let gives = |pool: u32| {
        let merged = format!("db:\n  host: x\n  pool: {pool}\nlarge: {large}\n");
        sandbox.gives(&flags, &[("a.yaml", &merged), ("alone.yaml", "{ }  # as it is"), ("whole.yaml", "b: 1")])
    };
    gives(50);
    sandbox.commit(&[("eu/web/a.yaml", "db: {pool: 7}")]);
    let digest = gives(7);
    sandbox.commit(&[("prod/a.yaml", "# overridden\ndb: {pool: 60}")]);
    assert_eq!(gives(7), digest);
    sandbox.commit(&[("eu/web/a.yaml", "a: 1\n---\nb: 1")]);
    sandbox.refuses(&flags, &["InvalidContent", "eu/web/a.yaml", "2 and 1 documents"]);
}

#[test]
fn an_error_names_the_layer_that_its_value_came_from() {
    let sandbox = Sandbox::new();
    sandbox.commit(&[
        ("schemas/web.json", r#"{"properties": {"db": {"additionalProperties": {"$ref": "shared/net.yaml#/port"}}}}"#),
        ("schemas/shared/net.yaml", "port: {$ref: ../small.json}"),
        ("schemas/small.json", r#"{"maximum": 65535}"#),
        ("base/a.yaml", "# ports\ndb:\n  read: 80\n  write: 81\n"),
        ("prod/a.yaml", "db: {write: 82}"),
        ("base/app.env", "A=1"),
    ]);
    check(&sandbox).success();
    for (path, text, words) in [
        ("prod/a.yaml", "\ndb: {write: 70000}", &["a.yaml:3: db.write: 70000", "(from prod/a.yaml:2)"][..]),
        ("schemas/small.json", r#"{"minimum": 81}"#, &["a.yaml:2: db.read: 80", "(from base/a.yaml:3)"]),
        ("prod/b.json", "{", &["b.json:1: not valid JSON", "(from prod/b.json)"]),
        ("prod/app.env", "a/b=1", &["InvalidContent", "app.env:2: Kubernetes refuses", "(from prod/app.env:1)"]),
    ] {
        sandbox.commit(&[(path, text)]);
        check(&sandbox).failure(words);
        sandbox.git(&["revert", "--no-edit", "HEAD"]);
    }
}
