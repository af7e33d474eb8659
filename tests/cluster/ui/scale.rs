//! The page with many pods. They are never scheduled, so the test writes the annotations that reloaders would cause.

use std::time::Instant;

use super::{Dashboard, GROUPS};
use crate::support::browser::DOWN;
use crate::support::objects::{object, set, template, with};
use crate::support::*;

const OLD: &str = "0123456789ab";
const NEW: &str = "ba9876543210";
const WRITERS: usize = 8;

fn reporting(active: &str, assigned: &str, error: Option<&str>) -> Value {
    let report =
        json!({"web": {"assigned": format!("web-{assigned}"), "active": format!("web-{active}"), "error": error}});
    json!({"metadata": {"annotations": {"cmset.dev/status": report.to_string()}}})
}

fn for_pods(count: usize, write: impl Fn(&str) + Sync) {
    std::thread::scope(|scope| {
        for writer in 0..WRITERS {
            let write = &write;
            scope.spawn(move || (writer..count).step_by(WRITERS).for_each(|index| write(&format!("web-{index:05}"))));
        }
    });
}

#[test]
#[ignore = "needs a cluster"]
fn many_pods_are_all_shown_and_can_be_searched_while_they_change() {
    let count = std::env::var("CMSET_TEST_PODS").map_or(200, |count| count.parse().unwrap());
    let tenant = Tenant::new();
    let pods = tenant.objects("Pod");
    let mut pod = with(template("web", json!({"schedulerName": "none"})), reporting(OLD, OLD, None));
    pod["metadata"]["labels"] = json!({"app": "web"});
    for_pods(count, |name| drop(pods.try_apply(object("Pod", name, pod.clone())).unwrap()));
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    for_pods(count - 2, |name| pods.patch(&format!("{name}/status"), ready.clone()));
    tenant.apply(set("web", json!({})));

    let (_dashboard, browser) = Dashboard::of_web(&tenant);
    let cells_are = |digits: &str, expected: usize| {
        let cells = format!("return document.querySelectorAll('.grid[aria-label*=\"{digits}\"] > *').length");
        eventually_eq(&format!("the pods on {digits}"), expected, || browser.script(&cells));
    };
    cells_are(OLD, count);
    eprintln!(
        "{count} pods were shown {} ms after the page began to load",
        browser.script("return Math.round(performance.now())")
    );

    browser.script(
        "window.longest = 0;
        new PerformanceObserver((frames) => {
          for (const frame of frames.getEntries()) window.longest = Math.max(window.longest, frame.duration);
        }).observe({ type: 'long-animation-frame' });",
    );
    let (started, moved) = (Instant::now(), count / 4);
    for_pods(moved, |name| pods.patch(name, reporting(NEW, NEW, None)));
    let written = started.elapsed();
    cells_are(NEW, moved);
    eprintln!("{moved} changes were written in {written:.1?}, and shown {:.1?} later", started.elapsed() - written);
    cells_are(OLD, count - moved);

    let [failed, changing] = [3, 4].map(|back| format!("web-{:05}", count - back));
    pods.patch(&failed, reporting(OLD, NEW, Some("<b>400</b> Bad Request")));
    pods.patch(&changing, reporting(OLD, NEW, None));
    browser.mentions(GROUPS, &[OLD, "1 failed to load", "2 not ready", "1 changing"]);
    browser.tab_to(".grid");
    browser.mentions(".detail", &[&failed, "<b>400</b> Bad Request"]);
    browser.screenshot("many");
    browser.press([DOWN]);
    browser.mentions(".detail", &[&format!("Ready runs {OLD}")]);
    browser.shows(".detail .cause", &[]);
    browser.press("/web-00007".chars());
    browser.shows(".grid > *", &["web-00007"]);
    browser.mentions(GROUPS, &[NEW, "1 pod"]);
    eprintln!("the longest frame over 50 ms took {} ms", browser.script("return Math.round(window.longest)"));
    browser.assert_quiet();
}
