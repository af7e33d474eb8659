//! Push hooks and the sync annotation, with polling out of the way.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::support::objects::{credential, set};
use crate::support::*;

const TOKEN: &str = "the hook's secret";
const BODY: &str = r#"{"ref": "refs/heads/main"}"#;

fn start(tenant: &Tenant) -> String {
    let commit = tenant.repo.greet("one");
    tenant.apply(credential("hook", json!({"token": TOKEN})));
    tenant.apply_repository(json!({"interval": "1h", "pushHook": {"secretRef": {"name": "hook"}}}));
    tenant.apply_set(set("web", json!({})));
    commit
}

fn sign(token: &str, body: &str) -> String {
    hex::encode(Hmac::<Sha256>::new_from_slice(token.as_bytes()).unwrap().chain_update(body).finalize().into_bytes())
}

/// Posts as GitHub does.
fn announce(host: &str, path: &str, token: &str) -> (u16, String) {
    let signature = format!("sha256={}", sign(token, BODY));
    let headers =
        [("X-Hub-Signature-256", &*signature), ("X-GitHub-Event", "push"), ("Content-Type", "application/json")];
    http::post(&format!("http://{host}/hooks/{path}"), &headers, BODY)
}

fn service() -> String {
    text(&api::objects(controller::NAMESPACE, "Service").get("cmset-hooks")["spec"]["clusterIP"])
}

#[test]
#[ignore = "needs a cluster"]
fn push_hook_fetches_at_either_replica_and_through_the_service() {
    let tenant = Tenant::new();
    start(&tenant);

    for host in controller::replicas().iter().map(|pod| format!("{}:8080", pod.ip())).chain([service()]) {
        let commit = tenant.repo.greet(&host);
        let (status, body) = announce(&host, &format!("{}/config", tenant.namespace), TOKEN);
        assert_eq!(status / 100, 2, "{host} answered {status} {body}");
        tenant.target("web", &commit);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn wrong_signature_fetches_nothing_and_reveals_nothing() {
    let tenant = Tenant::new();
    let first = start(&tenant);
    let second = tenant.repo.greet("two");

    let refusal = announce(&service(), &format!("{}/config", tenant.namespace), "a guess");

    assert_eq!(refusal.0 / 100, 4, "{refusal:?}");
    assert_eq!(announce(&service(), &format!("{}/absent", tenant.namespace), "a guess"), refusal);
    assert_eq!(announce(&service(), "absent/config", "a guess"), refusal);
    throughout(2, || assert_eq!(tenant.status("web")["commit"], first));

    tenant.kubectl(&["annotate", "cmrepo/config", "cmset.dev/sync-requested-at=now"]).succeed();
    tenant.target("web", &second);
}

#[test]
#[ignore = "needs a cluster"]
fn burst_of_hooks_becomes_few_fetches_and_misses_no_push() {
    let tenant = Tenant::new();
    start(&tenant);
    let (host, path) = (service(), format!("{}/config", tenant.namespace));
    let before = tenant.repo.connections();

    let mut last = String::new();
    for push in 0..3 {
        last = tenant.repo.greet(&push.to_string());
        std::thread::scope(|senders| {
            for _ in 0..20 {
                senders.spawn(|| assert_eq!(announce(&host, &path, TOKEN).0 / 100, 2));
            }
        });
    }

    tenant.target("web", &last);
    let connections = tenant.repo.connections() - before;
    assert!(connections <= 20, "60 hooks made {connections} connections to the git server");
}

#[test]
#[ignore = "needs a cluster"]
fn gitea_form_hook_fetches() {
    let tenant = Tenant::new();
    start(&tenant);
    let commit = tenant.repo.greet("two");
    let form = url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", BODY).finish();
    let post = |token| {
        let headers =
            [("X-Gitea-Signature", &*sign(token, BODY)), ("Content-Type", "application/x-www-form-urlencoded")];
        http::post(&format!("http://{}/hooks/{}/config", service(), tenant.namespace), &headers, &form).0
    };

    assert_eq!([post("a guess"), post(TOKEN)], [401, 200]);
    tenant.target("web", &commit);
}

#[test]
#[ignore = "needs a cluster"]
fn hook_one_byte_over_the_size_limit_is_refused_by_the_flags_name() {
    const LIMIT: usize = 25_000_000;
    let tenant = Tenant::new();
    start(&tenant);
    let url = format!("http://{}/hooks/{}/config", service(), tenant.namespace);
    let post = |size| http::post(&url, &[("X-Gitlab-Token", TOKEN)], &" ".repeat(size));

    assert_eq!(post(LIMIT).0, 200);
    let (status, message) = post(LIMIT + 1);
    assert_eq!(status, 413);
    assert_mentions(&message, &["--max-hook-size"]);
}

#[test]
#[ignore = "needs a cluster"]
fn push_while_a_fetch_is_held_open_is_not_missed_at_either_replica() {
    let tenant = Tenant::new();
    let gate = tenant.repo.gate();
    start(&tenant);
    let (owner, path) = (controller::owner(&tenant.namespace), format!("{}/config", tenant.namespace));
    let hook = |pod: &Pod| assert_eq!(announce(&format!("{}:8080", pod.ip()), &path, TOKEN).0, 200);
    let annotations = || tenant.objects("ConfigRepository").get("config")["metadata"]["annotations"].clone();

    for replica in controller::replicas() {
        let closed = gate.close();
        tenant.repo.greet(&random_word());
        hook(&owner);
        eventually_eq("the number of held fetches", 1, || gate.waiting());

        let commit = tenant.repo.greet(&random_word());
        hook(&replica);
        if replica.name() != owner.name() {
            eventually_eq("that the hook is passed on", true, || {
                annotations()["cmset.dev/sync-requested-at"].is_string()
            });
        }
        drop(closed);

        tenant.target("web", &commit);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn one_hook_serves_every_repository_with_that_url_at_a_bounded_rate() {
    let tenant = Tenant::new();
    let (same, other) = (tenant.neighbour(), tenant.neighbour());
    start(&tenant);
    same.apply_repository(json!({"url": tenant.repo.url() + "/", "interval": "1h"}));
    same.apply_set(set("web", json!({})));
    let untouched = start(&other);
    other.repo.greet("two");

    // As Azure DevOps sends it.
    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("azure:{TOKEN}")));
    let hook = |host: &str| {
        http::post(&format!("http://{host}/hooks/{}/config", tenant.namespace), &[("Authorization", &login)], BODY).0
    };
    for host in controller::replicas().iter().map(|pod| format!("{}:8080", pod.ip())) {
        let commit = tenant.repo.greet(&host);
        assert_eq!(hook(&host), 200);
        same.target("web", &commit);
    }

    // From here on, every connection is the other namespace's.
    tenant.objects("ConfigRepository").patch("config", json!({"spec": {"suspend": true}}));
    eventually_eq("the reason", "Suspended", || {
        tenant.objects("ConfigRepository").get("config")["status"]["conditions"][0]["reason"].clone()
    });
    let (before, began, host) = (tenant.repo.connections(), std::time::Instant::now(), service());
    throughout(4, || assert_eq!(hook(&host), 200));
    let (fetches, most) = (tenant.repo.connections() - before, began.elapsed().as_secs() as usize / 2 + 2);
    assert!(fetches <= most, "{fetches} fetches");
    let commit = tenant.repo.greet("last");
    hook(&host);
    same.target("web", &commit);
    assert_eq!(other.status("web")["commit"], untouched);
}
