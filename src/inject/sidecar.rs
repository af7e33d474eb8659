//! The reloader's container and its own volumes.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

use super::resources::Tier;
use super::{RELOADER, SETS_DIR, TRUST, TRUST_ADDRESS_KEY, TRUST_CA_KEY};
use crate::api::{ReloaderClassSpec, Resources};
use crate::protocol::AUDIENCE;

pub(super) const PROGRAM: &str = "/usr/local/bin/cmset-reloader";
const NONROOT_UID: i64 = 65532;
const STATE_VOLUME: &str = "cmset-state";
const ACCESS_VOLUME: &str = "cmset-access";
pub(super) const OWN_VOLUMES: [&str; 2] = [STATE_VOLUME, ACCESS_VOLUME];

/// The reloader of one class.
#[derive(Clone, Debug)]
pub struct Sidecar {
    pub image: String,
    pub pull_policy: String,
    /// The DNS name of the controller's Service.
    pub host: String,
    pub port: u16,
    pub max_revision_size: u64,
    pub class: ReloaderClassSpec,
    /// Whether the pod's revisions are known to be stored, so that it will not wait for long.
    pub expects_files: bool,
}

/// In memory, so that decrypted files reach no disk and the cluster autoscaler may remove the node.
pub(super) fn memory_volume(name: &str) -> Value {
    json!({"name": name, "emptyDir": {"medium": "Memory"}})
}

pub(super) fn own_volumes() -> [Value; 2] {
    let sources = json!([
        {"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": "token"}},
        {"configMap": {"name": TRUST}},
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

    /// `volumes` has each set's name and its volume's. `signal_uid` is the UID of a process to signal.
    pub(super) fn container(&self, pod: &PodSpec, volumes: &[(&str, String)], signal_uid: Option<i64>) -> Value {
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
        let pod_uid = pod.security_context.as_ref().and_then(|context| context.run_as_user);

        let args = [&access[..], &folders].concat();
        let mut container = json!({
            "name": RELOADER,
            "image": self.image,
            "imagePullPolicy": self.pull_policy,
            "command": [PROGRAM, "run"],
            "args": args,
            "restartPolicy": "Always",
            "resources": self.resources(Tier::of(pod), volumes.len()),
            "securityContext": self.security_context(signal_uid, pod_uid),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
        });
        let env = (!self.class.env.is_empty()).then_some(&self.class.env);
        json_patch::merge(&mut container, &json!({"env": env, "lifecycle": self.class.lifecycle}));
        json_patch::merge(&mut container, &self.gate(&folders));
        container
    }

    /// What holds back the app. A hook lets go a second sooner than a probe, and keeps the pod Ready while its reloader
    /// restarts. But it holds up the pod's deletion and each time-out adds back-off, so a long wait gets the probe.
    fn gate(&self, folders: &[String]) -> Value {
        let wait = |more: &[&str]| {
            let words = [PROGRAM, "wait"].into_iter().chain(folders.iter().map(String::as_str));
            json!({"command": words.chain(more.iter().copied()).collect::<Vec<_>>()})
        };
        if self.expects_files && json!(self.class.lifecycle)["postStart"].is_null() {
            return json!({"lifecycle": {"postStart": {"exec": wait(&["--seconds=20"])}}});
        }
        json!({"startupProbe": {"exec": wait(&[]), "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 1_000_000}})
    }

    pub fn resources(&self, tier: Tier, sets: usize) -> Resources {
        tier.resources(&self.class.resources, sets, self.max_revision_size)
    }

    /// A signal needs its `signal_uid`. Otherwise the class decides, then the pod: where a platform assigns the pod
    /// its UID, no other would be admitted.
    pub(super) fn security_context(&self, signal_uid: Option<i64>, pod_uid: Option<i64>) -> Value {
        let class = self.class.security_context.clone().unwrap_or_default();
        let uid = signal_uid.or(class.run_as_user).or(pod_uid.filter(|uid| *uid != 0)).unwrap_or(NONROOT_UID);
        let mut context = json!({
            "runAsNonRoot": uid != 0,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        });
        json_patch::merge(&mut context, &json!(class));
        context["runAsUser"] = json!(uid);
        context
    }
}
