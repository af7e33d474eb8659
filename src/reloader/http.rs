//! Requests to the app on localhost, and load strategy `HTTP`, which asks it to reread its files.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http1::Builder;
use hyper::header::{CONTENT_LENGTH, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::backoff::Backoff;
use super::tls;
use crate::api::Scheme;
use crate::protocol::HttpCall;

const MAX_BODY_BYTES: usize = 2048;
/// For the head of an answer, and for each piece of its body.
const MAX_BUFFER_BYTES: usize = 128 << 10;
const WITHHELD: &str = "its body is withheld, since it may quote decrypted files; see the app's log";

/// The error is the app's refusal in its own words, or what kept it from answering until the deadline.
/// An app may quote its files, so its words are withheld if they were `decrypted`.
/// `is_busy` hears of each attempt that will be made again.
pub async fn reload(call: &HttpCall, decrypted: bool, mut is_busy: impl FnMut(&str)) -> Result<(), String> {
    let deadline = Instant::now() + call.deadline.0;
    let target = describe(call);
    let mut backoff = Backoff::default();
    loop {
        let request = request(call).map_err(|error| format!("{target} is not a valid request: {error}"))?;
        let failure = match timeout(call.timeout.0, exchange(call, request)).await {
            Ok(Ok((status, _))) if status.is_success() => return Ok(()),
            Ok(Ok((status, body))) => {
                let words = if decrypted { WITHHELD.to_owned() } else { redact(&body, call) };
                let answer = format!("{target} answered {status}: {words}");
                if !matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
                    return Err(answer);
                }
                answer
            }
            Ok(Err(error)) => format!("{target} on port {} failed: {error:#}", call.port),
            Err(_) => format!("{target} gave no answer in {}", call.timeout),
        };
        if Instant::now() >= deadline {
            return Err(failure);
        }
        is_busy(&failure);
        backoff.wait().await;
    }
}

/// Without its query, which may hold a secret.
pub fn describe(call: &HttpCall) -> String {
    format!("{} {}", call.method, call.path.split('?').next().unwrap_or_default())
}

/// Some servers echo a credential that they refuse, whole or without its scheme.
fn redact(body: &[u8], call: &HttpCall) -> String {
    let words =
        call.headers.iter().filter_map(|(_, value)| value.split_whitespace().last()).filter(|word| word.len() >= 6);
    words.fold(String::from_utf8_lossy(body).into_owned(), |text, word| text.replace(word, "***"))
}

pub fn request(call: &HttpCall) -> Result<Request<Empty<Bytes>>, hyper::http::Error> {
    let mut builder = Request::builder().method(call.method.as_str()).uri(&call.path).header(CONTENT_LENGTH, 0);
    if !call.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(HOST.as_str())) {
        builder = builder.header(HOST, format!("localhost:{}", call.port));
    }
    call.headers.iter().fold(builder, |builder, (name, value)| builder.header(name, value)).body(Empty::new())
}

/// The status, and the start of the body of a refusal.
async fn exchange(call: &HttpCall, request: Request<Empty<Bytes>>) -> anyhow::Result<(StatusCode, Vec<u8>)> {
    let (mut response, mut body) = (send(call, request).await?, Vec::new());
    while !response.status.is_success()
        && body.len() < MAX_BODY_BYTES
        && let Ok(Some(piece)) = response.next_piece().await
    {
        body.extend(piece);
    }
    Ok((response.status, body))
}

/// Dropping it closes the connection.
pub struct Response {
    pub status: StatusCode,
    body: Incoming,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Response {
    pub async fn next_piece(&mut self) -> hyper::Result<Option<Bytes>> {
        Ok(self.body.frame().await.transpose()?.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

pub async fn send(call: &HttpCall, request: Request<Empty<Bytes>>) -> anyhow::Result<Response> {
    let socket = match TcpStream::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, call.port))).await {
        Ok(socket) => socket,
        Err(error) => {
            TcpStream::connect(SocketAddr::from((Ipv6Addr::LOCALHOST, call.port))).await.map_err(|_| error)?
        }
    };
    match call.scheme {
        Scheme::Http => send_over(socket, request).await,
        Scheme::Https => {
            send_over(tls::for_localhost()?.connect("localhost".try_into()?, socket).await?, request).await
        }
    }
}

async fn send_over(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Empty<Bytes>>,
) -> anyhow::Result<Response> {
    let (mut sender, connection) =
        Builder::new().max_buf_size(MAX_BUFFER_BYTES).handshake(TokioIo::new(socket)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let response = sender.send_request(request).await.context("no answer")?;
    Ok(Response { status: response.status(), body: response.into_body(), _connection })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::api::Duration;

    /// Serves these statuses in turn, and then the last for ever.
    async fn app(statuses: &'static [u16]) -> (HttpCall, Arc<AtomicUsize>) {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let handler = move |headers: hyper::HeaderMap| async move {
            let status = statuses[counter.fetch_add(1, Ordering::SeqCst).min(statuses.len() - 1)];
            (StatusCode::from_u16(status).unwrap(), format!("bad rule; you sent {:?}", headers["authorization"]))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let call = HttpCall {
            scheme: Scheme::Http,
            port: listener.local_addr().unwrap().port(),
            method: "POST".into(),
            path: "/reload?key=hidden".into(),
            headers: vec![("Authorization".into(), "Bearer hunter2".into())],
            timeout: Duration::from_secs(30),
            deadline: Duration::from_secs(60),
        };
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/reload", axum::routing::post(handler))).into_future(),
        );
        (call, calls)
    }

    #[tokio::test]
    async fn a_busy_app_is_asked_again() {
        let (call, calls) = app(&[503, 429, 204]).await;
        let mut heard = Vec::new();
        assert_eq!(reload(&call, false, |failure| heard.push(failure.to_owned())).await, Ok(()));
        assert!(heard.len() == 2 && heard[0].contains("503") && heard[1].contains("429"), "{heard:?}");
        assert_eq!(calls.load(Ordering::SeqCst), 3);
    }

    #[tokio::test]
    async fn a_refusal_is_final_and_gives_the_apps_words_without_secrets() {
        let (call, calls) = app(&[500, 200]).await;
        let refusal = reload(&call, false, |_| {}).await.unwrap_err();
        assert_eq!(refusal, r#"POST /reload answered 500 Internal Server Error: bad rule; you sent "Bearer ***""#);
        assert_eq!(calls.load(Ordering::SeqCst), 1);
    }

    #[tokio::test]
    async fn a_refusal_of_decrypted_files_gives_only_its_status() {
        let refusal = reload(&app(&[400]).await.0, true, |_| {}).await.unwrap_err();
        assert!(refusal.contains("400 Bad Request") && !refusal.contains("bad rule"), "{refusal}");
    }

    #[tokio::test]
    async fn an_app_that_stays_busy_fails_at_the_deadline() {
        let (call, _) = app(&[503]).await;
        let refusal =
            reload(&HttpCall { deadline: "300ms".parse().unwrap(), ..call }, false, |_| {}).await.unwrap_err();
        assert!(refusal.contains("503"), "{refusal}");
    }
}
