//! One server that stands in for the git hosts and chats that cannot be run here. It holds each request to the rules
//! and limits in that host's documentation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::*;
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::git_server::unused_port;
use super::objects::{credential, object, with};
use super::{NODE_IP, Tenant, Value, eventually, items, json, text};

pub const TOKEN: &str = "t0ken-of-the-tests";
/// Part of each chat's address.
pub const PATH_SECRET: &str = "s3cret-in-the-path";
pub const GIT_HOSTS: [&str; 5] = ["github", "gitlab", "bitbucket", "bitbucket-dc", "azure"];
pub const CHATS: [&str; 3] = ["slack", "teams", "webhook"];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Up,
    Down,
    Hanging,
    RefusesTokens,
    /// It asks for a pause of so many seconds.
    Limiting(u64),
}

#[derive(Clone, Debug)]
pub struct Accepted {
    pub host: &'static str,
    /// Empty for a message.
    pub commit: String,
    pub body: Value,
    pub at: Instant,
}

#[derive(Default)]
pub struct Log {
    pub mode: Mode,
    pub accepted: Vec<Accepted>,
    /// The requests that broke a rule.
    pub faults: Vec<String>,
    /// Where fetches of `team/config.git` are sent on to.
    pub git_url: String,
    /// By host, until when it has asked to be left alone.
    pauses: Vec<(&'static str, Instant)>,
}

pub struct Hosts {
    pub log: Arc<Mutex<Log>>,
    pub authority: String,
    /// The controller's lines about a git server that had this port in an earlier run on the same cluster.
    pub old_mentions: Vec<String>,
    runtime: Option<Runtime>,
}

impl Hosts {
    pub fn start() -> Self {
        let (log, authority) = (Arc::<Mutex<Log>>::default(), format!("{NODE_IP}:{}", unused_port()));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind(&authority)).unwrap();
        let routes = axum::Router::new().fallback(axum::routing::post(answer).get(to_git));
        let issue = async || json!({"token": TOKEN, "expires_at": "2100-01-01T00:00:00Z"}).to_string();
        let routes = routes
            .route("/api/v3/app/installations/7/access_tokens", axum::routing::post(issue))
            .with_state(log.clone());
        runtime.spawn(axum::serve(listener, routes).into_future());
        let old_mentions = super::controller::log()
            .unwrap_or_default()
            .lines()
            .filter(|it| it.contains(&authority))
            .map(Into::into)
            .collect();
        Self { log, authority, old_mentions, runtime: Some(runtime) }
    }

    pub fn set(&self, mode: Mode) {
        self.log.lock().mode = mode;
    }

    /// The Secret that leads to a host. It has the host's name.
    pub fn secret(&self, host: &str) -> Value {
        let path = match host {
            "bitbucket-dc" => "projects/OPS/repos/config".into(),
            "azure" => "org/ops/_git/config".into(),
            _ if CHATS.contains(&host) => format!("{host}/{PATH_SECRET}"),
            _ => "team/config".into(),
        };
        credential(host, json!({"address": format!("http://{}/{path}\n", self.authority), "token": TOKEN}))
    }

    /// Makes a notifier with the host's name, and its Secret.
    pub fn add_notifier(&self, tenant: &Tenant, host: &str, changes: Value) {
        tenant.apply(self.secret(host));
        let spec = json!({"type": host.trim_end_matches("-dc"), "repository": "config", "secretRef": {"name": host}});
        tenant.apply(object("ConfigNotifier", host, json!({"spec": with(spec, changes)})));
        tenant.notifier_is_ready(host);
    }

    pub fn accepted(&self, host: &str) -> Vec<Accepted> {
        self.log.lock().accepted.iter().filter(|it| it.host == host).cloned().collect()
    }

    /// Oldest first.
    pub fn states(&self, host: &str, commit: &str) -> Vec<String> {
        self.accepted(host).iter().filter(|it| it.commit == commit).map(|it| text(&it.body["state"])).collect()
    }

