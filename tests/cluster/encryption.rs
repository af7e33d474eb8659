//! Files encrypted by the real `age`.

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::age::{encrypt_armored, new_identity, recipient};
use crate::support::node::Signal;
use crate::support::objects::{LIVE, credential, set, with};
use crate::support::*;

const PASSWORD: &str = "/etc/web/password";

fn encrypt(tenant: &Tenant, identity: &str, plaintext: &str, flags: &[&str]) {
    tenant.repo.write("web/password.age", "");
    let mut age = Command::new("age");
    age.current_dir(tenant.repo.clone_dir()).args([
        "--recipient",
        &recipient(identity),
        "--output",
        "web/password.age",
    ]);
    age.args(flags).input(plaintext).succeed();
}

/// The files below `folder` that hold `word`. Pods of other tests come and go meanwhile, so errors are ignored.
fn files_with(word: &str, folder: &Path) -> String {
    let output = Command::new("grep").args(["-rlsF", "--devices=skip", word]).arg(folder).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// A revision's archive as the cluster stores it, decompressed.
fn stored(tenant: &Tenant, revision: &str) -> String {
    let mut archive = Vec::new();
    for name in items(&tenant.objects("ConfigRevision").get(revision)["spec"]["configMaps"]) {
        for part in tenant.objects("ConfigMap").get(&text(name))["binaryData"].as_object().unwrap().values() {
            archive.extend(BASE64_STANDARD.decode(text(part)).unwrap());
        }
    }
    let frame = archive.windows(4).position(|bytes| bytes == [0x28, 0xb5, 0x2f, 0xfd]).unwrap();
    String::from_utf8_lossy(&zstd::decode_all(&archive[frame..]).unwrap()).into_owned()
}

/// Waits for the words, since the Secret may reach the controller after the set does.
#[track_caller]
fn decryption_fails(tenant: &Tenant, words: &str) {
    eventually(&format!("decryption to fail with {words:?}"), || {
        let message = tenant.source_fails("web", "DecryptionFailed");
        message.contains(words).then_some(()).ok_or(message)
    });
}

#[test]
#[ignore = "needs a cluster"]
fn encrypted_file_arrives_readable_and_its_plaintext_is_nowhere_else() {
    let tenant = Tenant::new();
    let (identity, binary, armored) = (new_identity(), random_word(), random_word());
    tenant.apply(credential("age", json!({"identity": identity})));
    encrypt(&tenant, &identity, &binary, &[]);
    let first = tenant.target("web", &tenant.start_web(1, json!({"decryption": {"secretRef": {"name": "age"}}})));
    tenant.assert_serves("web", PASSWORD, &[(&binary, 1)]);

    encrypt(&tenant, &identity, &armored, &["--armor"]);
    let second = tenant.rolled_out("web", &tenant.repo.push_all("Change the password"));
    tenant.assert_serves("web", PASSWORD, &[(&armored, 1)]);

    let diff = tenant.cmset(&["diff", "web", &first, &second]).succeed();
    let archives = stored(&tenant, &first) + &stored(&tenant, &second);
    assert_mentions(&diff, &["password.age"]);
    assert_mentions(&archives, &["age-encryption.org", "BEGIN AGE ENCRYPTED FILE"]);
    let visible = [diff, archives, tenant.everything_said()].concat();
    let pod_folder = node::mount_volume(&tenant.pods("web")[0], "web");
    assert_ne!(files_with(&armored, &pod_folder), "", "the search finds nothing even in the pod's tmpfs");
    for plaintext in [&binary, &armored] {
        assert!(!visible.contains(plaintext), "the plaintext shows in a diff, object or log");
        // From outside the node's mounts this folder is all of its disk, etcd included, and none of its tmpfs.
        assert_eq!(files_with(plaintext, &cluster_dir()), "");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn wrong_or_unlabelled_key_is_reported_and_the_right_one_heals_it() {
    let tenant = Tenant::new();
    let (right, wrong) = (new_identity(), new_identity());
    encrypt(&tenant, &right, "plaintext", &[]);
    let commit = tenant.repo.greet("one");
    tenant.apply(credential("age", json!({"identity": wrong})));
    tenant.apply_repository(json!({}));
    tenant.apply(set("web", json!({"decryption": {"secretRef": {"name": "age"}}})));

    decryption_fails(&tenant, "password.age");
    assert!(!tenant.everything_said().contains("AGE-SECRET-KEY-1"));

    tenant.apply(with(credential("age", json!({"identity": right})), json!({"metadata": {"labels": null}})));
    decryption_fails(&tenant, "cmset.dev/credential=true");

    tenant.apply(credential("age", json!({"identity": right})));
    tenant.rolled_out("web", &commit);
}

/// Runs one pod with an encrypted password, and gives the plaintext.
fn start_decrypting(tenant: &Tenant, set_changes: Value) -> String {
    let (identity, plaintext) = (new_identity(), random_word());
    tenant.apply(credential("age", json!({"identity": identity})));
    encrypt(tenant, &identity, &plaintext, &[]);
    tenant.start_web(1, with(json!({"decryption": {"secretRef": {"name": "age"}}}), set_changes));
    tenant.assert_serves("web", PASSWORD, &[(&plaintext, 1)]);
    plaintext
}

#[test]
#[ignore = "needs a cluster"]
fn output_of_a_validator_is_withheld_since_it_may_quote_plaintext() {
    let tenant = Tenant::new();
    let script = format!("grep -q bad {LIVE} || exit 0; cat {PASSWORD} && exit 7");
    let validator = json!({"container": "app", "command": ["sh", "-c", script]});
    let plaintext = start_decrypting(&tenant, json!({"validate": [validator]}));

    tenant.repo.greet("bad");

    assert_mentions(&tenant.source_fails("web", "ValidationFailed"), &["code 7", "withheld"]);
    assert!(!tenant.everything_said().contains(&plaintext));
}

#[test]
#[ignore = "needs a cluster"]
fn stable_revision_with_nothing_encrypted_reaches_a_new_pod_while_the_key_is_missing() {
    let tenant = Tenant::new();
    tenant.start_web(1, json!({}));

    tenant.change_set("web", json!({"decryption": {"secretRef": {"name": "absent"}}}));
    assert_mentions(&tenant.source_fails("web", "DecryptionFailed"), &["absent"]);
    tenant.scale("web", 2);

    tenant.ready_pods("web", 2);
    tenant.assert_serves("web", LIVE, &[("one", 2)]);
}

#[test]
#[ignore = "needs a cluster"]
fn wrong_key_is_reported_for_a_pinned_commit_that_needs_no_build() {
    let tenant = Tenant::new();
    let right = new_identity();
    encrypt(&tenant, &right, "plaintext", &[]);
    let commit = tenant.repo.greet("one");
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({})));
    assert_eq!(tenant.status("web")["history"][0]["commit"], commit);

    tenant.apply(credential("age", json!({"identity": new_identity()})));
    let pinned = json!({"git": {"ref": {"commit": commit}}});
    tenant.change_set("web", json!({"source": pinned, "decryption": {"secretRef": {"name": "age"}}}));

    decryption_fails(&tenant, "password.age");
    tenant.apply(credential("age", json!({"identity": right})));
    tenant.condition_is("web", "SourceReady", "True");
}

#[test]
#[ignore = "needs a cluster"]
fn pod_whose_checkpoint_is_damaged_keeps_its_plaintext() {
    let tenant = Tenant::new();
    // With another strategy a pod that got the encrypted files would be switched back too soon to be seen.
    let plaintext = start_decrypting(&tenant, json!({"load": {"strategy": "OnCreate"}}));
    let (pod, revision) = (tenant.pods("web").remove(0), text(&tenant.status("web")["stableRevision"]));
    let checkpoint = node::state_volume(&pod).join("web/checkpoint.json");

    node::stop_reloader_and_damage_checkpoint(&pod, "web").signal(Signal::KILL);

    eventually_eq("that the checkpoint is written again", true, || {
        assert_eq!(pod.answer(PASSWORD), plaintext);
        std::fs::read_to_string(&checkpoint).is_ok_and(|text| text.contains(&revision))
    });
    throughout(2, || assert_eq!(pod.answer(PASSWORD), plaintext));
    assert!(!node::mount_volume(&pod, "web").join("password.age").exists());
}

#[test]
#[ignore = "needs a cluster"]
fn wrong_key_is_reported_though_the_revision_is_in_memory() {
    let tenant = Tenant::new();
    let (right, wrong) = (new_identity(), new_identity());
    tenant.repo.write("web/password.age", encrypt_armored(&right, "x"));
    let use_key = |identity: &str| drop(tenant.apply(credential("age", json!({"identity": identity}))));
    use_key(&right);
    let first = tenant.offer_web(json!({"decryption": {"secretRef": {"name": "age"}}}));
    let pin: fn(&Tenant, &str) = |tenant, sha| drop(tenant.cmset(&["pin", "web", sha]).succeed());
    let cut_off: fn(&Tenant, &str) = |tenant, _| {
        tenant.cmset(&["unpin", "web"]).succeed();
        tenant.repo.stop_server();
        tenant.source_fails("web", "FetchFailed");
    };
    for avoid_a_build in [pin, cut_off] {
        avoid_a_build(&tenant, &first);
        use_key(&wrong);
        tenant.ready_reason("web", "DecryptionFailed");
        use_key(&right);
        eventually("the fault to go", || {
            Some(tenant.condition("web", "Ready")).filter(|it| it["reason"] != "DecryptionFailed").ok_or("there")
        });
    }
}
