//! ConfigRepository: where config comes from.

use globset::GlobBuilder;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, LocalRef};

/// A git repository and how to fetch it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "cmset.dev",
    version = "v1alpha1",
    kind = "ConfigRepository",
    doc = "A git repository that ConfigMapSets take their files from. All sets that name it share one fetch.",
    shortname = "cmrepo",
    category = "cmset",
    namespaced,
    status = "ConfigRepositoryStatus",
    printcolumn(name = "URL", type_ = "string", json_path = ".spec.url"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ConfigRepositorySpec {
    /// An https, http, ssh or git URL, or `user@host:path`.
    #[schemars(length(max = 2048))]
    #[x_kube(
        validation = Rule::new(r"self.matches('^((https?|ssh|git)://[^/\\s]+(/.*)?|[^@/:\\s]+@[^/\\s]+:.+)$')")
            .message("must be an https, http, ssh or git URL, or user@host:path; local paths are refused"),
        validation = Rule::new("!self.matches('^[a-z]+://[^/@]*:[^/]*@')")
            .message("must not hold a password; put it in a Secret and name that in secretRef")
    )]
    pub url: String,
    /// A Secret labelled `cmset.dev/credential: "true"`, with the keys `username` and `password`, or `bearerToken`,
    /// or `identity` (and `password`) and `known_hosts`, or `githubAppID`, `githubAppInstallationID` and `githubAppPrivateKey`;
    /// `ca.crt` for a private CA; and `tls.crt` and `tls.key` for a client certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<LocalRef>,
    /// How often to look for new commits.
    #[serde(default = "default_interval")]
    #[x_kube(validation = Rule::new("duration(self) >= duration('1s')").message("must be at least 1s"))]
    pub interval: Duration,
    /// The longest that one fetch may take.
    #[serde(default = "default_timeout")]
    #[x_kube(validation = Rule::new("duration(self) >= duration('1s')").message("must be at least 1s"))]
    pub timeout: Duration,
    /// Stops fetching. Sets keep the commits that they have.
    #[serde(default)]
    pub suspend: bool,
    /// Takes the files of submodules, at their recorded commits, where a set selects them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub submodules: bool,
    /// Takes the content of Git LFS files, where a set selects them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lfs: bool,
    /// Lets a commit give a revision only if it, or the annotated tag that is followed, is signed by one of these keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    /// The branches that a set's `advance` may move; by default none. `*` stands for any text but `/`, and `**` for any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 256)))]
    pub writable_branches: Vec<String>,
    /// Lets the git host announce pushes, at `POST /hooks/<namespace>/<name>`. One hook serves every ConfigRepository with this URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push_hook: Option<PushHook>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PushHook {
    /// A Secret labelled `cmset.dev/credential: "true"`, whose key `token` is the hook's secret.
    pub secret_ref: LocalRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verify {
    /// A Secret labelled `cmset.dev/credential: "true"`, whose values hold OpenPGP public keys, or SSH keys as lines of
    /// `allowed_signers` or `authorized_keys`.
    pub secret_ref: LocalRef,
}

/// How the last fetch went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ConfigRepositoryStatus {
    /// The generation of the spec that this status describes; -1 until the controller has seen one.
    pub observed_generation: i64,
    /// `Ready`, and `Reconciling` while a failed fetch is being retried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

fn default_interval() -> Duration {
    Duration::from_secs(30)
}

fn default_timeout() -> Duration {
    Duration::from_secs(60)
}

impl ConfigRepositorySpec {
    pub fn is_writable(&self, branch: &str) -> bool {
        let globs = self.writable_branches.iter().flat_map(|it| GlobBuilder::new(it).literal_separator(true).build());
        globs.map(|glob| glob.compile_matcher()).any(|matcher| matcher.is_match(branch))
    }
}
