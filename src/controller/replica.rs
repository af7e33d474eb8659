//! One replica: gives each part what it uses, and starts them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context as _;
use kube::{Api, Client};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::admission::{Certificates, Injector, Issuer, RefusalReporter, Webhook};
use super::delivery::{Authenticator, Connections, Contents, Owner, Owners, Server};
use super::health::Health;
use super::http::{self, Closing};
use super::index::{Index, Pods, Sidecars};
use super::metrics::Metrics;
use super::receiver::Receiver;
use super::reconcile::{Limiters, Manager, clear_repository_cache};
use super::settings::{NAME, Rotation, Settings};
use crate::k8s::{Changes, Election, Events, Key};
use crate::store::Store;

/// Longer than a watch lasts, so it ends only one that has gone silent.
const READ_TIMEOUT: Duration = Duration::from_secs(310);
const RELEASE_MEMORY_EVERY: Duration = Duration::from_secs(10);

/// Runs until SIGTERM, and then hands the Lease over.
pub async fn run(mut settings: Settings) -> anyhow::Result<()> {
    settings.allowed_git_hosts.retain(|host| !host.trim().is_empty());
    let Rotation { ca_lifetime, ca_overlap } = settings.rotation;
    anyhow::ensure!(ca_lifetime.0 / 6 >= ca_overlap.0, "--ca-lifetime must be at least six times --ca-overlap");
    let mut terminate = signal(SignalKind::terminate())?;
    let mut config = kube::Config::infer().await.context("cannot find a cluster")?;
    config.read_timeout = Some(READ_TIMEOUT);
    // Each caller knows better when to try again. A refused eviction, for one, is a 429.
    config.default_retry = false;
    clear_repository_cache(&settings.cache_dir)?;

    let mut tasks = JoinSet::new();
    let replica = Replica::start(config.try_into()?, settings, &mut tasks);
    let health = Arc::new(replica.health());
    let health_port = replica.listen(replica.settings.ports.health_port)?;
    tasks.spawn(http::serve(health_port, health.clone().routes(), None, replica.closing.clone()));
    let election = Election {
        client: replica.client.clone(),
        lease: Key::new(&replica.settings.namespace, NAME),
        pod_name: replica.settings.pod_name.clone(),
        address: replica.settings.address().to_string(),
        fence: Default::default(),
    };
    let serve = async {
        tokio::join!(replica.index.filled(), replica.pods.filled(), replica.certificates.issued());
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "serving");
        replica.serve_webhook(&mut tasks)?;
        replica.serve_hooks(&mut tasks)?;
        replica.serve_streams(&mut tasks)?;
        health.is_ready.store(true, Ordering::Relaxed);
        let follow = |leader: Option<&String>| {
            replica.owners.set(leader.map_or(Owner::Vacant, |address| Owner::Other { address: address.clone() }));
        };
        let lead = async |fence| replica.manager().run(replica.pods.clone(), fence, &replica.owners).await;
        tokio::select! {
            () = election.contend(follow, lead) => anyhow::bail!("the election ended"),
            ended = tasks.join_next() => anyhow::bail!("a task of the controller ended: {ended:?}"),
        }
    };
    let outcome = tokio::select! {
        failure = serve => failure,
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    replica.owners.set(Owner::Vacant);
    tokio::join!(election.release(), replica.closing.finish());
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
    pods: Arc<Pods>,
    sidecars: Arc<Sidecars>,
    certificates: Certificates,
    contents: Arc<Contents>,
    owners: Owners,
    events: Events,
    metrics: Arc<Metrics>,
    closing: Closing,
}

impl Replica {
    /// Starts to fill the caches.
    fn start(client: Client, settings: Settings, tasks: &mut JoinSet<()>) -> Self {
        let (index, pods, certificates) = (Index::default(), Arc::<Pods>::default(), Certificates::default());
        let (events, publisher) = Events::new(client.clone(), &settings.pod_name);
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
        tasks.spawn({
            let (pods, sets, api) = (pods.clone(), index.sets.clone(), Api::all(client.clone()));
            async move { pods.follow(api, &sets).await }
        });
        tasks.spawn(release_memory());
        let store = Store::new(client.clone(), settings.limits);
        Self {
            sidecars: index.sidecars(settings.sidecar(), settings.limits),
            contents: Arc::new(Contents::new(store, index.credentials.clone(), settings.limits)),
            settings: Arc::new(settings),
            client,
            index,
            pods,
            certificates,
            owners: Owners::default(),
            events,
            metrics: Arc::default(),
            closing: Closing::default(),
        }
    }

    fn listen(&self, port: u16) -> anyhow::Result<TcpListener> {
        http::listen(self.settings.pod_ip, port)
    }

    fn health(&self) -> Health {
        Health {
            index: self.index.clone(),
            pods: self.pods.clone(),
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
            pods: self.pods.clone(),
        };
        let (port, tls) = (self.listen(self.settings.ports.webhook_port)?, self.certificates.acceptor()?);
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
        let port = self.listen(self.settings.ports.hooks_port)?;
        tasks.spawn(http::serve(port, receiver.clone().routes(), None, self.closing.clone()));
        tasks.spawn(receiver.relay());
        Ok(())
    }

    fn serve_streams(&self, tasks: &mut JoinSet<()>) -> anyhow::Result<()> {
        let server = Server {
            tls: self.certificates.acceptor()?,
            authenticator: Authenticator::new(self.client.clone()),
            connections: Connections::new(self.contents.clone(), self.metrics.clone()),
            owners: self.owners.clone(),
            sets: self.index.sets.clone(),
            pods: self.pods.clone(),
            events: self.events.clone(),
        };
        tasks.spawn(server.serve(self.listen(self.settings.ports.stream_port)?));
        Ok(())
    }

    fn manager(&self) -> Manager {
        Manager {
            settings: self.settings.clone(),
            client: self.client.clone(),
            index: self.index.clone(),
            sidecars: self.sidecars.clone(),
            certificates: self.certificates.clone(),
            contents: self.contents.clone(),
            events: self.events.clone(),
            metrics: self.metrics.clone(),
            limiters: Limiters::default(),
        }
    }
}
