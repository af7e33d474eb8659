//! Zones and checks, in the rollout and on the page.

use super::Dashboard;
use crate::analysis::{errors, start_counting, start_traffic, verdict_is};
use crate::support::objects::LIVE;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn a_rollout_goes_from_the_selected_canary_zone_by_zone_and_the_page_shows_its_zones_and_checks() {
    let tenant = Tenant::new();
    let label = format!("test.example.com/zone-{:.6}", random_word());
    let canary = json!({"pods": 1, "selector": {"matchLabels": {"tier": "internal"}}, "manual": true});
    start_counting(
        &tenant,
        4,
        json!({"steps": [canary, {"by": label, "manual": true}], "analysis": [errors(json!({}))]}),
    );
    start_traffic(&tenant);
    let names: Vec<_> = tenant.pods("web").iter().map(Pod::name).collect();
    let labelled = |labels: Value| json!({"metadata": {"labels": labels}});
    let nodes = api::objects("", "Node");
    nodes.patch(&nodes.names()[0], labelled(json!({&label: "b"})));
    for (at, labels) in
        [(0, json!({&label: "c"})), (2, json!({&label: "a"})), (3, json!({&label: "c", "tier": "internal"}))]
    {
        tenant.objects("Pod").patch(&names[at], labelled(labels));
    }
    let serve = |expected: &str| {
        eventually_eq("the answers", expected, || {
            Vec::from_iter(tenant.pods("web").iter().map(|pod| pod.answer(LIVE))).join(" ")
        });
        tenant.ready_reason("web", "AwaitingPromotion");
    };
    let (_dashboard, browser) = Dashboard::of_web(&tenant);

    let second = tenant.repo.greet("two");
    serve("one one one two");
    tenant.cmset(&["promote", "web"]).succeed();
    serve("one one two two");
    browser.shows(".group .zone", &["a", "b", "c", "c"]);
    browser.mentions(".steps [aria-current]", &[&format!("by {label}, now a")]);
    verdict_is(&tenant, "web", "errors", "Passed", "");
    browser.mentions(".check", &["errors", "Passed", &second[..7], "0%", "max 5%"]);
    let drawn =
        "return ['.value circle', '.baseline circle', '.limit'].every((it) => document.querySelector(`.plot ${it}`))";
    eventually_eq("that both revisions and the limit are plotted", true, || browser.script(drawn));
    browser.screenshot("analysis");
    assert_mentions(&tenant.cmset(&["promote", "web"]).succeed(), &[&format!("passed step 2 of 2, {label}=a")]);
    serve("one two two two");
    assert_mentions(&tenant.cmset(&["status", "web"]).succeed(), &[&format!("target (step 2 of 2, {label}=b)")]);
    browser.assert_quiet();
    nodes.patch(&nodes.names()[0], labelled(json!({&label: null})));
}
