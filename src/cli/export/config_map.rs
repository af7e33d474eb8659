//! A revision's files or variables as a ConfigMap, with what a pod needs to use it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::ConfigMapSet;
use crate::cli::terminal::is_control_or_bidi;
use crate::revision::Files;
use crate::revision::variables::Variables;

/// The API server's limit on the values of one ConfigMap.
const MAX_SIZE: usize = 1 << 20;
const MAX_KEY: usize = 253;

pub struct Export {
    name: String,
    namespace: String,
    volume: String,
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
    /// Empty when every file is its own key, with the usual mode.
    items: Vec<Value>,
    /// Whether it is for an `envFrom`, and not for the volume.
    holds_variables: bool,
}

impl Export {
    pub fn new(set: &ConfigMapSet, files: &Files, name: Option<&str>) -> anyhow::Result<Self> {
        let set_name = set.metadata.name.as_deref().unwrap_or_default();
        let source = set.spec.source.config_map.as_ref().map(|source| source.name.as_str());
        let name = name.or(source).unwrap_or(set_name).to_owned();
        let size: usize = files.values().map(|file| file.bytes.len()).sum();
        if size > MAX_SIZE {
            bail!(
                "the stable revision of {set_name} has {size} bytes, and a ConfigMap holds {MAX_SIZE} (1 MiB); \
                 `cmset sync --once` writes the files to a folder, for an image or a volume"
            );
        }
        let (mut data, mut binary_data, mut items) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        let mut taken: BTreeSet<_> = files.keys().filter(|path| is_key(path)).cloned().collect();
        for (path, file) in files {
            let key = if is_key(path) { path.clone() } else { free_key(path, &mut taken) };
            let mut item = json!({"key": key, "path": path});
            if file.executable {
                item["mode"] = 0o755.into();
            }
            items.push(item);
            match std::str::from_utf8(&file.bytes).ok().filter(|text| text.chars().all(is_printable)) {
                Some(text) => data.insert(key, text.to_owned()),
                None => binary_data.insert(key, BASE64_STANDARD.encode(&file.bytes)),
            };
        }
        if files.iter().all(|(path, file)| is_key(path) && !file.executable) {
            items.clear();
        }
        let volume = set.spec.replace_volume.clone().unwrap_or_else(|| set_name.replace('.', "-"));
        let namespace = set.metadata.namespace.clone().unwrap_or_default();
        Ok(Self { name, namespace, volume, data, binary_data, items, holds_variables: false })
    }

    /// An `envFrom` passes over `binaryData`, so every value is text.
    pub fn of_variables(set: &ConfigMapSet, variables: Variables, name: Option<&str>) -> anyhow::Result<Self> {
        Ok(Self { data: variables, holds_variables: true, ..Self::new(set, &Files::new(), name)? })
    }

    pub fn json(&self) -> Value {
        match self.holds_variables {
            true => json!({"configMap": self.config_map(), "envFrom": {"configMapRef": {"name": self.name}}}),
            false => json!({"configMap": self.config_map(), "volume": self.volume()}),
        }
    }

    /// Which ConfigMap the workload's own volume names is not in the set, nor in its pods.
    pub fn advice_on_replaced_volume(&self) -> String {
        let Self { name, volume, .. } = self;
        let items = if self.items.is_empty() { "" } else { "; that volume also needs the `items` printed here" };
        format!(
            "without the set, new pods mount the ConfigMap that their own volume {volume:?} names: if that is not \
             {name:?}, give its name with --name. Use `kubectl replace`, since `apply` keeps deleted keys{items}"
        )
    }

    pub fn config_map(&self) -> Value {
        let metadata = json!({"name": self.name, "namespace": self.namespace});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": self.data, "binaryData": self.binary_data})
    }

    fn volume(&self) -> Value {
        let mut volume = json!({"name": self.volume, "configMap": {"name": self.name}});
        if !self.items.is_empty() {
            volume["configMap"]["items"] = self.items.clone().into();
        }
        volume
    }

    /// Every string is quoted or a block, since kubectl reads YAML 1.1, where a bare `on` or `1_0` is no string.
    /// The volume is a comment, so that the whole can be piped to kubectl.
    pub fn yaml(&self) -> String {
        let (name, namespace, volume) = (json!(self.name), json!(self.namespace), json!(self.volume));
        let mut out = format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n  namespace: {namespace}\n");
        for (field, values) in [("data", &self.data), ("binaryData", &self.binary_data)] {
            if !values.is_empty() {
                out += &format!("{field}:\n");
                out.extend(values.iter().map(|(key, text)| format!("  {}: {}", json!(key), scalar(text))));
            }
        }
        if self.holds_variables {
            return out + &format!("# In the container:\n# envFrom:\n#   - configMapRef:\n#       name: {name}\n");
        }
        out += &format!(
            "# In the pod template:\n# volumes:\n#   - name: {volume}\n#     configMap:\n#       name: {name}\n"
        );
        if !self.items.is_empty() {
            out += "#       items:\n";
            out.extend(self.items.iter().map(|item| format!("#         - {item}\n")));
        }
        out
    }
}

fn scalar(text: &str) -> String {
    let fits_a_block = text.ends_with('\n') && !text.ends_with("\n\n") && !text.starts_with(char::is_whitespace);
    if !fits_a_block || text.contains('\r') || !text.chars().all(is_printable) {
        return format!("{}\n", json!(text));
    }
    let indented = text.lines().map(|line| if line.is_empty() { "\n".into() } else { format!("    {line}\n") });
    format!("|\n{}", indented.collect::<String>())
}

