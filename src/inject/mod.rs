//! What a pod needs in order to get its sets' files, and whether a pod has it. No I/O.

mod identity;
mod injection;
mod mesh;
mod mount_points;
mod patch;
mod pod_spec;
mod pod_status;
mod predownload;
mod resources;
mod scope;
mod sidecar;
#[cfg(test)]
mod tests;
mod validator_pod;
mod variables;
mod volumes;
mod windows;

pub use injection::Injection;
pub use mesh::{Mesh, SkippedPorts};
pub use patch::inject;
pub use pod_status::{PodSetStatus, PodSummary};
pub use predownload::predownload_pod;
pub use resources::{Need, Rules, SetSize, read as read_resources};
pub use scope::{Covered, selects, webhooks};
pub use sidecar::Sidecar;
pub use validator_pod::{Unfit, validator_pod};
pub use variables::EnvSecret;
pub use windows::is_for_windows;

/// The sidecar's container.
pub const RELOADER: &str = "cmset-reloader";
/// How the name of a validator's pod begins.
pub const VALIDATOR_PREFIX: &str = "cmset-check-";
/// The ConfigMap in each namespace from which reloaders learn whom to trust and where to connect.
pub const TRUST: &str = "cmset-trust";
pub const TRUST_CA_KEY: &str = "ca.crt";
pub const TRUST_ADDRESS_KEY: &str = "address";

/// Where the reloader mounts each set's volume, under the set's name.
const SETS_DIR: &str = "/cmset/sets/";
/// The API server's own mount of the service account's token.
const API_ACCESS_PREFIX: &str = "kube-api-access-";
