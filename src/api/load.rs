//! How an app takes up new files.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DNS_LABEL, DNS_SUBDOMAIN, Duration};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("self.strategy != 'HTTP' || has(self.http)").message("strategy HTTP needs http"),
    validation = Rule::new("self.strategy != 'Signal' || has(self.signal)").message("strategy Signal needs signal"),
    validation = Rule::new("!has(self.http) || self.strategy == 'HTTP'").message("http needs strategy HTTP"),
    validation = Rule::new("!has(self.signal) || self.strategy == 'Signal'").message("signal needs strategy Signal"),
    validation = Rule::new("!has(self.drain) || self.strategy.startsWith('Restart')")
        .message("drain needs strategy RestartAppContainers or RestartReloaderContainer")
)]
pub struct Load {
    /// What happens when a pod is given a new revision: None, HTTP, Signal, RestartAppContainers,
    /// RestartReloaderContainer, RecreatePod or OnCreate.
    #[serde(default)]
    pub strategy: Strategy,
    /// The call for strategy HTTP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpLoad>,
    /// The signal for strategy Signal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<SignalLoad>,
    /// Takes a pod out of its Services this long before a restart, by a readiness gate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    #[default]
    None,
    #[serde(rename = "HTTP")]
    Http,
    Signal,
    RestartAppContainers,
    RestartReloaderContainer,
    RecreatePod,
    OnCreate,
}

impl Strategy {
    /// Whether the app meets each revision by starting on it, as `subPath` mounts and variables need.
    pub fn starts_afresh(self) -> bool {
        matches!(self, Self::RestartAppContainers | Self::RecreatePod | Self::OnCreate)
    }

    pub fn restarts_in_place(self) -> bool {
        matches!(self, Self::RestartAppContainers | Self::RestartReloaderContainer)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
pub struct HttpLoad {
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
    /// HTTP or HTTPS. As with the kubelet's probes, the app's certificate is not checked.
    #[serde(default)]
    pub scheme: Scheme,
    /// The longest wait for one answer.
    #[serde(default = "default_timeout")]
    #[x_kube(validation = Rule::new("duration(self) > duration('0s')").message("must be more than 0s"))]
    pub timeout: Duration,
    /// Headers to send.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub headers: Vec<Header>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    #[default]
    Http,
    Https,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.value) != has(self.valueFrom)").message("give exactly one of value and valueFrom"))]
#[serde(rename_all = "camelCase")]
pub struct Header {
    /// The header's name.
    #[schemars(length(max = 128), pattern("^[-A-Za-z0-9_]+$"))]
    pub name: String,
    /// Its value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), pattern("^[ -~]*$"))]
    pub value: Option<String>,
    /// Takes its value from a Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_from: Option<ValueFrom>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValueFrom {
    /// A key of a Secret labelled `cmset.dev/credential: "true"`.
    pub secret_key_ref: SecretKeyRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub name: String,
    /// The key in it.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SignalLoad {
    /// The process's name. The topmost process of that name gets the signal.
    #[schemars(length(min = 1, max = 255))]
    pub process: String,
    /// The signal.
    #[serde(default)]
    pub name: SignalName,
    /// The container that the process runs in, whose `runAsUser` the reloader takes; by default the first
    /// that mounts the set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub container: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum SignalName {
    #[default]
    Sighup,
    Sigint,
    Sigquit,
    Sigterm,
    Sigusr1,
    Sigusr2,
    Sigwinch,
}

pub(super) fn default_path() -> String {
    "/".into()
}

fn default_method() -> String {
    "POST".into()
}

pub(super) fn default_timeout() -> Duration {
    Duration::from_secs(10)
}
