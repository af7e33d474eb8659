//! The reloader's container and its own volumes.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

use super::resources::{Admission, Need, Rules, fit};
use super::{Injection, RELOADER, SETS_DIR, SkippedPorts, TRUST, TRUST_ADDRESS_KEY, TRUST_CA_KEY, variables};
use crate::api::{ReloaderClassSpec, Resources};
use crate::protocol::{AUDIENCE, MEMORY_LIMIT_FILE};

pub(super) const PROGRAM: &str = "/usr/local/bin/cmset-reloader";
const STATE_VOLUME: &str = "cmset-state";
const ACCESS_VOLUME: &str = "cmset-access";
pub(super) const OWN_VOLUMES: [&str; 3] = [STATE_VOLUME, ACCESS_VOLUME, variables::VOLUME];

/// The reloader of one class, for some sets in their namespace.
#[derive(Clone, Debug)]
pub struct Sidecar {
    pub image: String,
    pub pull_policy: String,
    /// The DNS name of the controller's Service.
    pub host: String,
    pub port: u16,
    /// The port on a replica itself, to which the reloader is redirected.
    pub replica_port: u16,
    pub memory: Need,
    pub rules: Rules,
    pub skipped_ports: SkippedPorts,
    pub class: ReloaderClassSpec,
    /// Whether the pod's revisions are known to be stored, so that it will not wait for long.
    pub expects_files: bool,
    /// Whether the controller may write the Secrets that hold variables.
    pub allows_variables: bool,
}

/// In memory, so that decrypted files reach no disk and the cluster autoscaler may remove the node.
pub(super) fn memory_volume(name: &str) -> Value {
    json!({"name": name, "emptyDir": {"medium": "Memory"}})
}

pub(super) fn own_volumes() -> [Value; 2] {
    let sources = json!([
        {"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": "token"}},
        {"configMap": {"name": TRUST}},
        {"downwardAPI": {"items": [
            {"path": MEMORY_LIMIT_FILE, "resourceFieldRef": {"containerName": RELOADER, "resource": "limits.memory"}},
        ]}},
    ]);
    [memory_volume(STATE_VOLUME), json!({"name": ACCESS_VOLUME, "projected": {"sources": sources}})]
}

impl Sidecar {
    /// The class, with this sidecar's image where it names none.
    pub fn of_class(&self, class: &ReloaderClassSpec) -> Self {
        Self {
            image: class.image.clone().unwrap_or_else(|| self.image.clone()),
            pull_policy: class.image_pull_policy.clone().unwrap_or_else(|| self.pull_policy.clone()),
            class: class.clone(),
            ..self.clone()
        }
    }

    /// `volumes` has each set's name and its volume's, and `id_paths` one for each Secret of variables.
    pub(super) fn container(
        &self,
        pod: &PodSpec,
        volumes: &[(&str, String)],
        id_paths: &[String],
        security_context: &Value,
    ) -> Value {
        let mut folders = vec!["--dir=/cmset".to_owned()];
        folders.extend(volumes.iter().map(|(set, _)| format!("--set={set}")));
        let access = [
            format!("--controller={}:{}", self.host, self.port),
            format!("--server-name={}", self.host),
            format!("--address-file=/cmset/access/{TRUST_ADDRESS_KEY}"),
            format!("--ca-file=/cmset/access/{TRUST_CA_KEY}"),
            "--token-file=/cmset/access/token".to_owned(),
        ];
        let mut mounts = vec![
            json!({"name": STATE_VOLUME, "mountPath": "/cmset/state"}),
            json!({"name": ACCESS_VOLUME, "mountPath": "/cmset/access", "readOnly": true}),
        ];
        mounts.extend(
            volumes.iter().map(|(set, volume)| json!({"name": volume, "mountPath": format!("{SETS_DIR}{set}")})),
        );
        if !id_paths.is_empty() {
            mounts.push(json!({"name": variables::VOLUME, "mountPath": "/cmset/variables", "readOnly": true}));
        }

        // A 0.1 reloader refuses these, and so never lets an app start. The kubelet would expand `$(NAME)`.
        let secrets: Vec<String> = id_paths.iter().map(|path| format!("--env={}", path.replace('$', "$$"))).collect();
        let args = [&access[..], &folders, &secrets].concat();
        let mut container = json!({
            "name": RELOADER,
            "image": self.image,
            "imagePullPolicy": self.pull_policy,
            "command": [PROGRAM, "run"],
            "args": args,
            "restartPolicy": "Always",
            "securityContext": security_context,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
        });
        let env = (!self.class.env.is_empty()).then_some(&self.class.env);
        json_patch::merge(&mut container, &json!({"env": env, "lifecycle": self.class.lifecycle}));
        json_patch::merge(&mut container, &self.gate(pod, &folders, id_paths));
        container
    }

    /// What holds back the app. A hook lets go a second sooner than a probe, and keeps the pod Ready while its reloader
    /// restarts. But it holds up the pod's deletion and each time-out adds back-off, so a long wait gets the probe.
    /// So does a pod that is queued: the controller may be gone when it starts, and only a probe's words reach an event.
    /// And so does one with variables: during a hook, the kubelet would not show their Secrets.
    fn gate(&self, pod: &PodSpec, folders: &[String], id_paths: &[String]) -> Value {
        let is_queued = pod.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty())
            || pod.scheduler_name.as_ref().is_some_and(|name| name != "default-scheduler");
        let wait = |more: &[&str]| {
            let words = [PROGRAM, "wait"].into_iter().chain(folders.iter().map(String::as_str));
            json!({"command": words.chain(more.iter().copied()).collect::<Vec<_>>()})
        };
        if self.expects_files && !is_queued && id_paths.is_empty() && json!(self.class.lifecycle)["postStart"].is_null()
        {
            return json!({"lifecycle": {"postStart": {"exec": wait(&["--seconds=20"])}}});
        }
        json!({"startupProbe": {"exec": wait(&[]), "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 1_000_000}})
    }

    /// The amounts that a running pod's reloader should have. One for which nothing else fits keeps what it has.
    pub fn resources_for(&self, pod: &Injection) -> Resources {
        let admission = Admission::Running(&pod.resources);
        match fit(&self.class.resources, self.memory, &pod.pod_resources, &self.rules, admission) {
            // What a running pod requests as a whole cannot be raised.
            Ok(fitted) if fitted.pod_requests == Default::default() => fitted.container,
            _ => pod.resources.clone(),
        }
    }
}
