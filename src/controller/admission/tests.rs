use kube::ResourceExt;
use kube::core::DynamicObject;
use kube::core::admission::AdmissionRequest;
use serde_json::{Value, from_value, json};

use super::Injector;
use super::actions::Signer;
use crate::api::{ConfigMapSet, keys};
use crate::controller::samples::{Caches, metadata, object, plain_pod, set};

/// The pod as it is admitted, or why it is refused.
fn admit(caches: &Caches, changes: Value) -> Result<Value, String> {
    let mut pod = plain_pod("one", changes);
    let typed: DynamicObject = from_value(pod.clone()).unwrap();
    let injector = Injector { sidecars: caches.sidecars(), revisions: caches.index.revisions.clone() };
    let patch = injector.patch_for("shop", &typed, &caches.index.sets.selecting("shop", typed.labels()))?;
    json_patch::patch(&mut pod, &patch).unwrap();
    Ok(pod)
}

fn reloader_image(admitted: Result<Value, String>) -> Value {
    admitted.unwrap()["spec"]["initContainers"][0]["image"].clone()
}

#[test]
fn only_a_selected_pod_is_changed_and_one_that_requires_a_set_waits_for_it() {
    let caches = Caches::with(&set(json!({})));
    let labelled = |labels: Value| admit(&caches, json!({"metadata": {"labels": labels}}));
    assert_eq!(reloader_image(labelled(json!({}))), "cmset:1");
    assert_eq!(reloader_image(labelled(json!({"app": "other"}))), Value::Null);
    assert_eq!(reloader_image(labelled(json!({keys::INJECT: "false"}))), Value::Null);
    assert!(labelled(json!({"app": "other", keys::INJECT: "true"})).unwrap_err().contains("no ConfigMapSet"));
}

#[test]
fn a_pin_that_is_no_sha_is_refused() {
    let caches = Caches::with(&set(json!({})));
    let pinned = |sha: &str| admit(&caches, json!({"metadata": {"annotations": {keys::commit_pin("web"): sha}}}));
    assert!(pinned("abcdef0").is_ok());
    assert!(pinned("main").unwrap_err().contains("7 to 40 hex digits"));
}

#[test]
fn a_class_gives_its_image_only_once_it_is_proved_and_must_be_one_for_the_pod() {
    let caches = Caches::with(&set(json!({"spec": {"reloaderClassName": "new"}})));
    assert!(admit(&caches, json!({})).unwrap_err().contains("does not exist"));

    let class =
        json!({"metadata": {"name": "new"}, "spec": {"image": "cmset:2", "updateStrategy": {"type": "InPlace"}}});
    for (status, image) in [(json!({}), "cmset:1"), (json!({"image": "cmset:2"}), "cmset:2")] {
        caches.index.classes.insert(object::<crate::api::ReloaderClass>(class.clone(), json!({"status": status})));
        assert_eq!(reloader_image(admit(&caches, json!({}))), image);
    }

    caches.index.sets.insert(set(json!({"metadata": metadata("flags")})));
    assert!(admit(&caches, json!({})).unwrap_err().contains("a pod has one reloader"));
}

/// The set as it is stored after `user` has pinned it.
fn pinned_by(signer: &Signer, user: &str) -> ConfigMapSet {
    let mut after = json!(set(json!({"spec": {"source": {"git": {"ref": {"commit": "abcdef0"}}}}})));
    let request = json!({
        "uid": "1",
        "kind": {"group": "cmset.dev", "version": "v1alpha1", "kind": "ConfigMapSet"},
        "resource": {"group": "cmset.dev", "version": "v1alpha1", "resource": "configmapsets"},
        "operation": "UPDATE",
        "userInfo": {"username": user},
        "oldObject": set(json!({})),
        "object": after,
    });
    let response = signer.sign(&from_value::<AdmissionRequest<DynamicObject>>(request).unwrap()).unwrap();
    json_patch::patch(&mut after, &serde_json::from_slice::<json_patch::Patch>(&response.patch.unwrap()).unwrap())
        .unwrap();
    from_value(after).unwrap()
}

#[test]
fn an_action_counts_only_as_signed_and_on_its_own_set() {
    let [signer, stranger] = [b"key", b"not"].map(|key| Signer::new(key).unwrap());
    let signed = pinned_by(&signer, "ada");
    let users = |set: &ConfigMapSet| {
        Vec::from_iter(signer.verified(&set.metadata).into_iter().filter_map(|action| action.user))
    };
    assert_eq!(users(&signed), ["ada"]);

    let renamed = from_value(json!(signed).to_string().replace(r#"\"ada"#, r#"\"eve"#).parse().unwrap()).unwrap();
    let copied = object(json!(signed), json!({"metadata": {"uid": "another"}}));
    for forged in [renamed, copied, pinned_by(&stranger, "ada")] {
        assert_eq!(users(&forged), [""; 0]);
    }
    assert!(signer.is_token(&signer.token()) && !signer.is_token(&stranger.token()) && !signer.is_token(""));
}
