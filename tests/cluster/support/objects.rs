//! The objects that most tests start from. `with` changes one, as a JSON merge patch does.

use serde_json::{Value, json};

pub const BUSYBOX: &str = "local.test/busybox:1";
/// Where the app serves the file as it is now.
pub const LIVE: &str = "/etc/web/greeting";
/// Where it serves the file as it was when the container started.
pub const AT_START: &str = "/tmp/at-start";

pub fn with(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

pub fn object(kind: &str, name: &str, fields: Value) -> Value {
    with(json!({"kind": kind, "metadata": {"name": name}}), fields)
}

pub fn repository(url: &str, changes: Value) -> Value {
    object("ConfigRepository", "config", json!({"spec": with(json!({"url": url, "interval": "1s"}), changes)}))
}

/// Mounts the repository's folder `name` at /etc/web, in the pods of the app `name`.
pub fn set(name: &str, changes: Value) -> Value {
    let spec = json!({
        "source": {"git": {"repository": "config", "ref": {"branch": "main"}, "path": name}},
        "selector": {"matchLabels": {"app": name}},
        "containers": [{"name": "app", "mountPath": "/etc/web"}],
        "rollout": {"trialPeriod": "2s"},
    });
    object("ConfigMapSet", name, json!({"spec": with(spec, changes)}))
}

pub fn credential(name: &str, data: Value) -> Value {
    object("Secret", name, json!({"metadata": {"labels": {"cmset.dev/credential": "true"}}, "stringData": data}))
}

/// Serves its whole file system. Its first instruction reads the config, and it exits on the greeting `crash`.
pub fn app() -> Value {
    let script = format!(
        "cp {LIVE} {AT_START}; grep -qx crash {AT_START} && exit 3; trap exit TERM; httpd -f -p 8080 -h / & wait"
    );
    json!({
        "name": "app",
        "image": BUSYBOX,
        "command": ["sh", "-ec", script],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
    })
}

/// The strategy that `reloading_app` needs.
pub fn reloads() -> Value {
    json!({"strategy": "HTTP", "http": {"port": 8080, "path": "/cgi-bin/reload", "method": "GET"}})
}

/// Like `app`, but a call loads the greeting again. It refuses one call once /tmp/refuse exists, and on the greeting
/// `busy` it goes unready and answers 503.
pub fn reloading_app() -> Value {
    let reload = format!(
        "#!/bin/sh
        if rm /tmp/refuse 2>/dev/null; then printf 'Status: 500 No\\r\\n\\r\\n'; exit; fi
        if grep -qx busy {LIVE}; then rm -f {AT_START}; printf 'Status: 503 Busy\\r\\n\\r\\n'; exit; fi
        cp {LIVE} /tmp/next; mv /tmp/next {AT_START}; printf 'Content-Type: text/plain\\r\\n\\r\\n'"
    );
    let script = format!(
        r#"mkdir -p /cgi-bin; printf %s "$0" >/cgi-bin/reload; chmod +x /cgi-bin/reload; {}"#,
        super::text(&app()["command"][2])
    );
    let probe = json!({"tcpSocket": null, "httpGet": {"port": 8080, "path": AT_START}});
    with(app(), json!({"command": ["sh", "-ec", script, reload], "readinessProbe": probe}))
}

pub fn shell(name: &str, script: &str) -> Value {
    json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", script]})
}

pub fn template(name: &str, spec_changes: Value) -> Value {
    json!({
        "metadata": {"labels": {"app": name, "cmset.dev/inject": "true"}},
        "spec": with(json!({"containers": [app()], "terminationGracePeriodSeconds": 5}), spec_changes),
    })
}

/// A Deployment, StatefulSet or DaemonSet of the template's pods.
pub fn workload(kind: &str, name: &str, replicas: Option<usize>, mut template: Value) -> Value {
    template["metadata"]["labels"]["workload"] = name.into();
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"workload": name}}, "template": template});
    object(kind, name, json!({"spec": spec}))
}

pub fn deployment(name: &str, replicas: usize, spec_changes: Value) -> Value {
    workload("Deployment", name, Some(replicas), template(name, spec_changes))
}

/// A Job of the app `web`.
pub fn job(name: &str, script: &str) -> Value {
    let template = template("web", json!({"containers": [shell("app", script)], "restartPolicy": "Never"}));
    object("Job", name, json!({"spec": {"backoffLimit": 0, "template": template}}))
}

pub fn service(name: &str) -> Value {
    object("Service", name, json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]}}))
}

/// An object as a backup keeps it: with no status, UID or owner.
pub fn backed_up(object: &Value) -> Value {
    let metadata = ["name", "labels", "annotations"].into_iter().map(|key| (key, object["metadata"][key].clone()));
    let kept = with(object.clone(), json!({"status": null, "metadata": null}));
    with(kept, json!({"metadata": Value::from_iter(metadata)}))
}
