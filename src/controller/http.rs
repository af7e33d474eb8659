//! Serves HTTP on a port, with deadlines.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header::{CONNECTION, HeaderValue};
use axum::middleware::map_response_with_state;
use axum::response::Response;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::listener::{HANDSHAKE_TIMEOUT, Port};

/// It also ends idle connections. The API server's client keeps one for 90 s, and must be the one to close it, or
/// a review could be sent into a closing socket.
const WEBHOOK_HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const HEADER_TIMEOUT: Duration = Duration::from_secs(15);
const CLOSING_TIMEOUT: Duration = Duration::from_secs(3);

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

pub async fn serve(port: Port, routes: Router, tls: Option<TlsAcceptor>, closing: Closing) {
    let routes = routes.layer(map_response_with_state(closing.begun.clone(), close_when_ending));
    port.serve(move |socket, permit| {
        let (routes, tls) = (routes.clone(), tls.clone());
        closing.connections.track_future(async move {
            match tls {
                None => answer(socket, routes, HEADER_TIMEOUT).await,
                Some(tls) => {
                    if let Ok(Ok(socket)) = timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
                        answer(socket, routes, WEBHOOK_HEADER_TIMEOUT).await;
                    }
                }
            }
            drop(permit);
        })
    })
    .await;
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
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::controller::listener::Caps;

    #[tokio::test]
    async fn an_idle_connection_takes_one_more_request_while_closing() {
        const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n";
        let (listener, closing) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Closing::default());
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let port = Port::of(listener, Caps { all: 1, per_peer: 1, waiting: 0 });
        tokio::spawn(serve(port, Router::new().route("/", axum::routing::get(|| async {})), None, closing.clone()));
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
