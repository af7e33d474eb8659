//! The flags of `cmset controller`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use crate::api::{Duration, ReloaderClassSpec};
use crate::inject::{Need, Rules, Sidecar, SkippedPorts};
use crate::revision::{Limits, parse_size};

/// The name of the controller's Service, Lease and MutatingWebhookConfiguration.
pub const NAME: &str = "cmset";
/// On the Service, whatever port the replicas listen on. Running reloaders have it in their arguments.
pub const STREAM_PORT: u16 = 9444;

#[derive(Clone, clap::Args)]
pub struct Settings {
    /// The namespace that the controller runs in
    #[arg(long, env = "CMSET_NAMESPACE")]
    pub(super) namespace: String,
    /// The name of this replica's pod
    #[arg(long, env = "CMSET_POD_NAME")]
    pub(super) pod_name: String,
    /// The address at which reloaders reach this replica
    #[arg(long, env = "CMSET_POD_IP")]
    pub(super) pod_ip: IpAddr,
    /// The image of injected reloaders
    #[arg(long, env = "CMSET_RELOADER_IMAGE")]
    pub(super) reloader_image: String,
    /// Its pull policy
    #[arg(long, env = "CMSET_RELOADER_PULL_POLICY", default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub(super) reloader_pull_policy: String,
    /// Label pods with their active revision. Cilium makes an identity for each value
    #[arg(long, env = "CMSET_REVISION_LABEL", default_value_t = true, action = clap::ArgAction::Set)]
    pub(super) revision_label: bool,
    /// Serve sets with `env`, for which the controller writes a Secret for each pod
    #[arg(long, env = "CMSET_VARIABLES", default_value_t = true, action = clap::ArgAction::Set)]
    pub(super) variables: bool,
    #[command(flatten)]
    pub(super) ports: Ports,
    #[command(flatten)]
    pub(super) meshes: MeshSettings,
    /// Fetch only from these hosts; by default from any
    #[arg(long, env = "CMSET_ALLOWED_GIT_HOSTS", value_name = "HOST", value_delimiter = ',')]
    pub(super) allowed_git_hosts: Vec<String>,
    /// Query Prometheus, and deliver notifications, only at these hosts; by default at any
    #[arg(long, env = "CMSET_ALLOWED_HTTP_HOSTS", value_name = "HOST", value_delimiter = ',')]
    pub(super) allowed_http_hosts: Vec<String>,
    /// Where fetched repositories are kept; nothing in it outlives the process
    #[arg(long, default_value = "/var/cache/cmset")]
    pub(super) cache_dir: PathBuf,
    /// Where the container that runs git listens; by default git runs in this one
    #[arg(long, env = "CMSET_GIT_SOCKET", value_name = "PATH")]
    pub(super) git_socket: Option<PathBuf>,
    #[command(flatten)]
    pub(super) limits: Limits,
    #[command(flatten)]
    pub(super) rotation: Rotation,
    /// The most that the revisions of one namespace may take in the cluster, compressed
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_size)]
    pub(super) max_namespace_size: u64,
    /// The largest body of a push hook
    #[arg(long, value_name = "SIZE", default_value = "25MB", value_parser = parse_size)]
    pub(super) max_hook_size: u64,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Ports {
    /// Where the API server reaches the webhook
    #[arg(long, env = "CMSET_WEBHOOK_PORT", value_name = "PORT", default_value_t = 9443)]
    pub(super) webhook_port: u16,
    /// Where reloaders connect
    #[arg(long, env = "CMSET_STREAM_PORT", value_name = "PORT", default_value_t = STREAM_PORT)]
    pub(super) stream_port: u16,
    /// Where push hooks arrive
    #[arg(long, env = "CMSET_HOOKS_PORT", value_name = "PORT", default_value_t = 8080)]
    pub(super) hooks_port: u16,
    /// Where probes and metrics are served
    #[arg(long, env = "CMSET_HEALTH_PORT", value_name = "PORT", default_value_t = 8081)]
    pub(super) health_port: u16,
}

#[derive(Clone, clap::Args)]
pub struct MeshSettings {
    /// Where Istio is installed, if at all. The ports that its installation skips stay skipped
    #[arg(long, env = "CMSET_ISTIO_NAMESPACE", value_name = "NAME", default_value = "istio-system")]
    pub istio_namespace: String,
    /// The same for Linkerd
    #[arg(long, env = "CMSET_LINKERD_NAMESPACE", value_name = "NAME", default_value = "linkerd")]
    pub linkerd_namespace: String,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Rotation {
    /// How long a CA is valid. It is replaced when a third of that is left
    #[arg(long, value_name = "DURATION", default_value = "8760h")]
    pub ca_lifetime: Duration,
    /// How long a new CA is trusted before it is used, and an old one after. Kubelets need about two minutes
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    pub ca_overlap: Duration,
}

impl Settings {
    /// The Service's name in DNS.
    pub(super) fn host(&self) -> String {
        format!("{NAME}.{}.svc", self.namespace)
    }

    /// Where reloaders reach this replica.
    pub(super) fn address(&self) -> SocketAddr {
        SocketAddr::new(self.pod_ip, self.ports.stream_port)
    }

    /// The reloader of the built-in class.
    pub(super) fn sidecar(&self) -> Sidecar {
        Sidecar {
            image: self.reloader_image.clone(),
            pull_policy: self.reloader_pull_policy.clone(),
            host: self.host(),
            port: STREAM_PORT,
            replica_port: self.ports.stream_port,
            memory: Need::memory(&[]),
            rules: Rules::default(),
            skipped_ports: SkippedPorts::new(),
            class: ReloaderClassSpec::default(),
            expects_files: false,
            allows_variables: self.variables,
        }
    }
}