/// Whether YAML and a terminal both take the character as it is.
fn is_printable(letter: char) -> bool {
    let special = matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    matches!(letter, '\n' | '\r' | '\t') || !(is_control_or_bidi(letter) || special)
}

/// Such characters are left only in quoted paths, where JSON and YAML read the same escape.
pub fn escape_unprintable(text: &str) -> String {
    text.chars().map(|it| if is_printable(it) { it.to_string() } else { format!("\\u{:04x}", u32::from(it)) }).collect()
}

fn fits_a_key(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_' | '.')
}

fn is_key(path: &str) -> bool {
    path.len() <= MAX_KEY && !path.starts_with("..") && path.chars().all(fits_a_key)
}

fn free_key(path: &str, taken: &mut BTreeSet<String>) -> String {
    let letters = path.trim_start_matches('.').chars().map(|letter| if fits_a_key(letter) { letter } else { '_' });
    let stem: String = letters.take(MAX_KEY - 8).collect();
    let mut key = stem.clone();
    let mut number = 1;
    while key.is_empty() || !taken.insert(key.clone()) {
        number += 1;
        key = format!("{stem}-{number}");
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::revision::File;

    fn export(files: &[(&str, &[u8])]) -> anyhow::Result<Export> {
        let file = |(path, bytes): &(&str, &[u8])| {
            (path.to_string(), File { bytes: bytes.to_vec().into(), executable: path.ends_with(".sh") })
        };
        Export::new(&ConfigMapSet::new("web", Default::default()), &files.iter().map(file).collect(), None)
    }

    #[test]
    fn the_config_map_is_named_by_the_flag_or_else_as_the_source_is() {
        let mut set = ConfigMapSet::new("web", Default::default());
        set.spec.source.config_map = serde_json::from_value(json!({"name": "chart-config"})).unwrap();
        for (flag, name) in [(None, "chart-config"), (Some("other"), "other")] {
            let export = Export::new(&set, &Files::new(), flag).unwrap();
            assert_eq!(export.config_map()["metadata"]["name"], name);
            assert_eq!(export.volume(), json!({"name": "web", "configMap": {"name": name}}));
            assert_eq!(serde_yaml::from_str::<Value>(&export.yaml()).unwrap()["metadata"]["name"], name);
        }
    }

    #[test]
    fn every_variable_is_text_that_reads_back() {
        let variables = Variables::from([("A".into(), "on".into()), ("B".into(), "\x1b[2J\n".into())]);
        let export =
            Export::of_variables(&ConfigMapSet::new("web", Default::default()), variables.clone(), None).unwrap();
        let read: Value = serde_yaml::from_str(&escape_unprintable(&export.yaml())).unwrap();
        assert_eq!(
            (&read["data"], &export.json()["envFrom"]),
            (&json!(variables), &json!({"configMapRef": {"name": "web"}}))
        );
    }

    #[test]
    fn a_replaced_volume_is_said_to_need_items_only_if_it_does() {
        let needs_items = |path| export(&[(path, b"")]).unwrap().advice_on_replaced_volume().contains("`items`");
        assert_eq!(["a", "a/b", "run.sh"].map(needs_items), [false, true, true]);
    }

    #[test]
    fn flat_files_need_no_items() {
        let volume = export(&[("app.yaml", b"a: 1\n"), (".env", b"")]).unwrap().volume();
        assert_eq!(volume, json!({"name": "web", "configMap": {"name": "web"}}));
    }

    #[test]
    fn nested_paths_odd_names_and_modes_become_items_with_distinct_keys() {
        let export = export(&[("a b", b"1"), ("a/b", b"2"), ("a_b", b"3"), ("run.sh", b"4")]).unwrap();
        let items = json!([
            {"key": "a_b-2", "path": "a b"},
            {"key": "a_b-3", "path": "a/b"},
            {"key": "a_b", "path": "a_b"},
            {"key": "run.sh", "path": "run.sh", "mode": 493},
        ]);
        assert_eq!(export.volume()["configMap"]["items"], items);
        assert_eq!(export.config_map()["data"], json!({"a_b-2": "1", "a_b-3": "2", "a_b": "3", "run.sh": "4"}));
    }

    #[test]
    fn the_yaml_gives_back_every_byte() {
        let texts = ["on", "", "\n", "a\n\n", " a\nb\n", "a\r\nb\r\n", "a\n\n\tb \n  \n", "# é 🦀\n---\n", "a\n \n"];
        for text in texts {
            let yaml = export(&[("y", text.as_bytes())]).unwrap().yaml();
            assert_eq!(serde_yaml::from_str::<Value>(&yaml).unwrap()["data"]["y"], text, "{yaml}");
        }
    }

    #[test]
    fn what_is_not_plain_text_goes_into_binary_data() {
        let export = export(&[("latin1", b"\xe9"), ("escape", b"\x1b[2J"), ("bom", "\u{feff}a".as_bytes())]).unwrap();
        assert_eq!(
            export.config_map()["binaryData"],
            json!({"latin1": "6Q==", "escape": "G1sySg==", "bom": "77u/YQ=="})
        );
    }

    #[test]
    fn one_byte_more_than_a_config_map_holds_is_refused() {
        let full = vec![b'a'; MAX_SIZE];
        assert!(export(&[("a", &full)]).is_ok());
        let error = export(&[("a", &full), ("b", b"b")]).err().unwrap().to_string();
        assert!(error.contains("1048577 bytes") && error.contains("1 MiB"), "{error}");
    }
}
