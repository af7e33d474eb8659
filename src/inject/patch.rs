//! Gives a pod its reloader, volumes and mounts.
//!
//! The pod is read through its types but changed as JSON, so fields from later Kubernetes versions survive.

use k8s_openapi::api::core::v1::PodSpec;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::identity::Identity;
use super::injection::{declared_uid, mounts_of, signalled};
use super::pod_spec::read_spec;
use super::pod_spec::{containers, edit_containers, edit_list};
use super::resources::{Admission, fit};
use super::sidecar::{OWN_VOLUMES, own_volumes};
use super::variables::CURRENT_FOLDER;
use super::volumes::{SET_VOLUME_PREFIX, add_volume};
use super::{API_ACCESS_PREFIX, Injection, RELOADER, Sidecar, is_for_windows, mesh, mount_points, variables};
use crate::api::{ConfigMapSet, Mount, Resources, Strategy, keys};
use crate::protocol::{MAX_SETS, MOUNT_POINTS_VARIABLE, id_path};

const API_ACCESS_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The pod as it should be created, or the clash that prevents it. A second call follows only what other webhooks
/// have changed in between, and names the Secrets of its variables afresh.
pub fn inject(pod: &Value, sets: &[&ConfigMapSet], sidecar: &Sidecar) -> Result<Value, String> {
    let mut pod = pod.clone();
    let mut original = read_spec(&pod)?;
    if is_for_windows(&original) {
        return match pod["metadata"]["labels"][keys::INJECT].as_str() {
            Some("true") => {
                Err(format!("the reloader runs only on Linux; remove the label {} from Windows pods", keys::INJECT))
            }
            _ => Ok(pod),
        };
    }
    let injection = Injection::of(&original);
    forget_another_pods_state(&mut pod);
    if injection.sets().count() == sets.len()
        && sets.iter().all(|set| injection.misfit(&set.name_any(), &set.spec).is_none())
    {
        injection.all_secrets().for_each(|secret| variables::rename(&mut pod["spec"], secret));
        return follow_app(&mut pod, sidecar).map(|()| pod);
    }
    if sets.len() > MAX_SETS {
        return Err(format!("{} ConfigMapSets select this pod, and at most {MAX_SETS} may; merge some", sets.len()));
    }
    if injection.is_injected() {
        remove_injection(&mut pod["spec"], &injection);
        original = read_spec(&pod)?;
    }
    check_pod(&original)?;

    let mut volumes: Vec<(&str, String)> = Vec::new();
    let (mut signal_uid, mut first_mount, mut secrets) = (None, None, Vec::new());
    for set in sets {
        let name = set.metadata.name.as_deref().unwrap_or_default();
        let blame = |clash: String| format!("ConfigMapSet {name:?}: {clash}");
        let (volume, mounts) = add_volume(&mut pod, set).map_err(blame)?;
        if let Some((other, _)) = volumes.iter().find(|(_, taken)| *taken == volume) {
            return Err(blame(format!("volume {volume:?} is already replaced by ConfigMapSet {other:?}")));
        }
        volumes.push((name, volume));
        secrets.extend(variables::add(&mut pod["spec"], &original, name, &set.spec.env).map_err(blame)?);
        first_mount = first_mount.or_else(|| mounts.first().cloned());
        if set.spec.load.strategy == Strategy::Signal {
            let uid = uid_to_signal(&original, signalled(&set.spec, &mounts)).map_err(blame)?;
            if let Some(other) = signal_uid.replace(uid).filter(|other| *other != uid) {
                return Err(blame(format!(
                    "it signals UID {uid} and another set UID {other}, but the reloader runs as one; use one runAsUser"
                )));
            }
            pod["spec"]["shareProcessNamespace"] = json!(true);
        }
    }
    let context =
        identity(&original, first_mount).security_context(sidecar.class.security_context.as_ref(), signal_uid);
    mesh::skip(&mut pod, &[sidecar.port, sidecar.replica_port], &sidecar.skipped_ports);
    pod["metadata"]["annotations"][keys::RELOADER_IMAGE] = json!(sidecar.image);
    let spec = &mut pod["spec"];
    for secret in sidecar.class.image_pull_secrets.iter().map(|secret| json!(secret)) {
        edit_list(spec, "imagePullSecrets", |secrets| secrets.extend((!secrets.contains(&secret)).then_some(secret)));
    }
    let gate = json!({"conditionType": keys::IN_SERVICE});
    if sets.iter().any(|set| set.spec.load.drain.is_some()) {
        edit_list(spec, "readinessGates", |gates| gates.extend((!gates.contains(&gate)).then_some(gate)));
    }
    edit_list(spec, "volumes", |list| list.extend(own_volumes().into_iter().chain(variables::volume(&secrets))));
    let id_paths: Vec<String> =
        sets.iter().flat_map(|set| set.spec.env.iter().map(|it| id_path(&set.name_any(), it))).collect();
    let mut reloader = sidecar.container(&original, &volumes, &id_paths, &context);
    edit_list(&mut reloader, "volumeMounts", |mounts| mounts.extend(api_access_mount(&original)));
    edit_list(spec, "initContainers", |list| list.insert(0, reloader));
    if !secrets.is_empty() {
        let injected = read_spec(&pod)?;
        for (set, volume) in &volumes {
            variables::bind_mounts(&mut pod["spec"], volume, &variables::of_pod(&injected, set), Some(CURRENT_FOLDER));
        }
    }
    follow_app(&mut pod, sidecar).map(|()| pod)
}

