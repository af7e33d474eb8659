//! The controller's end of the reloaders' streams.

mod auth;
mod connection;
mod session;

use std::sync::Arc;

use anyhow::{Context as _, bail};
use bytes::BytesMut;
use futures::{SinkExt, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::codec::Framed;

use self::session::Session;
use super::context::Context;
use super::http::{HANDSHAKE_TIMEOUT, accept};
use super::lease::Leadership;
use crate::protocol::{Codec, Frame, SILENCE, ToController, ToReloader, VERSION};

/// Streams that have not shown a valid token yet. Those that have are bounded by the pods: one each.
const MAX_STRANGERS: usize = 512;
const USUAL_FRAME_BYTES: usize = 1024;
const MAX_REVIEWS: usize = 32;
const MAX_TRANSFERS: usize = 128;

type Stream = Framed<TlsStream<TcpStream>, Codec<ToController>>;

struct Server {
    context: Arc<Context>,
    tls: TlsAcceptor,
    reviews: Semaphore,
    transfers: Semaphore,
}

pub async fn serve(listener: TcpListener, context: Arc<Context>, tls: TlsAcceptor) {
    let server = Arc::new(Server {
        context,
        tls,
        reviews: Semaphore::new(MAX_REVIEWS),
        transfers: Semaphore::new(MAX_TRANSFERS),
    });
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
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

async fn send(stream: &mut Stream, frame: Frame<ToReloader>) -> anyhow::Result<()> {
    timeout(SILENCE, stream.send(frame)).await.context("the reloader does not read")??;
    // Or each stream would keep room for the largest piece that it ever sent.
    *stream.write_buffer_mut() = BytesMut::new();
    Ok(())
}

async fn refuse(stream: &mut Stream, message: String) -> anyhow::Result<()> {
    send(stream, Frame::Message(ToReloader::Refused { message })).await
}

impl Server {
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
        let mut leadership = self.context.leadership.subscribe();
        let term = match leadership.borrow_and_update().clone() {
            Leadership::Mine(term) => Ok(Some(term)),
            Leadership::Other { address } if !leader_unreachable => Err(address),
            _ => Ok(None),
        };
        let term = match term {
            Ok(term) => term,
            Err(address) => return send(&mut stream, Frame::Message(ToReloader::Redirect { address })).await,
        };
        let pod = match Box::pin(auth::identify(&self.context, &self.reviews, token)).await {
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
            self.context.events.emit(pod.reference(), true, "ReloaderError", &format!("set {set}: {error}"));
        }
        let session = Session::open(self.context.clone(), term, &pod, sets);
        send(&mut stream, Frame::Message(ToReloader::Welcome)).await?;
        tokio::select! {
            ended = connection::converse(&mut stream, session, &self.transfers) => ended,
            _ = leadership.changed() => Ok(()),
        }
    }
}
