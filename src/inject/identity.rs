//! Who the reloader runs as. A platform admits the app as it is, so the reloader follows the app.

use k8s_openapi::api::core::v1::{Container, PodSpec, SecurityContext};
use serde_json::{Value, json};

use super::injection::declared_uid;

const NONROOT_UID: i64 = 65532;

/// What a container declares, itself or through its pod.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Identity {
    uid: Option<i64>,
    /// Only the container's own, since the reloader inherits the pod's.
    gid: Option<i64>,
    /// Some platforms require a profile, and others refuse any.
    has_seccomp_profile: bool,
}

impl Identity {
    pub fn of(pod: &PodSpec, container: &Container) -> Self {
        let (shared, own) = (pod.security_context.as_ref(), container.security_context.as_ref());
        let profile = own.and_then(|own| own.seccomp_profile.as_ref());
        let profile = profile.or(shared.and_then(|shared| shared.seccomp_profile.as_ref()));
        let uids = [declared_uid(pod, container), shared.and_then(|shared| shared.run_as_user)];
        Self {
            uid: uids.into_iter().flatten().find(|uid| *uid != 0),
            gid: own.and_then(|own| own.run_as_group),
            has_seccomp_profile: profile.is_some_and(|profile| profile.type_ != "Unconfined"),
        }
    }

    /// A signal needs its `signal_uid`. Otherwise the class decides, and then the app.
    pub fn security_context(self, class: Option<&SecurityContext>, signal_uid: Option<i64>) -> Value {
        let uid = signal_uid.or(class.and_then(|class| class.run_as_user)).or(self.uid).unwrap_or(NONROOT_UID);
        let mut context = json!({
            "runAsNonRoot": uid != 0,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        });
        self.complete(&mut context);
        json_patch::merge(&mut context, &json!(class.cloned().unwrap_or_default()));
        context["runAsUser"] = json!(uid);
        context
    }

    /// Follows what a later webhook gave the app, and keeps what it gave the reloader.
    pub fn follow(self, context: &mut Value, class: Option<&SecurityContext>) {
        let is_fallback = context["runAsUser"] == NONROOT_UID && class.is_none_or(|class| class.run_as_user.is_none());
        if let Some(uid) = self.uid.filter(|_| is_fallback) {
            context["runAsUser"] = json!(uid);
        }
        self.complete(context);
    }

    fn complete(self, context: &mut Value) {
        let Some(context) = context.as_object_mut() else { return };
        if let Some(gid) = self.gid {
            context.entry("runAsGroup").or_insert(json!(gid));
        }
        if self.has_seccomp_profile {
            context.entry("seccompProfile").or_insert(json!({"type": "RuntimeDefault"}));
        }
    }
}
