//! Accepts reloaders' streams: the greeting, the pod's identity, and the way to its namespace's owner.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::codec::Framed;

use super::auth::Authenticator;
use super::connection::{Connections, Socket, send};
use super::routing::{Caller, Route, Router};
use super::session::Session;
use super::table::SessionTable;
use super::token::BoundPod;
use crate::api::Reason;
use crate::controller::index::{PodInfo, PodWatches, Pods, Sets};
use crate::controller::listener::{HANDSHAKE_TIMEOUT, Port};
use crate::k8s::{Events, Listener, Permit};
use crate::protocol::{Codec, Frame, SetReport, ToController, ToReloader, VERSION};

const USUAL_FRAME_BYTES: usize = 1024;
/// How long the cache may take to show a new pod.
const POD_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Server {
    pub tls: TlsAcceptor,
    pub authenticator: Authenticator,
    pub router: Router,
    pub connections: Connections,
    pub sets: Arc<Sets>,
    pub pod_watches: Arc<PodWatches>,
    pub events: Events,
    pub latest: LatestStreams,
}

/// By the pod's uid, what ends its stream when it opens another.
#[derive(Default)]
pub struct LatestStreams(Mutex<HashMap<String, Weak<Notify>>>);

impl LatestStreams {
    fn replace(&self, uid: &str) -> Arc<Notify> {
        let (replaced, mut all) = (Arc::new(Notify::new()), self.0.lock());
        if all.len() == all.capacity() {
            all.retain(|_, stream| stream.strong_count() > 0);
            let open = all.len();
            all.reserve(open);
        }
        all.insert(uid.to_owned(), Arc::downgrade(&replaced)).and_then(|it| it.upgrade()).inspect(|it| it.notify_one());
        replaced
    }
}

struct Greeting {
    pod: BoundPod,
    set_reports: BTreeMap<String, SetReport>,
    caller: Caller,
}

async fn refuse(stream: &mut Socket, message: String) -> anyhow::Result<()> {
    send(stream, Frame::Message(ToReloader::Refused { message })).await
}

impl Server {
    pub async fn serve(self, port: Port) {
        let server = Arc::new(self);
        let attending = server.clone();
        let accept = port.serve(move |socket, permit| {
            let server = attending.clone();
            async move {
                if let Err(error) = server.attend(socket, permit).await {
                    tracing::debug!("a stream ended: {error:#}");
                }
            }
        });
        tokio::join!(server.authenticator.follow_keys(), accept);
    }

    /// The port counts a stream until it has shown a valid token. From then on the pods bound them: one each.
    async fn attend(&self, socket: TcpStream, permit: Permit) -> anyhow::Result<()> {
        let socket = Box::pin(timeout(HANDSHAKE_TIMEOUT, self.tls.accept(socket))).await??;
        let mut stream = Framed::with_capacity(socket, Codec::default(), USUAL_FRAME_BYTES);
        let greeting = match Box::pin(self.greeting(&mut stream)).await? {
            Ok(greeting) => greeting,
            Err(message) => return refuse(&mut stream, message).await,
        };
        let replaced = self.latest.replace(&greeting.pod.uid);
        drop(permit);
        tokio::select! {
            ended = self.answer(&mut stream, greeting) => ended,
            () = replaced.notified() => bail!("the pod has opened another"),
        }
    }

    /// The inner error is told to the peer.
    async fn greeting(&self, stream: &mut Socket) -> anyhow::Result<Result<Greeting, String>> {
        let hello = timeout(HANDSHAKE_TIMEOUT, stream.next()).await?.context("no greeting")??;
        let Frame::Message(ToController::Hello { version, token, sets, owner_unreachable }) = hello else {
            bail!("no greeting")
        };
        if version > VERSION {
            return Ok(Err(format!(
                "it speaks protocol {version} and the controller {VERSION}; upgrade the controller"
            )));
        }
        let caller = if owner_unreachable {
            Caller::TurnedAway
        } else if sets.values().all(|set_report| set_report.report.active.is_some()) {
            Caller::Running
        } else {
            Caller::Starting
        };
        Ok(self.authenticator.identify(token).await.map(|pod| Greeting { pod, set_reports: sets, caller }))
    }

    async fn answer(&self, stream: &mut Socket, greeting: Greeting) -> anyhow::Result<()> {
        let namespace = greeting.pod.key.namespace.clone();
        match Box::pin(self.router.route(&namespace, greeting.caller)).await {
            Route::Redirect(address) => send(stream, Frame::Message(ToReloader::Redirect { address })).await,
            Route::Refuse(why) => refuse(stream, why.to_owned()).await,
            Route::Here(table) => tokio::select! {
                ended = self.serve_pod(stream, greeting, &table.pods, Some(table.clone())) => ended,
                () = table.closed.cancelled() => Ok(()),
            },
            Route::Standby => Box::pin(self.stand_by(stream, greeting, &namespace)).await,
        }
    }

    async fn stand_by(&self, stream: &mut Socket, greeting: Greeting, namespace: &str) -> anyhow::Result<()> {
        let watch = self.pod_watches.shared(Some(namespace));
        tokio::select! {
            ended = self.serve_pod(stream, greeting, &watch.pods, None) => ended,
            () = self.router.new_owner(namespace) => Ok(()),
        }
    }

    async fn serve_pod(
        &self,
        stream: &mut Socket,
        Greeting { pod, mut set_reports, .. }: Greeting,
        pods: &Arc<Pods>,
        table: Option<Arc<SessionTable>>,
    ) -> anyhow::Result<()> {
        let Ok(pod) = timeout(POD_TIMEOUT, find(pods, &pod)).await else {
            let why = if pods.is_filled() { "is gone" } else { "cannot be looked up now" };
            return refuse(stream, format!("pod {} {why}", pod.key)).await;
        };
        set_reports.retain(|set, _| pod.injection.carries(set));
        if set_reports.is_empty() {
            let message = format!("pod {} was not injected with any of the sets that it asks for", pod.key);
            return refuse(stream, message).await;
        }
        for (set, error) in set_reports.iter().filter_map(|(set, it)| Some((set, it.report.error.as_ref()?))) {
            // The first desired state may cure it before the pod's annotation is written.
            self.events.warning(pod.reference(), Reason::ReloaderError, &format!("set {set}: {error}"));
        }
        let session = Session::open(self.sets.clone(), pods.clone(), table, &pod, set_reports);
        drop(pod);
        send(stream, Frame::Message(ToReloader::Welcome)).await?;
        self.connections.converse(stream, session).await
    }
}

/// A token outlives its pod, and another may have the name by now.
async fn find(pods: &Pods, bound: &BoundPod) -> Arc<PodInfo> {
    let listener = Listener::to(&bound.key, &[&pods.changed]);
    loop {
        match pods.get(&bound.key).filter(|pod| pod.uid == bound.uid) {
            Some(pod) => return pod,
            None => listener.wait().await,
        }
    }
}
