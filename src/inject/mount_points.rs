//! Finds the mounts that lie inside a set's mount.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use k8s_openapi::api::core::v1::{Container, PodSpec, Volume, VolumeMount};

use super::RELOADER;
use super::pod_spec::containers;
use super::variables::CURRENT_FOLDER;
use crate::protocol::{MountPoint, MountPoints, MountType};
use crate::revision::{check_path, folders_of};

/// By set, for those that have any. `volumes` has each set's name and its volume's.
pub(super) fn find<'a>(spec: &PodSpec, volumes: &[(&'a str, String)]) -> BTreeMap<&'a str, MountPoints> {
    let found = volumes.iter().map(|(set, volume)| (*set, inside(spec, volume)));
    found.filter(|(_, points)| !points.is_empty()).collect()
}

fn inside(spec: &PodSpec, volume: &str) -> MountPoints {
    let mut types: BTreeMap<String, MountType> = BTreeMap::new();
    // Each mount of the set: the part that it shows, and the paths that are covered in it.
    let mut views: Vec<(&str, Vec<String>)> = Vec::new();
    for container in containers(spec).filter(|container| container.name != RELOADER) {
        let mounts = || container.volume_mounts.iter().flatten();
        for outer in mounts().filter(|outer| outer.name == volume && outer.sub_path_expr.is_none()) {
            let mut covered = Vec::new();
            for (path, inner) in mounts().filter_map(|inner| Some((path_in(outer, container, inner)?, inner))) {
                let source = spec.volumes.iter().flatten().find(|source| source.name == inner.name);
                // A revision's own folder shows no real entry of the volume's top, so it needs a link.
                let source = source.filter(|_| outer.sub_path.as_deref() != Some(CURRENT_FOLDER));
                let kind = source.map_or(MountType::Unknown, |source| type_of(source, inner));
                let known = types.entry(path.clone()).or_insert(kind);
                *known = if *known == kind { kind } else { MountType::Unknown };
                covered.push(path);
            }
            views.push((part_of(outer).trim_start_matches("./"), covered));
        }
    }
    // One container may mount a folder, and another only something below it. A link serves both.
    for path in types.keys().cloned().collect::<Vec<_>>() {
        if let Some(above) = folders_of(&path).find(|folder| types.contains_key(*folder)) {
            types.insert(above.to_owned(), MountType::Unknown);
            types.remove(&path);
        }
    }
    let point = |(path, kind): (String, MountType)| {
        let overlaps = |part: &str| Path::new(&path).starts_with(part) || Path::new(part).starts_with(&path);
        let is_shown_elsewhere = views.iter().any(|(part, covered)| overlaps(part) && !covered.contains(&path));
        (path, MountPoint { kind, is_shown_elsewhere })
    };
    types.into_iter().map(point).collect()
}

/// The part of the revision that a mount shows; empty for all of it.
fn part_of(mount: &VolumeMount) -> &str {
    mount.sub_path.as_deref().filter(|part| *part != CURRENT_FOLDER).unwrap_or_default()
}

fn absolute(mount: &VolumeMount) -> PathBuf {
    Path::new("/").join(&mount.mount_path).components().collect()
}

/// Where `inner` lies in the volume of `outer`, if that is the nearest mount above it.
fn path_in(outer: &VolumeMount, container: &Container, inner: &VolumeMount) -> Option<String> {
    let path = absolute(inner);
    let tops = container.volume_mounts.iter().flatten().map(absolute);
    let top = tops.filter(|top| *top != path && path.starts_with(top)).max().filter(|top| *top == absolute(outer))?;
    let below = Path::new(part_of(outer)).join(path.strip_prefix(top).ok()?);
    let below: PathBuf = below.components().filter(|part| *part != Component::CurDir).collect();
    below.to_str().filter(|below| check_path(below).is_ok()).map(str::to_owned)
}

fn type_of(volume: &Volume, mount: &VolumeMount) -> MountType {
    let sub_path = mount.sub_path.as_deref().unwrap_or_default();
    // Without `items`, each key is a file at the top.
    let has_only_keys = volume.config_map.as_ref().is_some_and(|source| source.items.is_none())
        || volume.secret.as_ref().is_some_and(|source| source.items.is_none());
    match volume.host_path.as_ref().map(|host| host.type_.as_deref().unwrap_or_default()) {
        _ if mount.sub_path_expr.is_some() => MountType::Unknown,
        None if !sub_path.is_empty() && has_only_keys => MountType::File,
        Some("") => MountType::Unknown,
        _ if !sub_path.is_empty() => MountType::Unknown,
        None | Some("Directory" | "DirectoryOrCreate") => MountType::Folder,
        Some(_) => MountType::File,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn points(containers: &[&[(&str, &str, Option<&str>)]]) -> Value {
        let mount = |(name, path, sub): &(&str, &str, _)| json!({"name": name, "mountPath": path, "subPath": sub});
        let container =
            |mounts: &&[_]| json!({"name": "app", "volumeMounts": Value::from_iter(mounts.iter().map(mount))});
        let volumes = json!([
            {"name": "set", "emptyDir": {}},
            {"name": "tls", "secret": {}},
            {"name": "data", "emptyDir": {}},
            {"name": "socket", "hostPath": {"path": "/s", "type": "Socket"}},
        ]);
        let spec = json!({"containers": Value::from_iter(containers.iter().map(container)), "volumes": volumes});
        let word = |point: MountPoint| {
            let kind = json!(point.kind);
            if point.is_shown_elsewhere { json!([kind, "shown"]) } else { kind }
        };
        inside(&from_value(spec).unwrap(), "set").into_iter().map(|(path, point)| (path, word(point))).collect()
    }

    #[test]
    fn only_mounts_directly_inside_the_sets_count_and_their_type_is_never_guessed() {
        let mounts = [
            ("set", "/etc/web/", None),
            ("tls", "/etc/web//tls/", None),
            ("data", "/etc/web/tls/deeper", None),
            ("tls", "/etc/web/conf.d/key", Some("key")),
            ("data", "etc/web/made", Some("made.conf")),
            ("socket", "/etc/web/s", None),
            ("set", "/etc/web/own", Some("own")),
            ("tls", "/etc/website", None),
        ];
        assert_eq!(
            points(&[&mounts]),
            json!({"tls": "folder", "conf.d/key": "file", "made": "unknown", "s": "file", "own": ["unknown", "shown"]})
        );
    }

    #[test]
    fn a_sub_path_and_other_containers_are_allowed_for() {
        let part = [("set", "/conf", Some("./conf.d/")), ("tls", "/conf/key", Some("key"))];
        assert_eq!(points(&[&part]), json!({"conf.d/key": "file"}));
        assert_eq!(
            points(&[&part, &[("set", "/a", None), ("tls", "/a/conf.d", None)]]),
            json!({"conf.d": ["unknown", "shown"]})
        );
        assert_eq!(points(&[&part, &[("set", "/a", None)]]), json!({"conf.d/key": ["file", "shown"]}));
        assert_eq!(points(&[&part, &[("set", "/a", Some("other"))]]), json!({"conf.d/key": "file"}));
    }
}
