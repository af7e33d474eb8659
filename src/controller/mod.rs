//! The controller. Every replica caches, admits pods and takes push hooks; the one with the Lease does the rest.

mod actions;
mod certificates;
mod contents;
mod context;
mod http;
mod injection;
mod leader;
mod lease;
mod metrics;
mod notify;
mod pod;
mod receiver;
mod refusals;
mod selectors;
mod sidecars;
mod stream;
mod surroundings;
mod webhook;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use self::context::Context;
use crate::revision::{Limits, parse_size};

/// The name of the controller's Service, Lease and MutatingWebhookConfiguration.
const NAME: &str = "cmset";
/// On the Service, whatever port the replicas listen on. Running reloaders have it in their arguments.
const STREAM_PORT: u16 = 9444;
/// Every reloader returns to a new leader at once. One that the kernel drops waits out a timeout and its back-off.
const BACKLOG: u32 = 2048;
/// Longer than a watch lasts, so it ends only one that has gone silent.
const READ_TIMEOUT: Duration = Duration::from_secs(310);

const RELEASE_MEMORY_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, clap::Args)]
pub struct Settings {
    /// The namespace that the controller runs in
    #[arg(long, env = "CMSET_NAMESPACE")]
    namespace: String,
    /// The name of this replica's pod
    #[arg(long, env = "CMSET_POD_NAME")]
    pod_name: String,
    /// The address at which reloaders reach this replica
    #[arg(long, env = "CMSET_POD_IP")]
    pod_ip: IpAddr,
    /// The image of injected reloaders
    #[arg(long, env = "CMSET_RELOADER_IMAGE")]
    reloader_image: String,
    /// Its pull policy
    #[arg(long, env = "CMSET_RELOADER_PULL_POLICY", default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    reloader_pull_policy: String,
    /// Label pods with their active revision. Cilium makes an identity for each value
    #[arg(long, env = "CMSET_REVISION_LABEL", default_value_t = true, action = clap::ArgAction::Set)]
    revision_label: bool,
    #[command(flatten)]
    ports: Ports,
    #[command(flatten)]
    meshes: surroundings::MeshSettings,
    /// Fetch only from these hosts; by default from any
    #[arg(long, env = "CMSET_ALLOWED_GIT_HOSTS", value_name = "HOST", value_delimiter = ',')]
    allowed_git_hosts: Vec<String>,
    /// Where fetched repositories are kept; nothing in it outlives the process
    #[arg(long, default_value = "/var/cache/cmset")]
    cache_dir: PathBuf,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    rotation: certificates::Rotation,
    /// The most that the revisions of one namespace may take in the cluster, compressed
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_size)]
    max_namespace_size: u64,
    /// The largest body of a push hook
    #[arg(long, value_name = "SIZE", default_value = "25MB", value_parser = parse_size)]
    max_hook_size: u64,
}

#[derive(Clone, Copy, clap::Args)]
struct Ports {
    /// Where the API server reaches the webhook
    #[arg(long, env = "CMSET_WEBHOOK_PORT", value_name = "PORT", default_value_t = 9443)]
    webhook_port: u16,
    /// Where reloaders connect
    #[arg(long, env = "CMSET_STREAM_PORT", value_name = "PORT", default_value_t = STREAM_PORT)]
    stream_port: u16,
    /// Where push hooks arrive
    #[arg(long, env = "CMSET_HOOKS_PORT", value_name = "PORT", default_value_t = 8080)]
    hooks_port: u16,
    /// Where probes and metrics are served
    #[arg(long, env = "CMSET_HEALTH_PORT", value_name = "PORT", default_value_t = 8081)]
    health_port: u16,
}

impl Settings {
    fn host(&self) -> String {
        format!("{NAME}.{}.svc", self.namespace)
    }

    fn listen(&self, port: u16) -> anyhow::Result<TcpListener> {
        let bind = || {
            let (socket, any) = match self.pod_ip {
                IpAddr::V4(_) => (TcpSocket::new_v4()?, IpAddr::from(Ipv4Addr::UNSPECIFIED)),
                IpAddr::V6(_) => (TcpSocket::new_v6()?, IpAddr::from(Ipv6Addr::UNSPECIFIED)),
            };
            socket.set_reuseaddr(true)?;
            socket.bind(SocketAddr::new(any, port))?;
            socket.listen(BACKLOG)
        };
        bind().with_context(|| format!("cannot listen on port {port}; choose another in the chart's `ports`"))
    }
}

/// Runs until SIGTERM, and then hands the Lease over.
pub async fn run(mut settings: Settings) -> anyhow::Result<()> {
    settings.allowed_git_hosts.retain(|host| !host.trim().is_empty());
    let certificates::Rotation { ca_lifetime, ca_overlap } = settings.rotation;
    anyhow::ensure!(ca_lifetime.0 / 6 >= ca_overlap.0, "--ca-lifetime must be at least six times --ca-overlap");
    let mut terminate = signal(SignalKind::terminate())?;
    let mut config = kube::Config::infer().await.context("cannot find a cluster")?;
    config.read_timeout = Some(READ_TIMEOUT);
    // Each caller knows better when to try again. A refused eviction, for one, is a 429.
    config.default_retry = false;
    leader::clear_repository_cache(&settings.cache_dir)?;

    let (mut tasks, closing) = (JoinSet::new(), http::Closing::default());
    let context = Context::start(config.try_into()?, settings, &mut tasks);
    let settings = &context.settings;
    tasks.spawn(http::serve(
        settings.listen(settings.ports.health_port)?,
        health(context.clone()),
        None,
        closing.clone(),
    ));
    tasks.spawn(release_memory());
    let serve = async {
        context.warmed_up().await;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "serving");
        let tls = context.certificates.acceptor()?;
        tasks.spawn(http::serve(
            settings.listen(settings.ports.webhook_port)?,
            webhook::routes(context.clone()),
            Some(tls.clone()),
            closing.clone(),
        ));
        let (hooks, relay) = receiver::routes(context.clone());
        tasks.spawn(relay);
        tasks.spawn(refusals::publish(context.clone()));
        tasks.spawn(http::serve(settings.listen(settings.ports.hooks_port)?, hooks, None, closing.clone()));
        tasks.spawn(stream::serve(settings.listen(settings.ports.stream_port)?, context.clone(), tls));
        context.mark_serving();
        tokio::select! {
            () = lease::contend(&context) => anyhow::bail!("the election ended"),
            ended = tasks.join_next() => anyhow::bail!("a task of the controller ended: {ended:?}"),
        }
    };
    let outcome = tokio::select! {
        failure = serve => failure,
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    tokio::join!(lease::release(&context), closing.finish());
    outcome
}

/// A large build or a burst of connections would otherwise stay resident.
async fn release_memory() {
    loop {
        tokio::time::sleep(RELEASE_MEMORY_EVERY).await;
        drop(tokio::task::spawn_blocking(crate::memory::release_unused).await);
    }
}

fn health(context: Arc<Context>) -> Router {
    let scraped = context.clone();
    let scrape = move || async move {
        let text = metrics::scrape(&scraped).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        text.map(|text| ([(axum::http::header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
    };
    // Readiness never looks at the API server: a replica that has its caches can admit pods without it.
    let ready = move || async move {
        if context.is_serving() { (StatusCode::OK, "ok") } else { (StatusCode::SERVICE_UNAVAILABLE, "filling caches") }
    };
    Router::new().route("/healthz", get(|| async { "ok" })).route("/readyz", get(ready)).route("/metrics", get(scrape))
}
