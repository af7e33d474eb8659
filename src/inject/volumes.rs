//! Gives a pod the volume of a set: a new one, or one in place of its own.

use super::API_ACCESS_PREFIX;
use super::injection::{frozen_mount, mounts_of};
use super::pod_spec::read_spec;
use super::pod_spec::{containers, edit_containers, edit_list};
use super::sidecar::memory_volume;
use crate::api::{ConfigMapSet, ConfigMapSetSpec, Mount};
use crate::revision::FileHash;
use k8s_openapi::api::core::v1::{KeyToPath, PodSpec, Volume};
use kube::ResourceExt;
use serde_json::{Value, json};

pub const SET_VOLUME_PREFIX: &str = "cmset-set-";

/// A set's name may be too long for a volume's, or hold dots.
fn volume_name(set: &str) -> String {
    if set.len() + SET_VOLUME_PREFIX.len() <= 63 && !set.contains('.') {
        return format!("{SET_VOLUME_PREFIX}{set}");
    }
    format!("{SET_VOLUME_PREFIX}{}", &FileHash::of(set.as_bytes()).to_string()[..16])
}

/// Returns the volume's name and its mounts.
pub fn add_volume(pod: &mut Value, set: &ConfigMapSet) -> Result<(String, Vec<Mount>), String> {
    if let Some(volume) = &set.spec.replace_volume {
        return Ok((volume.clone(), replace_volume(pod, volume, &set.spec)?));
    }
    let volume = volume_name(&set.name_any());
    for mount in &set.spec.containers {
        check_mount(&read_spec(pod)?, mount)?;
        let mut entry = json!({"name": volume, "mountPath": mount.mount_path, "readOnly": true});
        if let Some(sub_path) = &mount.sub_path {
            entry["subPath"] = json!(sub_path);
        }
        edit_containers(&mut pod["spec"], |container| {
            if container["name"] == *mount.name {
                edit_list(container, "volumeMounts", |list| list.push(entry.clone()));
            }
        });
    }
    edit_list(&mut pod["spec"], "volumes", |list| list.push(memory_volume(&volume)));
    let mounts = mounts_of(&read_spec(pod)?, &volume);
    Ok((volume, mounts))
}

fn check_mount(spec: &PodSpec, mount: &Mount) -> Result<(), String> {
    let Some(container) = containers(spec).find(|container| container.name == mount.name) else {
        let names: Vec<&str> = containers(spec).map(|container| container.name.as_str()).collect();
        return Err(format!("the pod has no container {:?}; name one of {names:?} in spec.containers", mount.name));
    };
    let is_same = |path: &str| std::path::Path::new(path) == std::path::Path::new(&mount.mount_path);
    match container.volume_mounts.iter().flatten().find(|taken| is_same(&taken.mount_path)) {
        Some(taken) => Err(format!(
            "mount path {:?} of container {:?} is taken by volume {:?}; choose another, or use replaceVolume",
            mount.mount_path, mount.name, taken.name
        )),
        None => Ok(()),
    }
}

fn replace_volume(pod: &mut Value, name: &str, set: &ConfigMapSetSpec) -> Result<Vec<Mount>, String> {
    let spec = read_spec(pod)?;
    let volumes = spec.volumes.as_deref().unwrap_or_default();
    let Some(volume) = volumes.iter().find(|volume| volume.name == name) else {
        let names: Vec<&str> = volumes
            .iter()
            .map(|volume| volume.name.as_str())
            .filter(|name| !name.starts_with(API_ACCESS_PREFIX))
            .collect();
        return Err(format!("the pod has no volume {name:?}; name one of {names:?} in spec.replaceVolume"));
    };
    check_replaceable(volume, set).map_err(|problem| format!("volume {name:?} {problem}"))?;
    let mounts = mounts_of(&spec, name);
    if let Some(mount) = frozen_mount(set.load.strategy, &mounts) {
        return Err(format!(
            "container {:?} mounts volume {name:?} with a subPath, which never updates; \
             set load.strategy to RestartAppContainers, RecreatePod or OnCreate",
            mount.name
        ));
    }
    edit_list(&mut pod["spec"], "volumes", |list| {
        list.iter_mut().filter(|volume| volume["name"] == name).for_each(|volume| *volume = memory_volume(name));
    });
    edit_containers(&mut pod["spec"], |container| {
        edit_list(container, "volumeMounts", |list| {
            list.iter_mut().filter(|mount| mount["name"] == name).for_each(|mount| mount["readOnly"] = json!(true));
        });
    });
    Ok(mounts)
}

/// Whether the set's files can stand in for all that the volume shows.
fn check_replaceable(volume: &Volume, set: &ConfigMapSetSpec) -> Result<(), String> {
    let projected = volume.projected.as_ref();
    let parts = projected.and_then(|projected| projected.sources.as_deref()).unwrap_or_default();
    if parts.len() > 1 {
        return Err(format!(
            "is projected from {} sources, and replacing it would drop the files of the others; \
             give the config a volume of its own, or use spec.containers with another path",
            parts.len()
        ));
    }
    let Some(source) = &set.source.config_map else { return Ok(()) };
    let (shown, items, default_mode) = match (&volume.config_map, parts.first().and_then(|it| it.config_map.as_ref())) {
        (Some(plain), _) => (&plain.name, &plain.items, plain.default_mode),
        (_, Some(part)) => (&part.name, &part.items, projected.and_then(|projected| projected.default_mode)),
        // It has no files to lose, and is what a copy of an injected pod has.
        _ if volume.empty_dir.is_some() => return Ok(()),
        _ => return Err(format!("is not of the source, ConfigMap {:?}; correct spec.replaceVolume", source.name)),
    };
    if *shown != source.name {
        return Err(format!(
            "is of ConfigMap {shown:?}, but the source is ConfigMap {:?}; correct source.configMap or spec.replaceVolume",
            source.name
        ));
    }
    check_projection(items.as_deref().unwrap_or_default(), default_mode).map_err(|what| {
        format!("{what}, which a ConfigMap source cannot; commit the files as the app needs them and use source.git")
    })
}

/// A revision of a ConfigMap has each key as a plain file, so a volume that shows them otherwise would change under the app.
fn check_projection(items: &[KeyToPath], default_mode: Option<i32>) -> Result<(), String> {
    if let Some(item) = items.iter().find(|item| item.key != item.path) {
        return Err(format!("shows key {:?} as {:?}", item.key, item.path));
    }
    let mut modes = items.iter().filter_map(|item| item.mode).chain(default_mode);
    if modes.any(|mode| mode & 0o111 != 0) { Err("makes its files executable".into()) } else { Ok(()) }
}
