//! Accepts reloaders' streams: the greeting, the way to the leader, and the pod's identity.

use std::sync::Arc;

use anyhow::{Context as _, bail};
use futures::StreamExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::codec::Framed;

use super::auth::Authenticator;
use super::connection::{Connections, Socket, send};
use super::owners::{Owner, Owners};
use super::session::Session;
use crate::controller::http::{HANDSHAKE_TIMEOUT, accept};
use crate::controller::index::{Pods, Sets};
use crate::k8s::Events;
use crate::protocol::{Codec, Frame, ToController, ToReloader, VERSION};

/// Streams that have not shown a valid token yet. Those that have are bounded by the pods: one each.
const MAX_STRANGERS: usize = 512;
const USUAL_FRAME_BYTES: usize = 1024;

pub struct Server {
    pub tls: TlsAcceptor,
    pub authenticator: Authenticator,
    pub connections: Connections,
    pub owners: Owners,
    pub sets: Arc<Sets>,
    pub pods: Arc<Pods>,
    pub events: Events,
}

async fn refuse(stream: &mut Socket, message: String) -> anyhow::Result<()> {
    send(stream, Frame::Message(ToReloader::Refused { message })).await
}

impl Server {
    pub async fn serve(self, listener: TcpListener) {
        let (server, strangers) = (Arc::new(self), Arc::new(Semaphore::new(MAX_STRANGERS)));
        loop {
            let (socket, slot) = accept(&listener, &strangers).await;
            let server = server.clone();
            tokio::spawn(async move {
                if let Err(error) = server.attend(socket, slot).await {
                    tracing::debug!("a stream ended: {error:#}");
                }
            });
        }
    }

    async fn attend(&self, socket: TcpStream, stranger: OwnedSemaphorePermit) -> anyhow::Result<()> {
        let socket = Box::pin(timeout(HANDSHAKE_TIMEOUT, self.tls.accept(socket))).await??;
        let mut stream = Framed::with_capacity(socket, Codec::default(), USUAL_FRAME_BYTES);
        let hello = timeout(HANDSHAKE_TIMEOUT, stream.next()).await?.context("no greeting")??;
        let Frame::Message(ToController::Hello { version, token, mut sets, leader_unreachable }) = hello else {
            bail!("no greeting")
        };
        if version > VERSION {
            let message = format!("it speaks protocol {version} and the controller {VERSION}; upgrade the controller");
            return refuse(&mut stream, message).await;
        }
        let mut owners = self.owners.watch();
        let owner = owners.borrow_and_update().clone();
        let table = match owner {
            Owner::This(table) => Some(table),
            Owner::Other { address } if !leader_unreachable => {
                return send(&mut stream, Frame::Message(ToReloader::Redirect { address })).await;
            }
            _ => None,
        };
        let pod = match Box::pin(self.authenticator.identify(&self.pods, token)).await {
            Ok(pod) => pod,
            Err(message) => return refuse(&mut stream, message).await,
        };
        sets.retain(|set, _| pod.injection.carries(set));
        if sets.is_empty() {
            let message = format!("pod {} was not injected with any of the sets that it asks for", pod.key);
            return refuse(&mut stream, message).await;
        }
        drop(stranger);
        for (set, error) in sets.iter().filter_map(|(set, set_report)| Some((set, set_report.report.error.as_ref()?))) {
            // The first desired state may cure it before the pod's annotation is written.
            self.events.warning(pod.reference(), "ReloaderError", &format!("set {set}: {error}"));
        }
        let session = Session::open(self.sets.clone(), self.pods.clone(), table, &pod, sets);
        send(&mut stream, Frame::Message(ToReloader::Welcome)).await?;
        tokio::select! {
            ended = self.connections.converse(&mut stream, session) => ended,
            _ = owners.changed() => Ok(()),
        }
    }
}
