//! The labels, annotations and conditions that cmset reads or writes on other objects.

/// Label that lets the controller read a Secret.
pub const CREDENTIAL: &str = "cmset.dev/credential";
/// Pod label: `"true"` requires injection, `"false"` forbids it.
pub const INJECT: &str = "cmset.dev/inject";
/// Label on a revision and its content, with the name of their set.
pub const SET: &str = "cmset.dev/set";
/// ConfigRepository annotation: a new value fetches now.
pub const SYNC_REQUESTED_AT: &str = "cmset.dev/sync-requested-at";
/// ConfigMapSet annotation: a promote, retry or rollback.
pub const REQUEST: &str = "cmset.dev/request";
/// ConfigMapSet or Namespace annotation: no pod moves forward.
pub const FREEZE: &str = "cmset.dev/freeze";
/// ConfigMapSet annotation: why the pin changes in the same write. The webhook moves it into the history.
pub const REASON: &str = "cmset.dev/reason";
/// ConfigMapSet annotation, written by the webhook: the latest actions with their users, each signed.
pub const ACTIONS: &str = "cmset.dev/actions";
/// Pod annotation: what each set's reloader last reported.
pub const POD_STATUS: &str = "cmset.dev/status";
/// Pod annotation: the record of restarts in place.
pub const RESTART: &str = "cmset.dev/restart";
/// Pod annotation: the image that cmset injected for its reloader, which a policy may have rewritten since.
pub const RELOADER_IMAGE: &str = "cmset.dev/reloader-image";
/// Pod annotation: when its variables were last written. A write to a pod makes its kubelet look at its Secrets.
pub const VARIABLES_WRITTEN_AT: &str = "cmset.dev/variables-written-at";
/// The key in a pod's Secret by which its reloader knows which write the kubelet has.
pub const VARIABLES_ID: &str = "CMSET_VARIABLES_ID";
/// Label on a pod's Secret, with the name of its set.
pub const VARIABLES_OF: &str = "cmset.dev/variables-of";
/// The readiness gate that takes a pod out of its Services before a restart.
pub const IN_SERVICE: &str = "cmset.dev/in-service";

/// Pod annotation that pins a workload to a commit of `set`.
pub fn commit_pin(set: &str) -> String {
    format!("commit.cmset.dev/{set}")
}

/// Pod label with the 12 digits of the active revision of `set`.
pub fn revision_label(set: &str) -> String {
    format!("{REVISION_LABEL_PREFIX}{set}")
}

pub const REVISION_LABEL_PREFIX: &str = "revision.cmset.dev/";

/// Label on a revision: `stable` or `rejected`. Backups keep it, while they drop the set's status.
pub const MARK: &str = "cmset.dev/mark";
/// Annotation on a revision: a fingerprint of the commands that it has passed.
pub const VALIDATED: &str = "cmset.dev/validated";
/// Label on a validator's pod, with the name of the set whose candidate it checks.
pub const VALIDATES: &str = "cmset.dev/validates";
/// Label on a pod that pulls a reloader's image, with the name of its class.
pub const PREDOWNLOAD: &str = "cmset.dev/predownload";
/// ReloaderClass annotation: a new value tries a halted upgrade again.
pub const RETRY: &str = "cmset.dev/retry";
/// Annotation on the CA's Secret: rotate now.
pub const ROTATE: &str = "cmset.dev/rotate";
/// Pod annotation: the attempt of its ReloaderClass for which the leader has chosen to upgrade its reloader.
pub const UPGRADE: &str = "cmset.dev/upgrade";

pub const NAMESPACE_LEASE: &str = "cmset-namespace-";

/// The Lease, in the controller's namespace, that names the owner of `namespace`.
pub fn namespace_lease(namespace: &str) -> String {
    format!("{NAMESPACE_LEASE}{namespace}")
}
