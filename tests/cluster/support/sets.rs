//! Changing a set, and waiting on its status.

use serde_json::{Value, json};

use super::{Tenant, eventually, eventually_eq, items, text};

impl Tenant {
    /// Applies a set and waits until it is Ready. A workload made earlier would wait out its owner's back-off.
    #[track_caller]
    pub fn apply_set(&self, set: Value) {
        let name = text(&self.apply(set)["metadata"]["name"]);
        self.condition_is(&name, "Ready", "True");
    }

    #[track_caller]
    pub fn change_set(&self, set: &str, changes: Value) {
        self.objects("ConfigMapSet").patch(set, json!({"spec": changes}));
    }

    /// Waits until the status describes the current spec, and gives it. Tests also call it only to wait for that.
    #[track_caller]
    pub fn status(&self, set: &str) -> Value {
        eventually(&format!("{set}'s spec to be observed"), || {
            let mut set = self.objects("ConfigMapSet").get(set);
            let status = set["status"].take();
            if status["observedGeneration"] == set["metadata"]["generation"] { Ok(status) } else { Err(status) }
        })
    }

    #[track_caller]
    pub fn status_is(&self, set: &str, field: &str, expected: impl Into<Value>) {
        eventually_eq(&format!("{set}'s {field}"), expected.into(), || self.status(set)[field].clone());
    }

    #[track_caller]
    pub fn condition(&self, set: &str, kind: &str) -> Value {
        condition(&self.status(set), kind)
    }

    #[track_caller]
    pub fn condition_is(&self, set: &str, kind: &str, status: &str) {
        self.condition_message(set, kind, "status", status);
    }

    /// Waits until the source is refused for this reason, and gives the message.
    #[track_caller]
    pub fn source_fails(&self, set: &str, reason: &str) -> String {
        self.condition_message(set, "SourceReady", "reason", reason)
    }

    /// Waits until `Ready` has this reason, and gives the message.
    #[track_caller]
    pub fn ready_reason(&self, set: &str, reason: &str) -> String {
        self.condition_message(set, "Ready", "reason", reason)
    }

    /// Waits until `Advanced` has this reason, and gives the message.
    #[track_caller]
    pub fn advanced(&self, set: &str, reason: &str) -> String {
        self.condition_message(set, "Advanced", "reason", reason)
    }

    /// Waits until a notifier's `Ready` has this reason, and gives the message.
    #[track_caller]
    pub fn notifier_is(&self, name: &str, reason: &str) -> String {
        eventually(&format!("notifier {name} to be {reason}"), || {
            let ready = condition(&self.objects("ConfigNotifier").get(name)["status"], "Ready");
            if ready["reason"] == reason { Ok(text(&ready["message"])) } else { Err(ready) }
        })
    }

    /// For a new notifier, which may be `Configured` only for a moment before its first delivery.
    #[track_caller]
    pub fn notifier_is_ready(&self, name: &str) {
        eventually_eq(&format!("notifier {name}'s readiness"), "True", || {
            condition(&self.objects("ConfigNotifier").get(name)["status"], "Ready")["status"].clone()
        });
    }

    /// Waits until the set is stalled by a rollback, and gives the message.
    #[track_caller]
    pub fn rolled_back(&self, set: &str) -> String {
        self.condition_message(set, "Stalled", "reason", "RolledBack")
    }

    #[track_caller]
    fn condition_message(&self, set: &str, kind: &str, field: &str, expected: &str) -> String {
        eventually(&format!("{set}'s {kind} to have the {field} {expected}"), || {
            let condition = self.condition(set, kind);
            if condition[field] == expected { Ok(text(&condition["message"])) } else { Err(condition) }
        })
    }

    /// Waits until `commit` is the set's, and gives its revision.
    #[track_caller]
    pub fn target(&self, set: &str, commit: &str) -> String {
        self.revision_once(set, commit, "the target", |_| true)
    }

    /// Waits until `commit` is on all its pods, and gives its revision.
    #[track_caller]
    pub fn rolled_out(&self, set: &str, commit: &str) -> String {
        self.revision_once(set, commit, "rolled out", is_ready)
    }

    /// Waits until `commit` has also passed its trial, and gives its revision.
    #[track_caller]
    pub fn stable(&self, set: &str, commit: &str) -> String {
        self.revision_once(set, commit, "stable", |it| is_ready(it) && it["stableRevision"] == it["targetRevision"])
    }

    #[track_caller]
    fn revision_once(&self, set: &str, commit: &str, what: &str, holds: impl Fn(&Value) -> bool) -> String {
        eventually(&format!("{commit:.7} to be {what} in {set}"), || {
            let status = self.status(set);
            if status["commit"] == commit && holds(&status) { Ok(text(&status["targetRevision"])) } else { Err(status) }
        })
    }
}

fn condition(status: &Value, kind: &str) -> Value {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

fn is_ready(status: &Value) -> bool {
    condition(status, "Ready")["status"] == "True"
}