    /// Waits for a message with all these words, and gives its body.
    #[track_caller]
    pub fn message(&self, host: &str, words: &[&str]) -> Value {
        eventually(&format!("a message to {host} with {words:?}"), || {
            let all = self.accepted(host);
            let found = all.iter().find(|it| words.iter().all(|word| it.body.to_string().contains(word)));
            found.map(|it| it.body.clone()).ok_or(all)
        })
    }

    #[track_caller]
    pub fn assert_no_rule_was_broken(&self) {
        assert_eq!(self.log.lock().faults, [""; 0]);
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

fn route(uri: &Uri) -> Option<(&'static str, String)> {
    let target = uri.path_and_query()?.as_str();
    let statuses = [
        ("github", "/api/v3/repos/team/config/statuses/", ""),
        ("gitlab", "/api/v4/projects/team%2Fconfig/statuses/", ""),
        ("bitbucket", "/2.0/repositories/team/config/commit/", "/statuses/build"),
        ("bitbucket-dc", "/rest/api/latest/projects/OPS/repos/config/commits/", "/builds"),
        ("azure", "/org/ops/_apis/git/repositories/config/commits/", "/statuses?api-version=6.0"),
    ];
    let commit = |(host, before, after)| {
        Some((host, target.strip_prefix::<&str>(before)?.strip_suffix::<&str>(after)?.to_owned()))
    };
    let chat = CHATS.into_iter().find(|chat| target == format!("/{chat}/{PATH_SECRET}"));
    statuses.into_iter().find_map(commit).or(chat.map(|chat| (chat, String::new())))
}

async fn to_git(State(log): State<Arc<Mutex<Log>>>, uri: Uri) -> Redirect {
    Redirect::temporary(&uri.to_string().replace("/team/config.git", &log.lock().git_url))
}

async fn answer(State(log): State<Arc<Mutex<Log>>>, uri: Uri, headers: HeaderMap, bytes: String) -> Response {
    if log.lock().mode == Mode::Hanging {
        std::future::pending::<()>().await;
    }
    let (mut log, now) = (log.lock(), Instant::now());
    let refuse =
        |status: u16, message: &str| (StatusCode::from_u16(status).unwrap(), json!({"message": message}).to_string());
    let Some((host, commit)) = route(&uri) else {
        log.faults.push(format!("no such route: {uri}"));
        return refuse(404, "Not Found").into_response();
    };
    if log.pauses.iter().any(|(paused, until)| *paused == host && now < *until) {
        log.faults.push(format!("{host} was asked during its pause"));
    }
    let request = Accepted { host, commit, body: serde_json::from_str(&bytes).unwrap_or_default(), at: now };
    let is_running = |it: &Accepted| it.body["state"] == "running";
    let is_same =
        |it: &&Accepted| (it.host, &it.commit, &it.body["name"]) == (host, &request.commit, &request.body["name"]);
    match (log.mode, broken_rule(&request, &headers, &bytes, &log.accepted)) {
        (Mode::Down, _) => refuse(502, &format!("no upstream for {uri}")),
        (Mode::RefusesTokens, _) => refuse(401, &format!("Bad credentials: {:?}", headers.get("authorization"))),
        (Mode::Limiting(seconds), _) => {
            log.pauses.push((host, now + Duration::from_secs(seconds)));
            let status = if host == "github" { 403 } else { 429 };
            return ([("retry-after", seconds.to_string())], refuse(status, "rate limit")).into_response();
        }
        (_, Some(rule)) => {
            log.faults.push(format!("{host}: {rule}: {bytes}"));
            refuse(400, rule)
        }
        _ if is_running(&request) && log.accepted.iter().rfind(is_same).is_some_and(is_running) => {
            refuse(400, "Cannot transition status via :run from :running")
        }
        _ => {
            log.accepted.push(request);
            (StatusCode::CREATED, "{}".into())
        }
    }
    .into_response()
}

fn broken_rule(request: &Accepted, headers: &HeaderMap, bytes: &str, earlier: &[Accepted]) -> Option<&'static str> {
    let Accepted { host, body, commit, at } = request;
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let fits = |value: &Value, most: usize| (1..=most).contains(&text(value).chars().count());
    let is_in = |states: &[&str]| states.contains(&text(&body["state"]).as_str());
    let within =
        |seconds: u64| earlier.iter().filter(|it| it.host == *host && (*at - it.at).as_secs() < seconds).count();
    let has_bearer = header("authorization") == format!("Bearer {TOKEN}");
    let mut rules = vec![
        ("the body is JSON", header("content-type") == "application/json" && body.is_object()),
        ("a full sha", CHATS.contains(host) || commit.len() == 40),
    ];
    rules.extend(match *host {
        "github" => vec![
            ("a token, and a user agent", has_bearer && !header("user-agent").is_empty()),
            ("a known state", is_in(&["error", "failure", "pending", "success"])),
            (
                "140 characters of up to 3 bytes",
                fits(&body["description"], 140) && text(&body["description"]).chars().all(|it| it.len_utf8() < 4),
            ),
            ("a context", fits(&body["context"], 255)),
            ("80 a minute, and 500 an hour", within(60) < 80 && within(3600) < 500),
        ],
        "gitlab" => vec![
            ("a token", has_bearer),
            ("a known state that may follow running", is_in(&["running", "success", "failed", "canceled", "skipped"])),
            ("255 characters", ["description", "name", "ref"].iter().all(|field| fits(&body[field], 255))),
        ],
        "bitbucket" | "bitbucket-dc" => vec![
            ("a token", has_bearer),
            (
                "a known state",
                is_in(&[
                    "INPROGRESS",
                    "SUCCESSFUL",
                    "FAILED",
                    if *host == "bitbucket" { "STOPPED" } else { "CANCELLED" },
                ]),
            ),
            ("a key of 40 characters, and a URL", fits(&body["key"], 40) && text(&body["url"]).starts_with("http")),
            ("255 characters", fits(&body["description"], 255) && fits(&body["name"], 255)),
        ],
        "azure" => vec![
            (
                "a token as the password",
                header("authorization") == format!("Basic {}", BASE64_STANDARD.encode(format!(":{TOKEN}"))),
            ),
            ("a known state", is_in(&["pending", "succeeded", "failed", "error", "notApplicable"])),
            ("a context with a name", fits(&body["context"]["name"], 255)),
        ],
        "slack" => {
            let blocks = items(&body["blocks"]);
            let is_valid = |block: &Value| match text(&block["type"]).as_str() {
                "header" => block["text"]["type"] == "plain_text" && fits(&block["text"]["text"], 150),
                "section" => fits(&block["text"]["text"], 3000),
                kind => kind == "context" && (1..=10).contains(&items(&block["elements"]).len()),
            };
            vec![
                (
                    "a text, and up to 50 valid blocks",
                    fits(&body["text"], 4000) && blocks.len() <= 50 && blocks.iter().all(is_valid),
                ),
                ("no control sequence", !bytes.contains('<')),
                ("one a second, with short bursts", within(3) < 4),
            ]
        }
        "teams" => {
            let card = &body["attachments"][0];
            vec![
                (
                    "an Adaptive Card",
                    body["type"] == "message"
                        && card["contentType"] == "application/vnd.microsoft.card.adaptive"
                        && card["content"]["type"] == "AdaptiveCard",
                ),
                ("28 KB, and four a second", bytes.len() <= 28_000 && within(1) < 4),
            ]
        }
        _ => {
            let mac = Hmac::<sha2::Sha256>::new_from_slice(TOKEN.as_bytes()).unwrap().chain_update(bytes);
            vec![(
                "a signature",
                header("x-signature") == format!("sha256={}", hex::encode(mac.finalize().into_bytes())),
            )]
        }
    });
    rules.into_iter().find(|(_, holds)| !holds).map(|(rule, _)| rule)
}
