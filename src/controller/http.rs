//! Accepting connections, within bounds.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use axum::extract::State;
use axum::http::header::{CONNECTION, HeaderValue};
use axum::middleware::map_response_with_state;
use axum::response::Response;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// All the reloaders of a replica return at once. One that the kernel drops waits out a timeout and its back-off.
const BACKLOG: u32 = 2048;
const MAX_CONNECTIONS: usize = 1024;
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// It also ends idle connections. The API server's client keeps one for 90 s, and must be the one to close it, or
/// a review could be sent into a closing socket.
const WEBHOOK_HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const HEADER_TIMEOUT: Duration = Duration::from_secs(15);
const CLOSING_TIMEOUT: Duration = Duration::from_secs(3);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// On every address of the family of `own`.
pub fn listen(own: IpAddr, port: u16) -> anyhow::Result<TcpListener> {
    let bind = || {
        let (socket, any) = match own {
            IpAddr::V4(_) => (TcpSocket::new_v4()?, IpAddr::from(Ipv4Addr::UNSPECIFIED)),
            IpAddr::V6(_) => (TcpSocket::new_v6()?, IpAddr::from(Ipv6Addr::UNSPECIFIED)),
        };
        socket.set_reuseaddr(true)?;
        socket.bind(SocketAddr::new(any, port))?;
        socket.listen(BACKLOG)
    };
    bind().with_context(|| format!("cannot listen on port {port}; choose another in the chart's `ports`"))
}

/// The next connection, once one of the `slots` is free.
pub async fn accept(listener: &TcpListener, slots: &Arc<Semaphore>) -> (TcpStream, OwnedSemaphorePermit) {
    loop {
        let slot = slots.clone().acquire_owned().await;
        match (listener.accept().await, slot) {
            (Ok((socket, _)), Ok(slot)) if socket.set_nodelay(true).is_ok() => return (socket, slot),
            (Err(error), _) => tracing::warn!(%error, "cannot accept a connection"),
            _ => {}
        }
        tokio::time::sleep(ACCEPT_RETRY).await;
    }
}

/// The API server keeps using its connections to a replica that has left the Service, and does not retry a review that
/// meets a closing one. So each is ended by its next answer, and only those that stay unused are cut.
#[derive(Clone, Default)]
pub struct Closing {
    begun: CancellationToken,
    connections: TaskTracker,
}

impl Closing {
    pub async fn finish(&self) {
        self.begun.cancel();
        self.connections.close();
        drop(timeout(CLOSING_TIMEOUT, self.connections.wait()).await);
    }
}

async fn close_when_ending(State(closing): State<CancellationToken>, mut response: Response) -> Response {
    if closing.is_cancelled() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

pub async fn serve(listener: TcpListener, routes: Router, tls: Option<TlsAcceptor>, closing: Closing) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let routes = routes.layer(map_response_with_state(closing.begun.clone(), close_when_ending));
    loop {
        let (socket, slot) = accept(&listener, &slots).await;
        let (routes, tls) = (routes.clone(), tls.clone());
        closing.connections.spawn(async move {
            match tls {
                None => answer(socket, routes, HEADER_TIMEOUT).await,
                Some(tls) => {
                    if let Ok(Ok(socket)) = timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
                        answer(socket, routes, WEBHOOK_HEADER_TIMEOUT).await;
                    }
                }
            }
            drop(slot);
        });
    }
}

async fn answer(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
    header_timeout: Duration,
) {
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(header_timeout);
    if let Err(error) = server.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes)).await {
        tracing::debug!(%error, "a connection ended");
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn an_idle_connection_takes_one_more_request_while_closing() {
        const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n";
        let (listener, closing) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Closing::default());
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        tokio::spawn(serve(listener, Router::new().route("/", axum::routing::get(|| async {})), None, closing.clone()));
        client.write_all(REQUEST).await.unwrap();
        assert_ne!(client.read(&mut [0; 1024]).await.unwrap(), 0);

        assert!(closing.finish().now_or_never().is_none());
        tokio::task::yield_now().await;

        client.write_all(REQUEST).await.unwrap();
        let mut last = String::new();
        client.read_to_string(&mut last).await.unwrap();
        assert!(last.starts_with("HTTP/1.1 200") && last.contains("connection: close"), "{last}");
    }
}
