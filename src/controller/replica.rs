//! One replica: gives each part what it uses, and starts them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context as _;
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::admission::{Certificates, Injector, Issuer, RefusalReporter, Webhook};
use super::delivery::{Authenticator, Connections, Contents, LatestStreams, Router, Server, Tables, VariablesWriter};
use super::health::Health;
use super::http::{self, Closing};
use super::index::{Index, PodWatches, Sidecars};
use super::listener::{Caps, Port};
use super::metrics::Metrics;
use super::ownership::{self, Owners};
use super::receiver::Receiver;
use super::reconcile::{Limiters, Manager, clear_repository_cache, look_up_service};
use super::settings::{NAME, Rotation, Settings};
use crate::k8s::lease::Election;
use crate::k8s::{Activity, Changes, Events, Key, connect};
use crate::store::Store;

const RELEASE_MEMORY_EVERY: Duration = Duration::from_secs(10);
/// An API server has a connection for each review under way.
const WEBHOOK_CAPS: Caps = Caps { all: 2048, per_peer: 128, waiting: 1024 };
const STREAM_CAPS: Caps = Caps { all: 1024, per_peer: 64, waiting: 4096 };
/// Every hook may come through one proxy.
const HOOKS_CAPS: Caps = Caps { all: 1024, per_peer: 64, waiting: 256 };
const HEALTH_CAPS: Caps = Caps { all: 512, per_peer: 8, waiting: 64 };

/// Runs until SIGTERM, and hands its namespaces over.
pub async fn run(mut settings: Settings) -> anyhow::Result<()> {
    settings.allowed_git_hosts.retain(|host| !host.trim().is_empty());
    let Rotation { ca_lifetime, ca_overlap } = settings.rotation;
    anyhow::ensure!(ca_lifetime.0 / 6 >= ca_overlap.0, "--ca-lifetime must be at least six times --ca-overlap");
    let mut terminate = signal(SignalKind::terminate())?;
    let config = kube::Config::infer().await.context("cannot find a cluster")?;
    clear_repository_cache(&settings.cache_dir)?;

    let mut tasks = JoinSet::new();
    let replica = Replica::start(connect(config)?, settings, &mut tasks);
    let health = Arc::new(replica.health());
    let health_port = replica.listen(replica.settings.ports.health_port, HEALTH_CAPS)?;
    tasks.spawn(http::serve(health_port, health.clone().routes(), None, replica.closing.clone()));
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    };
    let mut stop = std::pin::pin!(stop);
    let leases = &replica.owners.election.leases;
    tokio::select! {
        _ = async { tokio::join!(replica.index.filled(), leases.filled(), replica.certificates.issued()) } => {}
        () = &mut stop => return Ok(()),
    }

    tracing::info!(version = env!("CARGO_PKG_VERSION"), "serving");
    replica.serve_webhook(&mut tasks)?;
    replica.serve_hooks(&mut tasks)?;
    replica.serve_streams(&mut tasks)?;
    health.is_ready.store(true, Ordering::Relaxed);
    let (manager, mut outcome) = (Arc::new(replica.manager(&mut tasks)), Ok(()));
    let stop = async {
        tokio::select! {
            () = stop => {}
            ended = tasks.join_next() => outcome = Err(anyhow::anyhow!("a task of the controller ended: {ended:?}")),
        }
    };
    ownership::run(replica.client.clone(), replica.events.clone(), replica.owners.clone(), manager, stop).await;
    tokio::join!(replica.closing.finish(), replica.events.flush());
    outcome
}

/// A large build or a burst of connections would otherwise stay resident.
async fn release_memory() {
    loop {
        tokio::time::sleep(RELEASE_MEMORY_EVERY).await;
        drop(tokio::task::spawn_blocking(crate::memory::release_unused).await);
    }
}

/// What more than one part uses.
struct Replica {
    settings: Arc<Settings>,
    client: Client,
    index: Index,
    pod_watches: Arc<PodWatches>,
    tables: Arc<Tables>,
    sidecars: Arc<Sidecars>,
    certificates: Certificates,
    contents: Arc<Contents>,
    owners: Owners,
    events: Events,
    activity: Arc<Activity>,
    metrics: Arc<Metrics>,
    closing: Closing,
}

