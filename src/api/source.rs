//! Which files make a set's revisions, and how they are checked.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{DNS_LABEL, DNS_SUBDOMAIN, LocalRef};

/// Where the files come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.git) != has(self.configMap)").message("give exactly one of git and configMap"))]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// A directory of a git repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<GitSource>,
    /// An ordinary ConfigMap: each change of it is a revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map: Option<LocalRef>,
    /// Accepts a revision with no files. Without it, an emptied source leaves pods as they are.
    #[serde(default)]
    pub allow_empty: bool,
    /// The most that a revision's files may add up to, such as `1Mi`; by default, and at most, the controller's limit. It allows a
    /// file for each KiB, and at least 256. The memory of new pods' reloaders is sized by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_size: Option<Size>,
}

/// A number of bytes, as Kubernetes writes it (`1Mi`) or as cmset's flags do (`1MiB`, `512 KB`).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Size(pub Quantity);

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern = r"^[0-9]{1,10}(\.[0-9]{1,3})? ?([kKmMgG][iI]?)?[bB]?$";
        json_schema!({"x-kubernetes-int-or-string": true, "minimum": 1, "pattern": pattern})
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GitSource {
    /// A ConfigRepository in this namespace.
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub repository: String,
    /// The commit to follow; by default the remote's HEAD.
    #[serde(rename = "ref", default, skip_serializing_if = "GitRef::is_head")]
    pub reference: GitRef,
    /// A folder or one file; by default the repository's root.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub path: String,
    /// Folders laid over `path` in order. A file replaces the one below it, unless `merge` matches it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 1024)))]
    pub overlays: Vec<String>,
    /// Passes over an overlay that the commit lacks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_missing_overlays: bool,
    /// Globs of the files whose layers are merged key by key: YAML, JSON, TOML, dotenv and properties.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 256)))]
    pub merge: Vec<String>,
    /// Globs as in .gitignore, relative to `path`; by default everything.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 256)))]
    pub include: Vec<String>,
    /// Globs of files to leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 256)))]
    pub exclude: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("(has(self.branch) ? 1 : 0) + (has(self.tag) ? 1 : 0) + (has(self.semver) ? 1 : 0) + (has(self.name) ? 1 : 0) <= 1")
        .message("give at most one of branch, tag, semver and name"),
    validation = Rule::new("has(self.semver) || !has(self.tagPrefix)").message("tagPrefix needs semver")
)]
#[serde(rename_all = "camelCase")]
pub struct GitRef {
    /// Follows this branch; `HEAD` is the remote's default one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub branch: Option<String>,
    /// Follows this tag, also when it is moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub tag: Option<String>,
    /// Follows the highest tag in this range, such as `1.x` or `>=1.2.0 <2.0.0`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub semver: Option<String>,
    /// What the tags of `semver` begin with, such as `web/` for `web/v1.2.3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub tag_prefix: Option<String>,
    /// Follows any ref, by its full name, such as `refs/pull/7/head`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), pattern("^(HEAD|refs/.+)$"))]
    pub name: Option<String>,
    /// Pins this commit, by 7 or more hex digits. It wins over the other fields.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 40), pattern("^[0-9a-fA-F]{7,40}$"))]
    pub commit: Option<String>,
}

impl GitRef {
    pub fn is_head(&self) -> bool {
        *self == Self::default()
    }

    /// The short name of the branch that is followed, or `HEAD`. Absent for a tag, a range or another ref.
    pub fn followed_branch(&self) -> Option<&str> {
        match self {
            Self { branch: Some(name), .. } => Some(name.strip_prefix("refs/heads/").unwrap_or(name)),
            Self { name: Some(name), .. } if name != "HEAD" => name.strip_prefix("refs/heads/"),
            Self { tag: None, semver: None, .. } => Some("HEAD"),
            _ => None,
        }
    }

    /// What it follows or pins, as a kind and a name.
    pub fn describe(&self) -> (&'static str, String) {
        let prefixed =
            |range: &String| self.tag_prefix.iter().fold(range.clone(), |it, prefix| format!("{it} after {prefix}"));
        let tags = self.semver.as_ref().map(prefixed);
        let kinds = [
            ("pinned to", &self.commit),
            ("branch", &self.branch),
            ("tag", &self.tag),
            ("tags", &tags),
            ("ref", &self.name),
        ];
        kinds.into_iter().find_map(|(kind, name)| Some((kind, name.clone()?))).unwrap_or(("branch", "HEAD".into()))
    }
}

/// One check of a revision: of its files, or by a command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("has(self.files) != has(self.command)").message("give exactly one of files and command"),
    validation = Rule::new("has(self.command) == has(self.container)").message("container and command go together"),
    validation = Rule::new("has(self.files) || !(has(self.format) || has(self.schema))").message("format and schema need files")
)]
pub struct Validator {
    /// A glob of the files to parse.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub files: Option<String>,
    /// Their format; by default taken from each file's extension.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// A JSON Schema that they must satisfy, as a path from the repository's root. It may refer to other files of
    /// the commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub schema: Option<String>,
    /// The container of a selected pod in whose throwaway copy `command` runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub container: Option<String>,
    /// Runs with the candidate mounted, and must exit with 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64), inner(length(max = 4096)))]
    pub command: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Yaml,
    Json,
    Jsonc,
    Toml,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decryption {
    /// A Secret labelled `cmset.dev/credential: "true"`, whose values hold age identities.
    pub secret_ref: LocalRef,
    /// Globs of the files that are encrypted with SOPS. They keep their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 256)))]
    pub sops: Vec<String>,
}
