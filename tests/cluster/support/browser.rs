//! Headless Chromium, driven through ChromeDriver.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::git_server::unused_port;
use super::{Background, eventually, eventually_eq, items, text};

/// WebDriver's codes for keys that have no letter.
pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';
pub const ESCAPE: char = '\u{e00c}';
pub const UP: char = '\u{e013}';
pub const RIGHT: char = '\u{e014}';
pub const DOWN: char = '\u{e015}';

pub struct Browser {
    session: String,
    _driver: Background,
    _profile: TempDir,
}

fn call(method: &str, url: &str, body: Value) -> Result<Value, String> {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let agent: ureq::Agent = config.timeout_global(Some(Duration::from_secs(90))).build().into();
    let request = hyper::Request::builder().method(method).uri(url).header("content-type", "application/json");
    let mut response = agent.run(request.body(body.to_string()).unwrap()).map_err(|error| error.to_string())?;
    let answer = response.body_mut().read_to_string().map_err(|error| error.to_string())?;
    let mut parsed: Value = serde_json::from_str(&answer).map_err(|_| answer.clone())?;
    if response.status().is_success() { Ok(parsed["value"].take()) } else { Err(answer) }
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let (port, profile) = (unused_port(), TempDir::new().unwrap());
        let driver = Background::start(Command::new("chromedriver").arg(format!("--port={port}")));
        let root = format!("http://127.0.0.1:{port}");
        eventually("ChromeDriver", || super::http::get(&format!("{root}/status")));
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,1040";
        let mut args: Vec<_> = flags.split_whitespace().map(str::to_owned).collect();
        args.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium's sandbox refuses to start as root.
        args.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let session = call("POST", &format!("{root}/session"), json!({"capabilities": {"alwaysMatch": wanted}}));
        let session = format!("{root}/session/{}", text(&session.unwrap()["sessionId"]));
        let browser = Self { session, _driver: driver, _profile: profile };
        browser.visit(url);
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        call("POST", &format!("{}/{path}", self.session), body).unwrap()
    }

    #[track_caller]
    pub fn visit(&self, url: &str) {
        self.post("url", json!({"url": url}));
    }

    /// Runs the body of a function in the page, and waits for the promise that it may return.
    #[track_caller]
    pub fn script(&self, body: &str) -> Value {
        self.post("execute/sync", json!({"script": body, "args": []}))
    }

    /// The text of each match as it is laid out, on one line.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let shown = format!("[...document.querySelectorAll({})].filter((it) => it.checkVisibility())", json!(selector));
        let found = self.script(&format!("return {shown}.map((it) => it.innerText)"));
        items(&found).iter().map(|it| text(it).split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    /// Waits until the matches have exactly these texts.
    #[track_caller]
    pub fn shows(&self, selector: &str, expected: &[&str]) {
        eventually_eq(selector, expected, || self.texts(selector));
    }

    /// Waits until one match has all these words, and gives its text.
    #[track_caller]
    pub fn mentions(&self, selector: &str, words: &[&str]) -> String {
        eventually(&format!("{selector} to mention {words:?}"), || {
            let texts = self.texts(selector);
            texts.iter().find(|text| words.iter().all(|word| text.contains(word))).cloned().ok_or(texts)
        })
    }

    #[track_caller]
    pub fn press(&self, keys: impl IntoIterator<Item = char>) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let actions: Vec<_> = keys.into_iter().flat_map(stroke).collect();
        self.post("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": actions}]}));
    }

    /// Presses Tab until the focus is on a match.
    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        let arrived = (0..40).any(|_| {
            self.press([TAB]);
            self.script(&format!("return document.activeElement.matches({})", json!(selector))) == true
        });
        assert!(arrived, "Tab does not reach {selector}");
    }

    /// As the operating system's setting does: `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post("goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": params}));
    }

    /// As a phone of this width shows the page.
    pub fn narrow_to(&self, width: u32) {
        let params = json!({"width": width, "height": 1400, "deviceScaleFactor": 1, "mobile": false});
        self.post("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}));
    }

    /// No script has failed, and the content policy has had nothing to block.
    #[track_caller]
    pub fn assert_quiet(&self) {
        assert_eq!(self.post("se/log", json!({"type": "browser"})), json!([]));
    }

    /// Saves the page in both themes, if `CMSET_TEST_SCREENSHOTS` names a folder.
    pub fn screenshot(&self, name: &str) {
        let Some(folder) = std::env::var_os("CMSET_TEST_SCREENSHOTS") else { return };
        for scheme in ["dark", "light"] {
            self.prefer(scheme);
            let image = self.post("goog/cdp/execute", json!({"cmd": "Page.captureScreenshot", "params": {}}));
            let image = BASE64_STANDARD.decode(text(&image["data"])).unwrap();
            std::fs::write(Path::new(&folder).join(format!("{name}-{scheme}.png")), image).unwrap();
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let page = json!({"script": "return document.body.innerText", "args": []});
            eprintln!("---- page\n{:?}", call("POST", &format!("{}/execute/sync", self.session), page));
            eprintln!("{:?}", call("POST", &format!("{}/se/log", self.session), json!({"type": "browser"})));
        }
        // Killing the driver alone would leave the browser running.
        let _ = call("DELETE", &self.session, json!({}));
    }
}
