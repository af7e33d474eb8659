//! `cmset ui`, in a real browser.

mod access;
mod analysis;
mod history;
mod scale;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::age::{encrypt_armored, new_identity};
use crate::support::browser::{Browser, DOWN, ENTER, ESCAPE, RIGHT, UP};
use crate::support::objects::{LIVE, credential, deployment, set};
use crate::support::*;

const CMSET: &str = env!("CARGO_BIN_EXE_cmset");
const GROUPS: &str = ".group .line";
const ADDED: &str = ".diff [data-kind=added] td:last-child";
const REMOVED: &str = ".diff [data-kind=removed] td:last-child";

pub struct Dashboard {
    url: String,
    process: Child,
}

impl Dashboard {
    fn start(command: &mut Command) -> Self {
        let mut process = command.args(["--output", "json"]).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let url = serde_json::from_str::<Value>(&line).map(|printed| text(&printed["url"]));
        let dashboard = Self { url: url.unwrap_or_default(), process };
        assert!(dashboard.url.starts_with("http://127.0.0.1:"), "{command:?} printed {line:?}");
        dashboard
    }

    pub fn of_web(tenant: &Tenant) -> (Self, Browser) {
        Self::opened(&mut tenant.cmset(&["ui", "web", "--port=0"]))
    }

    pub fn opened(command: &mut Command) -> (Self, Browser) {
        let dashboard = Self::start(command);
        let browser = Browser::open(&dashboard.url);
        (dashboard, browser)
    }

