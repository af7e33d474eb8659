//! Git credentials from a Secret.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::objects::{credential, repository, set, with};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn only_a_labelled_secret_is_read_a_change_is_used_at_once_and_no_password_shows() {
    let tenant = Tenant::new();
    let [first, second] = [(); 2].map(|()| format!("p@ss{}", random_word()));
    // With the newline that `--from-file` leaves.
    let secret = |password: &str| {
        credential("git", json!({"username": "deploy", "password": format!("{password}\n"), "cafile": ""}))
    };
    let commit = tenant.repo.greet("one");
    let url = tenant.repo.require_login("deploy", &first);
    tenant.apply(with(secret(&first), json!({"metadata": {"labels": null}})));
    // No poll comes to the rescue.
    tenant.apply_repository(json!({"url": url, "interval": "1h", "secretRef": {"name": "git"}}));
    tenant.apply(set("web", json!({})));

    let message = tenant.source_fails("web", "AuthenticationFailed");
    assert_mentions(&message, &["kubectl", "label secret git", "cmset.dev/credential=true"]);
    assert_eq!(tenant.repo.connections(), 0);
    tenant.kubectl(&["label", "secret", "git", "cmset.dev/credential=true"]).succeed();
    tenant.rolled_out("web", &commit);

    tenant.repo.require_login("deploy", &second);
    let commit = tenant.repo.greet("two");
    tenant.kubectl(&["annotate", "cmrepo/config", "cmset.dev/sync-requested-at=now"]).succeed();
    tenant.source_fails("web", "AuthenticationFailed");
    let refused = tenant.repo.connections();
    throughout(3, || {
        tenant
            .kubectl(&[
                "annotate",
                "--overwrite",
                "cmrepo/config",
                &format!("cmset.dev/sync-requested-at={}", random_word()),
            ])
            .succeed();
    });
    // On a busy machine, the first pause may end meanwhile.
    assert!(tenant.repo.connections() <= refused + 1, "a refused login was tried again at once");
    let mut said = tenant.everything_said();
    tenant.apply(secret(&second));
    tenant.rolled_out("web", &commit);

    said += &tenant.everything_said();
    assert_mentions(&said, &["AuthenticationFailed", "UnknownKey", "did you mean"]);
    for password in [first, second] {
        for form in [password[4..].to_owned(), BASE64_STANDARD.encode(format!("deploy:{password}"))] {
            assert!(!said.contains(&form), "{form} shows in an object, event or log");
        }
    }
}

#[test]
#[ignore = "needs a cluster"]
fn many_repositories_with_one_refused_login_try_it_only_a_few_times() {
    let tenant = Tenant::new();
    tenant.repo.greet("one");
    let url = tenant.repo.require_login("deploy", "right");
    let names = Vec::from_iter((0..12).map(|index| format!("team-{index}")));
    for name in &names {
        let repository = repository(&url, json!({"interval": "1h", "secretRef": {"name": "git"}}));
        tenant.apply(with(repository, json!({"metadata": {"name": name}})));
    }
    let all_say = |words: &str| {
        let says = |it: &&Value| text(&it["status"]["conditions"][0]["message"]).contains(words);
        eventually_eq(words, names.len(), || tenant.objects("ConfigRepository").list("").iter().filter(says).count());
    };
    all_say("does not exist");

    tenant.apply(credential("git", json!({"username": "deploy", "password": "wrong", "pasword": "right"})));
    all_say("did you mean \"password\"");
    assert!(tenant.repo.connections() <= 5, "{} logins", tenant.repo.connections());
    tenant.apply(credential("git", json!({"username": "deploy", "password": "right"})));
    all_say("succeeded");
}
