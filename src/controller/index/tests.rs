use serde_json::{Value, json};

use super::Repositories;
use crate::api::keys;
use crate::controller::samples::{Caches, key, metadata, object, pod, set};
use crate::k8s::{Key, Listener};

#[test]
fn a_set_hears_of_its_pods_but_not_of_their_annotated_reports() {
    let web = set(json!({}));
    let caches = Caches::with(&web);
    let pods = &caches.sessions.pods;
    let [plan, source] = [&pods.of_set_changed, &pods.pins_changed].map(|it| Listener::to(&key("web"), &[it]));
    let woken_by = |metadata: Value| {
        caches.add_pod(pod("a", &web, json!({"metadata": metadata})));
        (plan.is_woken(), source.is_woken())
    };

    assert_eq!(woken_by(json!({})), (true, false));
    assert_eq!(woken_by(json!({"annotations": {keys::POD_STATUS: "{}"}})), (false, false));
    assert_eq!(woken_by(json!({"annotations": {keys::commit_pin("web"): "abcdef0"}})), (true, true));
    assert_eq!(woken_by(json!({"labels": {"app": "other"}})), (true, true));
    assert_eq!(woken_by(json!({"labels": {"app": "third"}})), (false, false));
}

#[test]
fn a_push_reaches_every_repository_with_that_url() {
    let repositories = Repositories::default();
    let add = |namespace: &str, url: &str, annotations: Value| {
        let own = json!({"metadata": {"namespace": namespace, "annotations": annotations}});
        repositories.insert(object(json!({"metadata": metadata("config"), "spec": {"url": url}}), own));
    };
    add("shop", "https://git.test/team/config.git", json!({}));
    add("bank", "ssh://git@git.test/team/config", json!({}));
    add("blog", "https://git.test/team/config", json!({}));
    add("blog", "https://git.test/team/moved", json!({}));
    let listen = |namespace| {
        [&repositories.pushed, &repositories.pushed_elsewhere]
            .map(|it| Listener::to(&Key::new(namespace, "config"), &[it]))
    };
    let listeners = ["shop", "bank", "blog"].map(listen);

    add("shop", "https://git.test/team/config.git", json!({keys::SYNC_REQUESTED_AT: "now"}));

    let woken = listeners.each_ref().map(|own| own.each_ref().map(Listener::is_woken));
    assert_eq!(woken, [[true, false], [false, true], [false, false]]);

    repositories.note_relayed(&key("config"), "later");
    add("shop", "https://git.test/team/config.git", json!({keys::SYNC_REQUESTED_AT: "later"}));
    assert!(!listeners.iter().flatten().any(Listener::is_woken), "a replica heard of its own hook twice");
}
