//! The pod in which a validator's command runs.

use kube::{Resource, ResourceExt};
use serde_json::{Map, Value, json};

use super::patch::remove_injection;
use super::pod_spec::edit_list;
use super::pod_spec::read_spec;
use super::{API_ACCESS_PREFIX, Injection, Sidecar, VALIDATOR_PREFIX, inject};
use crate::api::{ConfigMapSet, Load, Strategy, keys};

/// What the copy keeps of the pod: enough to pull, schedule and run as the original does.
const POD_FIELDS: [&str; 15] = [
    "dnsConfig",
    "dnsPolicy",
    "enableServiceLinks",
    "hostAliases",
    "hostUsers",
    "imagePullSecrets",
    "nodeSelector",
    "os",
    "priorityClassName",
    "resources",
    "runtimeClassName",
    "schedulerName",
    "securityContext",
    "serviceAccountName",
    "tolerations",
];
const CONTAINER_FIELDS: [&str; 9] = [
    "name",
    "image",
    "imagePullPolicy",
    "env",
    "envFrom",
    "resources",
    "securityContext",
    "volumeMounts",
    "workingDir",
];
/// Volumes that a second pod can mount without touching the first's data. Any other becomes an empty folder.
const SHAREABLE_VOLUMES: [&str; 6] = ["configMap", "secret", "projected", "downwardAPI", "emptyDir", "image"];

/// Why there is no copy.
#[derive(Debug)]
pub enum Unfit {
    /// The set's validator names the wrong container.
    Validator(String),
    Pod(String),
}

/// A copy of one container of `pod` that runs `command` once, with `sets` mounted as in the original. It has none of
/// the original's labels, so it joins no Service and no workload adopts it.
pub fn validator_pod(
    pod: &Value,
    validated: &ConfigMapSet,
    sets: &[&ConfigMapSet],
    container: &str,
    command: &[String],
    sidecar: &Sidecar,
) -> Result<Value, Unfit> {
    let injection = Injection::of(&read_spec(pod).map_err(Unfit::Pod)?);
    let mut original = pod["spec"].clone();
    remove_injection(&mut original, &injection);
    let mut all = ["containers", "initContainers"].into_iter().filter_map(|list| original[list].as_array()).flatten();
    let Some(found) = all.find(|candidate| candidate["name"] == container) else {
        return Err(Unfit::Validator(format!(
            "pod {} has no container {container:?}; correct spec.validate",
            pod["metadata"]["name"]
        )));
    };

    let mut copy = pick(found, &CONTAINER_FIELDS);
    copy["command"] = json!(command);
    // The command's last words then reach the pod's status, and the controller needs no right to read logs.
    copy["terminationMessagePolicy"] = json!("FallbackToLogsOnError");
    edit_list(&mut copy["resources"], "claims", Vec::clear);
    edit_list(&mut copy, "volumeMounts", |mounts| {
        mounts.retain(|mount| !mount["name"].as_str().is_some_and(|name| name.starts_with(API_ACCESS_PREFIX)));
    });
    let is_mounted = |name: &Value| {
        copy["volumeMounts"].as_array().is_some_and(|list| list.iter().any(|mount| mount["name"] == *name))
    };
    let volumes = original["volumes"].as_array().into_iter().flatten().filter(|volume| is_mounted(&volume["name"]));
    let volumes: Vec<Value> = volumes.map(shareable).collect();

    let narrowed: Vec<ConfigMapSet> = sets.iter().filter_map(|set| narrow(set, &copy, &volumes)).collect();
    if !narrowed.iter().any(|set| set.metadata.name == validated.metadata.name) {
        return Err(Unfit::Validator(format!(
            "container {container:?} does not mount the set or take its variables, so its command would check nothing"
        )));
    }
    let mut spec = pick(&original, &POD_FIELDS);
    // Affinity to pods is left out: the original itself may be the pod that its rules keep away from.
    if let Some(nodes) = original.pointer("/affinity/nodeAffinity") {
        spec["affinity"] = json!({"nodeAffinity": nodes});
    }
    spec["containers"] = json!([copy]);
    spec["volumes"] = json!(volumes);
    spec["restartPolicy"] = json!("Never");
    spec["automountServiceAccountToken"] = json!(false);
    spec["terminationGracePeriodSeconds"] = json!(1);
    let metadata = json!({
        "name": format!("{VALIDATOR_PREFIX}{:012x}", fastrand::u64(..1 << 48)),
        "labels": {keys::INJECT: "false", keys::VALIDATES: validated.name_any()},
        // A mesh's proxy would not end with the command.
        "annotations": {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"},
        "ownerReferences": validated.owner_ref(&()).into_iter().collect::<Vec<_>>(),
    });
    let validator = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    inject(&validator, &narrowed.iter().collect::<Vec<_>>(), sidecar).map_err(Unfit::Pod)
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    let kept = fields.iter().filter_map(|field| Some(((*field).to_owned(), object.get(field)?.clone())));
    Value::Object(kept.collect::<Map<String, Value>>())
}

fn shareable(volume: &Value) -> Value {
    if SHAREABLE_VOLUMES.iter().any(|kind| volume.get(kind).is_some()) {
        return volume.clone();
    }
    json!({"name": volume["name"], "emptyDir": {}})
}

/// The set as it applies to the one container, if that gets anything of it.
fn narrow(set: &ConfigMapSet, container: &Value, volumes: &[Value]) -> Option<ConfigMapSet> {
    let mut set = set.clone();
    set.spec.load = Load { strategy: Strategy::OnCreate, ..Load::default() };
    set.spec.containers.retain(|mount| container["name"] == mount.name);
    let sources = || container["envFrom"].as_array().into_iter().flatten();
    set.spec.env.retain(|entry| match &entry.replace_env_from {
        Some(replaced) => sources().any(|source| source["configMapRef"]["name"] == **replaced),
        None => entry.container.as_deref() == container["name"].as_str(),
    });
    set.spec.replace_volume.take_if(|name| volumes.iter().all(|volume| volume["name"] != **name));
    (set.spec.is_mounted() || !set.spec.env.is_empty()).then_some(set)
}