/// The API server gives every container this mount. If it had to add it to the reloader, it would call the webhook again.
fn api_access_mount(spec: &PodSpec) -> Option<Value> {
    let mut volumes = spec.volumes.iter().flatten().map(|volume| &volume.name);
    let name = volumes.find(|name| name.starts_with(API_ACCESS_PREFIX))?;
    let mount = json!({"name": name, "mountPath": API_ACCESS_PATH, "readOnly": true});
    let is_in_all = containers(spec).all(|it| it.volume_mounts.iter().flatten().any(|its| json!(its) == mount));
    (is_in_all && spec.automount_service_account_token != Some(false)).then_some(mount)
}

/// That of the container with the first `mount` of a set, or else of the pod's first.
fn identity(spec: &PodSpec, mount: Option<Mount>) -> Identity {
    let app = containers(spec).find(|container| mount.as_ref().is_none_or(|mount| mount.name == container.name));
    app.map(|app| Identity::of(spec, app)).unwrap_or_default()
}

/// Fits the reloader to the app's identity, resources and mounts, which a later webhook may have changed.
fn follow_app(pod: &mut Value, sidecar: &Sidecar) -> Result<(), String> {
    let spec = read_spec(pod)?;
    let injection = Injection::of(&spec);
    let volumes = injection.volumes();
    let identity = identity(&spec, volumes.iter().find_map(|(_, volume)| mounts_of(&spec, volume).into_iter().next()));
    let points = mount_points::find(&spec, &volumes);
    // The kubelet would expand `$(NAME)`.
    let variable = json!({"name": MOUNT_POINTS_VARIABLE, "value": json!(points).to_string().replace('$', "$$")});
    // Where no rule bounds them, the amounts that a later webhook gave the reloader stay.
    let is_bounded =
        !sidecar.rules.limit_ranges.is_empty() || !sidecar.rules.quotas.is_empty() || spec.resources.is_some();
    let fitted = (is_bounded || injection.resources == Resources::default())
        .then(|| {
            fit(&sidecar.class.resources, sidecar.memory, &injection.pod_resources, &sidecar.rules, Admission::New)
        })
        .transpose()?;
    if let Some((fitted, requests)) = fitted.as_ref().zip(pod.pointer_mut("/spec/resources/requests")) {
        json_patch::merge(requests, &json!(fitted.pod_requests));
    }
    edit_list(&mut pod["spec"], "initContainers", |list| {
        let Some(reloader) = list.iter_mut().find(|container| container["name"] == RELOADER) else { return };
        if let Some(fitted) = &fitted {
            json_patch::merge(reloader, &json!({"resources": fitted.container}));
        }
        // One that signals has its UID from the container that it signals.
        if let Some(context) = reloader.get_mut("securityContext").filter(|_| !injection.signals()) {
            identity.follow(context, sidecar.class.security_context.as_ref());
        }
        edit_list(reloader, "env", |env| match env.iter_mut().find(|known| known["name"] == variable["name"]) {
            Some(known) => *known = variable,
            None => env.extend((!points.is_empty()).then_some(variable)),
        });
    });
    Ok(())
}

/// A pod made from a copy or a backup of another must not inherit what the controller wrote about that one.
fn forget_another_pods_state(pod: &mut Value) {
    if let Some(Value::Object(annotations)) = pod.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| key != keys::POD_STATUS && key != keys::RESTART);
    }
    if let Some(Value::Object(labels)) = pod.pointer_mut("/metadata/labels") {
        labels.retain(|key, _| !key.starts_with(keys::REVISION_LABEL_PREFIX));
    }
}

pub(super) fn remove_injection(spec: &mut Value, injection: &Injection) {
    if !injection.is_injected() {
        return;
    }
    injection.all_secrets().for_each(|secret| variables::remove(spec, secret));
    let volumes = injection.volumes();
    volumes.iter().for_each(|(set, volume)| variables::bind_mounts(spec, volume, injection.secrets(set), None));
    let added: Vec<&str> = volumes
        .iter()
        .map(|(_, name)| name.as_str())
        .filter(|name| name.starts_with(SET_VOLUME_PREFIX))
        .chain(OWN_VOLUMES)
        .collect();
    let is_kept = |item: &Value| !added.iter().any(|name| item["name"] == *name);
    edit_list(spec, "initContainers", |list| list.retain(|container| container["name"] != RELOADER));
    edit_list(spec, "volumes", |list| list.retain(is_kept));
    edit_containers(spec, |container| edit_list(container, "volumeMounts", |list| list.retain(is_kept)));
}

fn check_pod(spec: &PodSpec) -> Result<(), String> {
    if containers(spec).any(|container| container.name == RELOADER) {
        return Err(format!("the container name {RELOADER:?} is cmset's; rename that container"));
    }
    let is_reserved = |name: &str| OWN_VOLUMES.contains(&name) || name.starts_with(SET_VOLUME_PREFIX);
    match spec.volumes.iter().flatten().find(|volume| is_reserved(&volume.name)) {
        Some(volume) => Err(format!("the volume name {:?} is cmset's; rename that volume", volume.name)),
        None => Ok(()),
    }
}

fn uid_to_signal(spec: &PodSpec, name: Option<&str>) -> Result<i64, String> {
    if spec.host_pid == Some(true) {
        return Err("strategy Signal cannot be used with hostPID, where it might signal any process of the node".into());
    }
    let Some(container) = containers(spec).find(|container| Some(container.name.as_str()) == name) else {
        return Err("the pod has no container to signal; name one in load.signal.container".into());
    };
    declared_uid(spec, container).ok_or_else(|| {
        format!(
            "strategy Signal needs to know the UID of container {:?}; set its securityContext.runAsUser",
            container.name
        )
    })
}