impl Replica {
    /// Starts to fill the caches.
    fn start(client: Client, settings: Settings, tasks: &mut JoinSet<()>) -> Self {
        let (index, certificates) = (Index::default(), Certificates::default());
        let (lease, address) = (Key::new(&settings.namespace, NAME), settings.address().to_string());
        let election = Arc::new(Election::new(client.clone(), lease, settings.pod_name.clone(), address));
        let owners = Owners {
            election: election.clone(),
            pod_name: settings.pod_name.clone(),
            sets: index.sets.clone(),
            repositories: index.repositories.clone(),
            notifiers: index.notifiers.clone(),
            trusts: index.trusts.clone(),
        };
        let activity = Arc::<Activity>::default();
        let (events, publisher) = Events::new(client.clone(), &settings.pod_name, activity.clone());
        let issuer = Issuer {
            client: client.clone(),
            certificates: certificates.clone(),
            namespace: settings.namespace.clone(),
            host: settings.host(),
            rotation: settings.rotation,
        };
        tasks.spawn(publisher);
        tasks.spawn(issuer.run());
        tasks.spawn(index.clone().follow(client.clone(), settings.meshes.clone()));
        tasks.spawn(async move { election.follow().await });
        tasks.spawn(release_memory());
        let store = Store::new(client.clone(), settings.limits);
        Self {
            sidecars: index.sidecars(settings.sidecar(), settings.limits),
            contents: Arc::new(Contents::new(
                store,
                index.credentials.clone(),
                index.revisions.clone(),
                settings.limits,
            )),
            settings: Arc::new(settings),
            pod_watches: Arc::new(PodWatches::new(client.clone(), index.sets.clone())),
            tables: Arc::default(),
            client,
            index,
            certificates,
            owners,
            events,
            activity,
            metrics: Arc::default(),
            closing: Closing::default(),
        }
    }

    fn listen(&self, port: u16, caps: Caps) -> anyhow::Result<Port> {
        Port::open(self.settings.pod_ip, port, caps)
    }

    fn health(&self) -> Health {
        Health {
            index: self.index.clone(),
            tables: self.tables.clone(),
            owners: self.owners.clone(),
            certificates: self.certificates.clone(),
            metrics: self.metrics.clone(),
            is_ready: AtomicBool::new(false),
        }
    }

    fn serve_webhook(&self, tasks: &mut JoinSet<()>) -> anyhow::Result<()> {
        let webhook = Webhook {
            client: self.client.clone(),
            sets: self.index.sets.clone(),
            injector: Injector { sidecars: self.sidecars.clone(), revisions: self.index.revisions.clone() },
            refusals: Arc::default(),
            certificates: self.certificates.clone(),
            owners: self.owners.clone(),
            metrics: self.metrics.clone(),
            namespace: self.settings.namespace.clone(),
        };
        let reporter = RefusalReporter {
            client: self.client.clone(),
            refusals: webhook.refusals.clone(),
            injector: webhook.injector.clone(),
            sets: self.index.sets.clone(),
            pod_watches: self.pod_watches.clone(),
        };
        let (port, tls) = (self.listen(self.settings.ports.webhook_port, WEBHOOK_CAPS)?, self.certificates.acceptor()?);
        tasks.spawn(http::serve(port, webhook.routes(), Some(tls), self.closing.clone()));
        tasks.spawn(reporter.run());
        Ok(())
    }

    fn serve_hooks(&self, tasks: &mut JoinSet<()>) -> anyhow::Result<()> {
        let receiver = Arc::new(Receiver {
            client: self.client.clone(),
            repositories: self.index.repositories.clone(),
            credentials: self.index.credentials.clone(),
            owners: self.owners.clone(),
            metrics: self.metrics.clone(),
            max_hook_size: self.settings.max_hook_size,
            to_relay: Changes::default(),
        });
        let port = self.listen(self.settings.ports.hooks_port, HOOKS_CAPS)?;
        tasks.spawn(http::serve(port, receiver.clone().routes(), None, self.closing.clone()));
        tasks.spawn(receiver.relay());
        Ok(())
    }

    fn serve_streams(&self, tasks: &mut JoinSet<()>) -> anyhow::Result<()> {
        let server = Server {
            tls: self.certificates.acceptor()?,
            authenticator: Authenticator::new(self.client.clone(), self.metrics.clone()),
            connections: Connections::new(
                self.contents.clone(),
                VariablesWriter::new(self.client.clone(), self.metrics.clone()),
                self.metrics.clone(),
            ),
            router: Router { owners: self.owners.clone(), tables: self.tables.clone() },
            sets: self.index.sets.clone(),
            pod_watches: self.pod_watches.clone(),
            latest: LatestStreams::default(),
            events: self.events.clone(),
        };
        tasks.spawn(server.serve(self.listen(self.settings.ports.stream_port, STREAM_CAPS)?));
        Ok(())
    }

    fn manager(&self, tasks: &mut JoinSet<()>) -> Manager {
        let (found, service_address) = watch::channel(Default::default());
        tasks.spawn(look_up_service(self.settings.host(), found));
        Manager {
            settings: self.settings.clone(),
            client: self.client.clone(),
            index: self.index.clone(),
            owners: self.owners.clone(),
            sidecars: self.sidecars.clone(),
            certificates: self.certificates.clone(),
            contents: self.contents.clone(),
            events: self.events.clone(),
            metrics: self.metrics.clone(),
            limiters: Limiters::new(&self.settings.limits, self.activity.clone()),
            pod_watches: self.pod_watches.clone(),
            tables: self.tables.clone(),
            service_address,
        }
    }
}
