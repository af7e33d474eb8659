//! `cmset history`: the long record of changes and actions.

use jiff::Timestamp;

use crate::support::objects::LIVE;
use crate::support::*;

fn history(tenant: &Tenant, flags: &[&str]) -> Value {
    json_of(tenant.cmset(&["history", "web"]).args(flags))
}

/// One field of each item, newest first.
fn column(list: &Value, field: &str) -> Vec<String> {
    items(list).iter().map(|item| text(&item[field])).collect()
}

#[test]
#[ignore = "needs a cluster"]
fn record_has_refusals_versions_and_users_and_outlives_collection_and_a_restore() {
    let tenant = Tenant::new();
    tenant.repo.write("web/a.json", "true");
    let first = tenant.start_web(1, json!({"revisionHistoryLimit": 1, "validate": [{"files": "*.json"}]}));
    let during_first = Timestamp::now().to_string();
    let refused = tenant.repo.push("web/a.json", "{");
    tenant.source_fails("web", "ValidationFailed");
    let mut last = String::new();
    for number in 0..11 {
        last = tenant.repo.push("web/a.json", number.to_string());
        tenant.rolled_out("web", &last);
    }
    let next = tenant.repo.push_branch("next", "web/greeting", "next");
    tenant.change_set("web", json!({"versions": [{"name": "next", "ref": {"branch": "next"}, "replicas": 0}]}));
    tenant.stable("web", &last);
    tenant.stable("web", &tenant.repo.greet("two"));

    let editor = user::kubeconfig(&tenant);
    user::grant(&tenant, "edit", "configmapsets");
    tenant.cmset(&["rollback", "web", "--reason", "checkout errors"]).env("KUBECONFIG", editor.path()).succeed();
    tenant.serves("web", LIVE, &[("one", 1)]);
    tenant.cmset(&["pin", "web", &last, "--reason", "until the fix"]).env("KUBECONFIG", editor.path()).succeed();
    tenant.change_set("web", json!({"source": {"git": {"ref": {"commit": null}}}}));
    tenant.rolled_back("web");

    let check = |tenant: &Tenant, user: &str| {
        let Value::Object(record) = history(tenant, &[]) else { panic!("no object") };
        let (changes, actions) = (&record["changes"], &record["actions"]);
        let change = |commit: &str| items(changes).iter().find(|it| it["commit"] == commit).unwrap();
        assert_eq!((items(changes).len(), &change(&next)["version"]), (17, &json!("next")));
        assert_eq!([&change(&first)["outcome"], &change(&refused)["outcome"]], ["Stable", "Refused"]);
        assert_mentions(&text(&change(&refused)["cause"]), &["ValidationFailed", "a.json"]);
        assert!(change(&first)["firstPodAt"].is_string() && change(&first)["lastPodAt"].is_string());
        assert_eq!(column(actions, "action"), ["unpin", "pin", "rollback"]);
        assert_eq!(column(actions, "reason"), ["", "until the fix", "checkout errors"]);
        let users = column(actions, "user");
        assert!(users[1..] == [user; 2] && !["", user].contains(&users[0].as_str()), "{users:?}");
        let ran = history(tenant, &["--at", &during_first]);
        assert_eq!((items(&ran["running"]).len(), &ran["running"][0]["change"]["commit"]), (1, &json!(first)));
    };
    let user = format!("system:serviceaccount:{}:default", tenant.namespace);
    check(&tenant, &user);
    assert_mentions(&tenant.cmset(&["history", "web"]).succeed(), &[&user, "checkout errors", "Refused"]);
    assert_mentions(&tenant.cmset(&["history", "web", "--at=24h"]).attempt().unwrap_err(), &["begins at"]);
    eventually_eq("the changes on record", 17, || {
        items(&tenant.objects("ConfigHistory").get("web")["spec"]["changes"]).len()
    });

    let restored = tenant.restored();
    restored.rolled_back("web");
    let owner = restored.objects("ConfigMapSet").get("web")["metadata"]["uid"].clone();
    eventually_eq("the record's owner", owner, || {
        restored.objects("ConfigHistory").get("web")["metadata"]["ownerReferences"][0]["uid"].clone()
    });
    check(&restored, &user);
}
