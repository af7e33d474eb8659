//! ConfigMapSet: which files go to which pods, and how.

use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use super::{
    Advance, ConfigMapSetStatus, DEFAULT_CLASS, DNS_LABEL, DNS_SUBDOMAIN, Decryption, Load, Rollout, Selector, Source,
    Validator, Version,
};

/// The files, the pods that get them, and how a change spreads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "cmset.dev",
    version = "v1alpha1",
    kind = "ConfigMapSet",
    doc = "Turns each commit of a config directory into an immutable revision, and delivers it to running pods.",
    shortname = "cms",
    category = "cmset",
    namespaced,
    status = "ConfigMapSetStatus",
    validation = Rule::new("size(self.metadata.name) <= 63").message("metadata.name has at most 63 characters"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Commit", type_ = "string", json_path = ".status.shortCommit"),
    printcolumn(name = "Target", type_ = "string", json_path = ".status.targetRevision"),
    printcolumn(name = "Pods", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updatedReplicas"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Stable", type_ = "string", json_path = ".status.stableRevision", priority = "1"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
        priority = "1"
    )
)]
#[x_kube(
    validation = Rule::new("has(self.containers) ? !has(self.replaceVolume) : has(self.replaceVolume) || has(self.env)")
        .message("give exactly one of containers and replaceVolume, or only env"),
    validation = Rule::new("!has(self.env) || self.load.strategy in ['RestartAppContainers', 'RecreatePod', 'OnCreate']")
        .message("a process reads its variables once, so env needs load.strategy RestartAppContainers, RecreatePod or OnCreate"),
    validation = Rule::new(
        "!has(self.containers) || self.containers.all(c, !has(c.subPath)) || \
         self.load.strategy in ['RestartAppContainers', 'RecreatePod', 'OnCreate']"
    ).message("a subPath mount never updates, so it needs load.strategy RestartAppContainers, RecreatePod or OnCreate"),
    validation = Rule::new("has(self.source.git) || !has(self.versions) || self.versions.all(v, !has(v.ref))")
        .message("a version with a ref needs source.git"),
    validation = Rule::new("has(self.source.git) || !has(self.validate) || self.validate.all(v, !has(v.schema))")
        .message("validate.schema is a path in the repository, so it needs source.git"),
    validation = Rule::new("has(self.source.git) || !has(self.advance)").message("advance moves a branch, so it needs source.git")
)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMapSetSpec {
    /// Where the files come from.
    pub source: Source,
    /// Checks of each revision. One that fails reaches no pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub validate: Vec<Validator>,
    /// Decrypts age and SOPS files on their way to pods: `x.age` arrives as `x`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decryption: Option<Decryption>,
    /// The pods that get the files. It cannot be changed.
    #[x_kube(validation = Rule::new("self == oldSelf").message("is immutable; make a new set to select other pods"))]
    pub selector: Selector,
    /// Where the files appear. Init containers may be named too, and a name may repeat.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 32))]
    pub containers: Vec<Mount>,
    /// Instead of `containers`: takes over this volume of the pod, keeping its mounts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub replace_volume: Option<String>,
    /// Environment variables from dotenv files of the revision. Of two entries for a container, the later wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 16))]
    pub env: Vec<Env>,
    /// Versions that run beside the main one, which takes all remaining pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    #[x_kube(validation = Rule::new("self.map(v, has(v.weight) ? v.weight : 0).sum() <= 100")
        .message("weights must add up to at most 100"))]
    pub versions: Vec<Version>,
    /// How the app takes up new files.
    #[serde(default)]
    pub load: Load,
    /// How fast a revision spreads, and when it is taken back.
    #[serde(default)]
    pub rollout: Rollout,
    /// Fast-forwards a branch to each commit that has proved itself in the main version, for other sets to follow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advance: Option<Advance>,
    /// How many of the newest revisions to keep, besides those in use.
    #[serde(default = "default_history_limit")]
    #[schemars(range(min = 1, max = 100))]
    pub revision_history_limit: i32,
    /// The ReloaderClass of the pods' sidecar. All sets that select one pod must name the same.
    #[serde(default = "default_class")]
    #[schemars(length(max = 63), pattern(DNS_SUBDOMAIN))]
    pub reloader_class_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    /// A container or init container of the pod.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// The absolute path of the read-only mount.
    #[schemars(length(max = 1024))]
    #[x_kube(validation = Rule::new("self.matches('^/+[^/]')").message("must be an absolute path below /"))]
    pub mount_path: String,
    /// Mounts only this file or folder of the revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    #[x_kube(validation = Rule::new("!self.matches('^/|(^|/)[.][.](/|$)')").message("must be a relative path without '..'"))]
    pub sub_path: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.container) != has(self.replaceEnvFrom)")
    .message("give exactly one of container and replaceEnvFrom"))]
#[serde(rename_all = "camelCase")]
pub struct Env {
    /// A container or init container of the pod. Its own `env` wins over these variables, and they over its own `envFrom`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub container: Option<String>,
    /// Instead of `container`: takes over each `envFrom` of the pod that names this ConfigMap, keeping its place and
    /// prefix. If the ConfigMap is the set's source, its keys become `file`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub replace_env_from: Option<String>,
    /// The file's path in the revision, as pods get it.
    #[schemars(length(min = 1, max = 256))]
    #[x_kube(validation = Rule::new("!self.matches('(^|/)([.]?[.]?)(/|$)')")
        .message("must be a plain relative path, such as app.env or conf/app.env"))]
    pub file: String,
}

impl ConfigMapSetSpec {
    pub fn sops_globs(&self) -> &[String] {
        self.decryption.as_ref().map_or(&[], |decryption| &decryption.sops)
    }

    /// Whether the app gets files, and not only variables.
    pub fn is_mounted(&self) -> bool {
        !self.containers.is_empty() || self.replace_volume.is_some()
    }

    /// The dotenv file that the keys of its source become, if it stands in for that ConfigMap's `envFrom`.
    pub fn file_of_keys(&self) -> Option<&str> {
        let source = &self.source.config_map.as_ref()?.name;
        self.env.iter().find(|entry| entry.replace_env_from.as_ref() == Some(source)).map(|entry| entry.file.as_str())
    }

    /// What it does to its files, beyond taking them, as labels and values.
    pub fn processing(&self) -> Vec<(&'static str, String)> {
        let merged = self.source.git.as_ref().map(|git| git.merge.join(", ")).unwrap_or_default();
        let entry = |env: &Env| match (&env.container, &env.replace_env_from) {
            (Some(container), _) => format!("{} for {container}", env.file),
            (None, replaced) => {
                format!("{} in place of ConfigMap {}", env.file, replaced.as_deref().unwrap_or_default())
            }
        };
        let variables = self.env.iter().map(entry).collect::<Vec<_>>().join(", ");
        let all = [
            ("merges", merged),
            ("decrypts with SOPS", self.sops_globs().join(", ")),
            ("takes variables from", variables),
        ];
        all.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }
}

fn default_class() -> String {
    DEFAULT_CLASS.into()
}

fn default_history_limit() -> i32 {
    10
}
