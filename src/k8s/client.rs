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
/// Shorter than the time from when a replica stops writing until another may take over.
const UNACKNOWLEDGED_WRITE_TIMEOUT: Duration = Duration::from_secs(4);

pub fn connect(mut config: Config) -> Result<Client, kube::Error> {
    config.read_timeout = Some(READ_TIMEOUT);
    // Each caller knows better when to try again. A refused eviction, for one, is a 429.
    config.default_retry = false;
    let reads = Client::try_from(config.clone())?;
    // A proxy acknowledges what it has not passed on.
    if config.proxy_url.is_some() {
        return Ok(reads);
    }
    let writes = for_writes(&config)?;
    let by_method = tower::service_fn(move |request: Request<Body>| {
        let client = if request.method() == Method::GET { reads.clone() } else { writes.clone() };
        async move { client.send(request).await }
    });
    Ok(Client::new(by_method, config.default_namespace))
}

/// The kernel keeps sending a request for minutes after its caller has given up. When a partition ends, that would
/// deliver an old owner's write among the new one's. kube's own client cannot set the socket option against it.
fn for_writes(config: &Config) -> Result<Client, kube::Error> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(UNACKNOWLEDGED_WRITE_TIMEOUT));
    #[cfg(target_os = "linux")]
    connector.set_tcp_user_timeout(Some(UNACKNOWLEDGED_WRITE_TIMEOUT));
    let connector = config.rustls_https_connector_with_connector(connector)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector));
    Ok(Client::new(service, &config.default_namespace))
}
