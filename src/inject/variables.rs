//! The Secrets from which a pod's containers take their variables: one for each entry of a set's `env`.
//!
//! Only their names are made here. The controller writes each once the pod exists and its reloader asks.

use k8s_openapi::api::core::v1::{EnvFromSource, PodSpec};
use serde_json::{Value, json};

use super::pod_spec::{containers, edit_containers, edit_list};
use crate::api::{Env, keys};
use crate::protocol::{MAX_ENV_ENTRIES, id_path, read_id_path};

pub(super) const VOLUME: &str = "cmset-variables";
/// The `subPath` by which a container that takes variables mounts the whole set. The kubelet resolves it as it reads the
/// Secret, so each run keeps the files of its variables.
pub(super) const CURRENT_FOLDER: &str = "..data";
const SECRET_PREFIX: &str = "cmset-env-";

#[derive(Clone, Debug, PartialEq)]
pub struct EnvSecret {
    pub name: String,
    pub entry: Env,
    /// Those that take it.
    pub(super) containers: Vec<String>,
}

fn new_name() -> String {
    format!("{SECRET_PREFIX}{:020x}", fastrand::u128(..1 << 80))
}

/// Those that a pod has for one set.
pub(super) fn of_pod(spec: &PodSpec, set: &str) -> Vec<EnvSecret> {
    let volume = spec.volumes.iter().flatten().find(|volume| volume.name == VOLUME);
    let sources = volume.and_then(|volume| volume.projected.as_ref()?.sources.as_ref()).into_iter().flatten();
    let own = sources.filter_map(|source| {
        let secret = source.secret.as_ref().filter(|secret| secret.name.starts_with(SECRET_PREFIX))?;
        let (_, entry) = read_id_path(&secret.items.as_ref()?.first()?.path).filter(|(its, _)| *its == set)?;
        let is_it = |from: &EnvFromSource| from.secret_ref.as_ref().is_some_and(|it| it.name == secret.name);
        let takers = containers(spec).filter(|container| container.env_from.iter().flatten().any(is_it));
        Some(EnvSecret { name: secret.name.clone(), entry, containers: takers.map(|it| it.name.clone()).collect() })
    });
    own.take(MAX_ENV_ENTRIES).collect()
}

/// Gives the containers their Secrets, and returns the sources of the reloader's volume.
pub(super) fn add(spec: &mut Value, original: &PodSpec, set: &str, env: &[Env]) -> Result<Vec<Value>, String> {
    let mut sources = Vec::new();
    for (index, entry) in env.iter().enumerate() {
        if env[..index].contains(entry) {
            return Err(format!("spec.env has the same entry for {:?} twice; remove one", entry.file));
        }
        let (name, mut is_taken) = (new_name(), false);
        edit_containers(spec, |container| {
            let is_named = entry.container.as_ref().is_some_and(|named| container["name"] == **named);
            edit_list(container, "envFrom", |list| is_taken |= take(list, is_named, entry, &name));
        });
        if !is_taken {
            return Err(missing(original, entry));
        }
        // Optional, since the reloader must run before it exists. It shows none of the values.
        let items = json!([{"key": keys::VARIABLES_ID, "path": id_path(set, entry)}]);
        sources.push(json!({"secret": {"name": name, "optional": true, "items": items}}));
    }
    Ok(sources)
}

/// Returns whether this container's `envFrom` now names the Secret.
fn take(list: &mut Vec<Value>, is_named: bool, entry: &Env, secret: &str) -> bool {
    let Some(replaced) = &entry.replace_env_from else {
        list.extend(is_named.then(|| json!({"secretRef": {"name": secret}})));
        return is_named;
    };
    let change = json!({"configMapRef": null, "secretRef": {"name": secret}});
    let sources = list.iter_mut().filter(|source| source["configMapRef"]["name"] == **replaced);
    sources.map(|source| json_patch::merge(source, &change)).count() > 0
}

fn missing(spec: &PodSpec, entry: &Env) -> String {
    let Some(replaced) = &entry.replace_env_from else {
        let names: Vec<&str> = containers(spec).map(|container| container.name.as_str()).collect();
        let named = entry.container.as_deref().unwrap_or_default();
        return format!("the pod has no container {named:?}; name one of {names:?} in spec.env");
    };
    let sources = containers(spec).flat_map(|container| container.env_from.iter().flatten());
    let names: Vec<&str> = sources.filter_map(|source| Some(source.config_map_ref.as_ref()?.name.as_str())).collect();
    format!(
        "the pod has no envFrom of ConfigMap {replaced:?} left to replace; name one of {names:?}, once, in spec.env"
    )
}

pub(super) fn volume(sources: &[Value]) -> Option<Value> {
    (!sources.is_empty()).then(|| json!({"name": VOLUME, "projected": {"sources": sources}}))
}

/// Sets or removes the [`CURRENT_FOLDER`] of the mounts of `volume`, in the containers that take these Secrets.
pub(super) fn bind_mounts(spec: &mut Value, volume: &str, secrets: &[EnvSecret], sub_path: Option<&str>) {
    let is_whole = |mount: &Value| {
        matches!(mount["subPath"].as_str(), None | Some("" | CURRENT_FOLDER)) && mount["subPathExpr"].is_null()
    };
    edit_containers(spec, |container| {
        if secrets.iter().flat_map(|secret| &secret.containers).any(|name| container["name"] == *name) {
            edit_list(container, "volumeMounts", |mounts| {
                let own = mounts.iter_mut().filter(|mount| mount["name"] == volume && is_whole(mount));
                own.for_each(|mount| json_patch::merge(mount, &json!({"subPath": sub_path})));
            });
        }
    });
}

/// Undoes [`add`], but for the volume.
pub(super) fn remove(spec: &mut Value, secret: &EnvSecret) {
    let is_it = |source: &Value| source["secretRef"]["name"] == secret.name;
    edit_containers(spec, |container| {
        edit_list(container, "envFrom", |list| match &secret.entry.replace_env_from {
            None => list.retain(|source| !is_it(source)),
            Some(replaced) => {
                let change = json!({"secretRef": null, "configMapRef": {"name": replaced}});
                list.iter_mut().filter(|source| is_it(source)).for_each(|source| json_patch::merge(source, &change));
            }
        });
    });
}

/// A copy of a pod must not share its Secret.
pub(super) fn rename(spec: &mut Value, secret: &EnvSecret) {
    let new = json!(new_name());
    let rename_in = |list: &mut Vec<Value>, pointer: &str| {
        let names = list.iter_mut().filter_map(|item| item.pointer_mut(pointer));
        names.filter(|name| **name == secret.name).for_each(|name| name.clone_from(&new));
    };
    edit_containers(spec, |container| edit_list(container, "envFrom", |list| rename_in(list, "/secretRef/name")));
    edit_list(spec, "volumes", |volumes| {
        for projected in volumes.iter_mut().filter_map(|volume| volume.get_mut("projected")) {
            edit_list(projected, "sources", |list| rename_in(list, "/secret/name"));
        }
    });
}
