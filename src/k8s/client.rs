//! The controller's connection to the API server.

use std::time::Duration;

use hyper::{Method, Request};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

/// Longer than a watch lasts, so it ends only one that has gone silent.
const READ_TIMEOUT: Duration = Duration::from_secs(310);
/// Shorter than the time from when a replica stops writing until another may take over. The kernel would otherwise
/// send a request for minutes after its caller gave up, and deliver an old owner's write when a partition ends.
const UNACKNOWLEDGED_WRITE: Duration = Duration::from_secs(4);
/// A watch sends nothing, so only keep-alives show that it is cut off. It would otherwise pass for current.
const UNACKNOWLEDGED_READ: Duration = Duration::from_secs(9);
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const KEEP_ALIVE_RETRY: Duration = Duration::from_secs(2);

pub fn connect(mut config: Config) -> Result<Client, kube::Error> {
    // A proxy acknowledges what it has not passed on, so the socket options would not help.
    if config.proxy_url.is_some() {
        config.read_timeout = Some(READ_TIMEOUT);
        // Each caller knows better when to try again. A refused eviction, for one, is a 429.
        config.default_retry = false;
        return config.try_into();
    }
    let (reads, writes) =
        (giving_up_after(UNACKNOWLEDGED_READ, &config)?, giving_up_after(UNACKNOWLEDGED_WRITE, &config)?);
    let by_method = tower::service_fn(move |request: Request<Body>| {
        let client = if request.method() == Method::GET { reads.clone() } else { writes.clone() };
        async move { client.send(request).await }
    });
    Ok(Client::new(by_method, config.default_namespace))
}

/// kube's own client cannot set these socket options.
fn giving_up_after(unacknowledged: Duration, config: &Config) -> Result<Client, kube::Error> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(unacknowledged));
    connector.set_keepalive(Some(KEEP_ALIVE));
    connector.set_keepalive_interval(Some(KEEP_ALIVE_RETRY));
    #[cfg(target_os = "linux")]
    connector.set_tcp_user_timeout(Some(unacknowledged));
    let connector = config.rustls_https_connector_with_connector(connector)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector));
    Ok(Client::new(service, &config.default_namespace))
}
