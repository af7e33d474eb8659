//! The stream between a reloader and the controller. No I/O.
//!
//! Each side ignores fields and messages that it does not know, so [`VERSION`] changes only when an old reloader
//! would need other treatment.

mod assignment;
mod checks;
mod codec;
mod mount_points;
mod preload;
mod request;
mod sections;
mod start_failure;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use assignment::{Assignment, Report};
pub use checks::{Checks, Counts, HttpCall, MAX_CHECKS, Probe, ProbeAction, Reading, Readings};
pub use codec::{Codec, Frame};
use jiff::Timestamp;
pub use mount_points::{MOUNT_POINTS_VARIABLE, MountPoint, MountPoints, MountType};
pub use preload::{PRELOAD_BYTES, Preload};
pub use request::{Part, Request};
use rustls::crypto::CryptoProvider;
pub use sections::{Abridged, Sections, section_hashes};
use serde::{Deserialize, Serialize};
pub use start_failure::{CONTROLLER_UNREACHABLE, StartFailure};
pub use variables::{MAX_ENV_ENTRIES, VariablesWrite, id_path, read_id_path};

use crate::api::{ConfigMapSetSpec, Digest, RevisionName, SignalName};
use crate::revision::{Manifest, fingerprint};

pub const VERSION: u32 = 1;
/// The audience of a reloader's token. The API server does not accept it, so it is worth nothing elsewhere.
pub const AUDIENCE: &str = "cmset.dev";
/// Beside the token, the file in which the kubelet tells the reloader its memory limit.
pub const MEMORY_LIMIT_FILE: &str = "memory-limit";
/// The controller pings this often, and the reloader answers.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// A peer that has been silent this long is gone.
pub const SILENCE: Duration = Duration::from_secs(25);
/// The most content in one answer. Content is pulled a piece at a time, so an assignment never queues behind much.
pub const PIECE_BYTES: usize = 256 << 10;
/// The most files in one request.
pub const PIECE_FILES: usize = 512;
/// The most sets in one pod.
pub const MAX_SETS: usize = 32;
/// The most characters in a reported error.
pub const MAX_ERROR_CHARS: usize = 600;

/// No `Debug`: it carries the token.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ToController {
    Hello {
        version: u32,
        token: String,
        sets: BTreeMap<String, SetReport>,
        /// The replica that the reloader was sent to did not answer.
        #[serde(default, rename = "leaderUnreachable")]
        owner_unreachable: bool,
    },
    Report {
        set: String,
        #[serde(rename = "account")]
        set_report: Box<SetReport>,
    },
    /// Answered by a [`Frame::Piece`] or by `Unavailable`, with the same id.
    Fetch {
        id: u32,
        request: Request,
    },
    Pong,
    #[serde(other)]
    Unknown,
}

/// No `Debug`: a reload call's headers may be secrets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ToReloader {
    /// The stream is accepted.
    Welcome,
    /// The owner of its namespace is at this address.
    Redirect {
        address: String,
    },
    Refused {
        message: String,
    },
    Assign {
        set: String,
        #[serde(rename = "order")]
        desired: Box<DesiredState>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        preload: Option<Box<Preload>>,
    },
    /// Why there is nothing for this set yet.
    Wait {
        set: String,
        reason: String,
    },
    Unavailable {
        id: u32,
        message: String,
    },
    Ping,
    #[serde(other)]
    Unknown,
}

/// What a reloader says about one set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SetReport {
    pub report: Report,
    /// Whether the desired state that the report answers was for decrypted files.
    pub decrypted: bool,
    /// That desired state's; a 0.1 reloader leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sops: Option<String>,
    /// The time of the last swap that calls for a restart.
    pub restart_for: Option<Timestamp>,
    /// The revision before that swap. Its folder is kept, and going back to it deletes none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outgoing: Option<RevisionName>,
    /// Absent from a reloader that cannot make probes, and in a checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readings: Option<Arc<Readings>>,
}

/// What a reloader is to do about one set.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DesiredState {
    pub assignment: Assignment,
    #[serde(default)]
    pub decrypted: bool,
    /// The [`sops_fingerprint`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sops: Option<String>,
    #[serde(default, rename = "hook")]
    pub action: ReloadAction,
    #[serde(default, skip_serializing_if = "Checks::is_empty")]
    pub checks: Checks,
}

/// Other globs make other files of the same revision, so a reloader is told when they change.
pub fn sops_fingerprint(set: &ConfigMapSetSpec) -> Option<String> {
    (!set.sops_globs().is_empty()).then(|| fingerprint(&set.sops_globs()))
}

/// What follows a swap.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ReloadAction {
    #[default]
    None,
    Http(HttpCall),
    Signal {
        process: String,
        signal: SignalName,
    },
    /// The controller restarts containers. Until then a `subPath` mount still uses the outgoing folder.
    Restart,
    /// The reload call cannot be made, so no swap may begin.
    Blocked {
        reason: String,
    },
}

/// What a revision delivers. With decryption the manifest describes the plaintext, so it does not give the digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub digest: Digest,
    pub manifest: Manifest,
}

/// The cryptography of the TLS connections that cmset makes or takes.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc is much larger and slower to build")]
pub fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
