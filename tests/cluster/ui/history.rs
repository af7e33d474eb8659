//! The history, pods' versions, addresses, and a phone's width.

use super::*;
use crate::support::installation::Installation;

#[test]
#[ignore = "needs a cluster"]
fn history_has_actions_refusals_and_links_and_nothing_is_cut_off_on_a_phone() {
    let tenant = Tenant::new();
    tenant.repo.write("web/a.json", "1");
    tenant.start_web(1, json!({"validate": [{"files": "*.json"}]}));
    tenant.stable("web", &tenant.repo.greet("two"));
    let (_dashboard, browser) = Dashboard::of_web(&tenant);
    browser.shows(ADDED, &["two"]);
    let address = text(&browser.script("return location.href"));
    tenant.stable("web", &tenant.repo.greet("three"));
    browser.shows(ADDED, &["three"]);
    tenant.cmset(&["rollback", "web", "--reason", "<b>errors</b>"]).succeed();
    browser.mentions(".timeline li:first-child", &["rollback", "<b>errors</b>"]);
    tenant.cmset(&["retry", "web"]).succeed();

    let refused = tenant.repo.push("web/a.json", "{");
    browser.mentions(".timeline li:first-child", &[&refused[..7], "Refused", "a.json"]);
    browser
        .shows(".commands code", &[&format!("cmset revert web -n {} --commit {refused:.7} --push", tenant.namespace)]);
    let (url, _) = tenant.repo.over_https();
    tenant.apply_repository(json!({"url": url}));
    eventually_eq("the commit's link", json!(format!("{}/commit/{refused}", url.trim_end_matches(".git"))), || {
        browser.script("return document.querySelector('.timeline a.host')?.href")
    });

    browser.narrow_to(360);
    let cut_off = "return [...document.querySelectorAll('html, main :is(section, .words, .clamped, .clipped, .cause, td, code)')]
        .filter((it) => it.scrollWidth > it.clientWidth + 1 || (it.tagName !== 'HTML' && it.scrollHeight > it.clientHeight + 1))
        .filter((it) => it.clientWidth > 0).map((it) => it.tagName + '.' + it.className)";
    assert_eq!(browser.script(cut_off), json!([]));
    browser.screenshot("phone-set");
    browser.press([ESCAPE]);
    browser.mentions(".sets tbody tr", &["AuthenticationFailed", "ca.crt"]);
    assert_eq!(browser.script(cut_off), json!([]));
    browser.screenshot("phone-sets");

    browser.visit(&address);
    browser.shows(ADDED, &["two"]);
    browser.assert_quiet();
}

#[test]
#[ignore = "needs a cluster"]
fn pods_show_their_version_with_equal_files_and_after_a_rejection_and_a_dead_controller_shows() {
    let tenant = Tenant::alone();
    let _installation = Installation::restore_on_drop();
    tenant.start_web(3, json!({}));
    tenant.repo.push_branch("next", "README", "the same files");
    tenant.change_set("web", json!({"versions": [{"name": "next", "ref": {"branch": "next"}, "replicas": 1}]}));
    let (_dashboard, browser) = Dashboard::of_web(&tenant);
    browser.shows(".versions", &["(1 of next, 2 of main)"]);

    tenant.change_set("web", json!({"rollout": {"trialPeriod": "10m"}}));
    tenant.repo.push_branch("next", "web/greeting", "next");
    browser.mentions(GROUPS, &["1 pod (1 of next)"]);
    tenant.cmset(&["rollback", "web", "--version=next"]).succeed();
    browser.shows(".versions", &["(1 of next, 2 of main)"]);
    browser.screenshot("versions");

    controller::stop();
    browser.mentions(".words", &["ControllerDown", "last said RolledBack"]);
    browser.press([ESCAPE]);
    assert_mentions(&browser.mentions(".sets tbody tr", &["web"]), &["Unknown", "ControllerDown"]);
    controller::start();
    browser.mentions(".sets tbody tr", &["Failed"]);
}
