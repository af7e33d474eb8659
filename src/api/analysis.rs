//! The checks that judge a revision by what its pods do.

use std::borrow::Cow;

use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{DNS_LABEL, Duration, Header, HttpLoad, LocalRef, Scheme, default_path, default_timeout};

const DEFAULT_MIN_EVENTS: u32 = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("(has(self.scrape) ? 1 : 0) + (has(self.http) ? 1 : 0) + (has(self.prometheus) ? 1 : 0) == 1")
        .message("give exactly one of scrape, http and prometheus"),
    validation = Rule::new("has(self.http) || has(self.max) || has(self.min) || has(self.maxIncrease)")
        .message("give a limit: max, min or maxIncrease"),
    validation = Rule::new("!has(self.http) || !(has(self.max) || has(self.min) || has(self.maxIncrease))")
        .message("http takes no limit; three failures in a row fail a pod")
)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    /// Its name in the status.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// The time between two measurements.
    #[serde(default = "default_interval")]
    #[x_kube(validation = Rule::new("duration(self) >= duration('1s')").message("must be at least 1s"))]
    pub interval: Duration,
    /// Counters of the app, which its reloader reads on localhost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scrape: Option<Scrape>,
    /// A call to the app, which its reloader makes on localhost. Any status but 2xx is a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpCheck>,
    /// A query, which the controller makes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prometheus: Option<Prometheus>,
    /// The highest value allowed, such as `5%` or `"0.3"`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<Limit>,
    /// The lowest value allowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<Limit>,
    /// How much may be added to the value of the pods on the stable revision: from 2%, `1%` allows 3%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_increase: Option<Limit>,
    /// For `scrape`: how much of `outOf`, or without it how many seconds, a verdict needs.
    #[serde(default = "default_min_events")]
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub min_events: u32,
}

impl Check {
    /// Each limit that is set, with its field's name.
    pub fn limits(&self) -> impl Iterator<Item = (&'static str, &Limit)> {
        let limits = [("max", &self.max), ("min", &self.min), ("maxIncrease", &self.max_increase)];
        limits.into_iter().filter_map(|(name, limit)| Some((name, limit.as_ref()?)))
    }

    /// Whether the reloader measures it.
    pub fn is_local(&self) -> bool {
        self.prometheus.is_none()
    }

    /// The request that the reloader makes for it.
    pub fn request(&self) -> Option<HttpLoad> {
        match (self.scrape.clone(), self.http.clone()) {
            (Some(Scrape { port, path, scheme, timeout, headers, .. }), _) => {
                Some(HttpLoad { port, path, method: default_method(), scheme, timeout, headers })
            }
            (None, Some(HttpCheck { port, path, method, scheme, timeout, headers })) => {
                Some(HttpLoad { port, path, method, scheme, timeout, headers })
            }
            (None, None) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scrape {
    /// The app's port on localhost.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
    /// The path of its metrics, with a query if any.
    #[serde(default = "default_metrics_path")]
    #[schemars(length(max = 1024), pattern("^/[!-~]*$"))]
    pub path: String,
    /// HTTP or HTTPS. The app's certificate is not checked.
    #[serde(default)]
    pub scheme: Scheme,
    /// The longest wait for the whole page.
    #[serde(default = "default_timeout")]
    #[x_kube(validation = Rule::new("duration(self) > duration('0s') && duration(self) <= duration('1m')").message("must be more than 0s, and at most 1m"))]
    pub timeout: Duration,
    /// Headers to send.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub headers: Vec<Header>,
    /// A series selector, such as `http_requests_total{code=~"5.."}`. The increases of its counters are added up.
    #[schemars(length(max = 1024), pattern(SERIES))]
    pub count: String,
    /// A selector for the whole of which `count` is a share. Without it, the value is `count` per second and pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern(SERIES))]
    pub out_of: Option<String>,
    /// Reads `count` as 0 even if the page does not know its metric or its labels, which otherwise is taken for a typo.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

/// A name, or matchers in braces, or both.
const SERIES: &str = r"^\s*([A-Za-z_:][A-Za-z0-9_:]*|([A-Za-z_:][A-Za-z0-9_:]*)?\s*\{[\s\S]*\})\s*$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
pub struct HttpCheck {
    /// The app's port on localhost.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
    /// The path, with a query if any.
    #[serde(default = "default_path")]
    #[schemars(length(max = 1024), pattern("^/[!-~]*$"))]
    pub path: String,
    /// The request's method.
    #[serde(default = "default_method")]
    #[schemars(extend("enum" = ["GET", "POST", "PUT", "PATCH"]))]
    pub method: String,
    /// HTTP or HTTPS. The app's certificate is not checked.
    #[serde(default)]
    pub scheme: Scheme,
    /// The longest wait for the whole answer.
    #[serde(default = "default_timeout")]
    #[x_kube(validation = Rule::new("duration(self) > duration('0s') && duration(self) <= duration('1m')").message("must be more than 0s, and at most 1m"))]
    pub timeout: Duration,
    /// Headers to send.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub headers: Vec<Header>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Prometheus {
    /// The server's address, up to `/api/v1/query`. It holds no credentials.
    #[schemars(length(max = 1024), pattern(r"^https?://[^/?#@\s]+(/[^?#\s]*)?$"))]
    pub url: String,
    /// A Secret labelled `cmset.dev/credential: "true"`, with `token`, or `username` and `password`; and `ca.crt`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<LocalRef>,
    /// PromQL that gives one number. `$pods` is a regex of the pods' names, and `$window` the time since they loaded the revision.
    #[schemars(length(min = 1, max = 4096))]
    pub query: String,
}

/// A number or a percentage, written as `2`, `"0.3"` or `"5%"`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a limit is like 5%, 2 or \"0.3\"; a fraction needs its quotes")]
pub enum Limit {
    Whole(i64),
    Text(String),
}

impl Limit {
    /// `5%` is 0.05. Absent for text that the schema refuses.
    pub fn value(&self) -> Option<f64> {
        let text = self.to_string();
        let number: f64 = text.strip_suffix('%').unwrap_or(&text).parse().ok()?;
        number.is_finite().then(|| if self.is_percentage() { number / 100.0 } else { number })
    }

    pub fn is_percentage(&self) -> bool {
        matches!(self, Self::Text(text) if text.ends_with('%'))
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Whole(number) => number.fmt(out),
            Self::Text(text) => text.fmt(out),
        }
    }
}

impl JsonSchema for Limit {
    fn schema_name() -> Cow<'static, str> {
        "Limit".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 32, "pattern": r"^-?[0-9]{1,15}(\.[0-9]{1,12})?%?$"})
    }
}

fn default_interval() -> Duration {
    Duration::from_secs(5)
}

fn default_min_events() -> u32 {
    DEFAULT_MIN_EVENTS
}

fn default_metrics_path() -> String {
    "/metrics".into()
}

fn default_method() -> String {
    "GET".into()
}