    fn port(&self) -> u16 {
        url::Url::parse(&self.url).unwrap().port().unwrap()
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Runs the command that the page offers for this verb, as if pasted into a shell in the clone.
#[track_caller]
fn run_offered(tenant: &Tenant, browser: &Browser, verb: &str) {
    tenant.paste(&browser.mentions(".commands code", &[&format!("cmset {verb} ")]));
}

#[test]
#[ignore = "needs a cluster"]
fn push_shows_without_a_reload_and_markup_in_it_stays_text() {
    let tenant = Tenant::new();
    let first = tenant.start_web(2, json!({}));
    let (dashboard, browser) = Dashboard::of_web(&tenant);
    browser.mentions(GROUPS, &[&first[..7], "2 pods", "stable"]);
    browser.script("window.sameLoad = true");

    let subject = "<script>window.ran = 1</script> Greet";
    let (path, content) = ("<img src=x onerror=window.ran=2>", "</td><script>window.ran = 3</script>");
    tenant.repo.write(&format!("web/{path}"), format!("{content}\nadmin\u{202e}resu\n"));
    tenant.repo.git(&["config", "author.name", "Test &amp; \"Test\" too"]);
    let second = tenant.repo.push_all(subject);
    browser.mentions(".timeline li:first-child", &[&second[..7], "Stable", subject, "Test &amp; \"Test\" too"]);
    browser.shows(GROUPS, &[&format!("{second:.7} 2 pods {subject} target stable")]);
    browser.shows(".diff summary code", &[path]);
    browser.shows(ADDED, &[content, "admin\u{fffd}resu"]);
    browser.press([ESCAPE]);
    browser.mentions(".sets tbody tr", &["web", "Healthy", &second[..7], subject, "2 of 2"]);

    let state = "return [window.sameLoad, window.ran, document.querySelectorAll('main :is(script, img)').length]";
    assert_eq!(browser.script(state), json!([true, null, 0]));
    let origins = "return [...new Set(performance.getEntriesByType('resource').map((it) => new URL(it.name).host))]";
    assert_eq!(browser.script(origins), json!([format!("127.0.0.1:{}", dashboard.port())]));
    browser.assert_quiet();
}

#[test]
#[ignore = "needs a cluster"]
fn page_tells_who_runs_what_and_its_commands_promote_and_undo() {
    let tenant = Tenant::new();
    let first = tenant.start_web(3, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    let (_dashboard, browser) = Dashboard::of_web(&tenant);
    let second = tenant.repo.greet("two");
    browser.shows(".title .badge", &["‖ Waiting"]);
    browser.mentions(".steps [aria-current]", &["1 pod", "then promotion"]);
    for (commit, role, greeting, count) in [(&second, "target", "two", 1), (&first, "stable", "one", 2)] {
        let pods = tenant.pods("web").into_iter().filter(|pod| pod.answer(LIVE) == greeting);
        let names: Vec<_> = pods.map(|pod| pod.name()).collect();
        assert_eq!(names.len(), count);
        let heading = format!("{commit:.7} {count} pod");
        browser.mentions(".group", &[vec![&*heading, role], names.iter().map(String::as_str).collect()].concat());
    }
    browser.shows(REMOVED, &["one"]);
    browser.shows(ADDED, &["two"]);
    browser.screenshot("step");

    run_offered(&tenant, &browser, "promote");
    browser.mentions(GROUPS, &[&second[..7], "3 pods", "stable"]);
    run_offered(&tenant, &browser, "rollback");
    tenant.serves("web", LIVE, &[("one", 3)]);
    browser.mentions(GROUPS, &[&first[..7], "3 pods"]);
    browser.mentions(".timeline li", &[&second[..7], "Rejected", "a rollback was requested"]);
    browser.shows(".title .badge", &["✕ Failed"]);
    browser.screenshot("rejected");

    tenant.repo.git(&["branch", "--set-upstream-to=origin/main"]);
    run_offered(&tenant, &browser, "revert");
    browser.shows(".title .badge", &["✓ Healthy"]);
    browser.assert_quiet();
}

#[test]
#[ignore = "needs a cluster"]
fn keyboard_alone_finds_a_set_a_pod_and_any_two_revisions() {
    let tenant = Tenant::new();
    tenant.start_web(2, json!({}));
    tenant.stable("web", &tenant.repo.greet("two"));
    tenant.stable("web", &tenant.repo.greet("three"));
    tenant.apply(set("absent", json!({})));
    let dashboard = Dashboard::start(Command::new(CMSET).args(["ui", "--port=0"]));
    let browser = Browser::open(&dashboard.url);
    browser.mentions(".title", &["in all namespaces"]);
    browser.press(format!("/{}", tenant.namespace).chars());
    browser.mentions(".sets tbody tr:first-child", &["absent", "Failed", "PathNotFound"]);
    browser.shows(".sets a.row", &["absent", "web"]);
    browser.screenshot("sets");
    browser.press([DOWN, DOWN, ENTER]);
    browser.shows("h1", &["web"]);
    browser.shows(REMOVED, &["two"]);

    browser.press([DOWN, DOWN, ENTER]);
    browser.shows(REMOVED, &["one"]);
    browser.shows(ADDED, &["two"]);
    browser.tab_to("select[data-key=to]");
    browser.press([UP]);
    browser.shows(ADDED, &["three"]);
    browser.shows(REMOVED, &["one"]);

    browser.tab_to(".grid");
    browser.press([RIGHT]);
    browser.mentions(".detail", &[&tenant.pods("web")[1].name(), "Ready", "node1"]);
    browser.screenshot("pod");

    let background = || text(&browser.script("return getComputedStyle(document.body).backgroundColor"));
    let [dark, light] = ["dark", "light"].map(|scheme| {
        browser.prefer(scheme);
        background()
    });
    assert_ne!(dark, light);
    browser.tab_to("#theme");
    browser.press([ENTER, ENTER]);
    assert_eq!(background(), dark);
    browser.assert_quiet();
}

#[test]
#[ignore = "needs a cluster"]
fn encrypted_file_is_named_and_never_shown() {
    let tenant = Tenant::new();
    let (identity, secret) = (new_identity(), random_word());
    tenant.repo.write("web/password.age", encrypt_armored(&identity, &secret));
    tenant.repo.greet("one");
    tenant.apply(credential("age", json!({"identity": identity})));
    tenant.apply_repository(json!({}));
    tenant.apply_set(set("web", json!({"decryption": {"secretRef": {"name": "age"}}})));
    tenant.apply(deployment("web", 1, json!({})));
    tenant.serves("web", "/etc/web/password", &[(&secret, 1)]);

    let (dashboard, browser) = Dashboard::of_web(&tenant);
    browser.mentions(".diff details", &["password.age", "An encrypted file"]);
    let revision = text(&tenant.status("web")["targetRevision"]);
    let url = format!("http://127.0.0.1:{}/api/diff/{}/none/{revision}", dashboard.port(), tenant.namespace);
    let sent = http::get(&url).unwrap();
    assert!(sent.contains("password.age") && !sent.contains(&secret) && !sent.contains("BEGIN AGE"), "{sent}");
}
