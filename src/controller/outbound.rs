//! HTTP requests to addresses that tenants name. They follow no redirect, and reach no link-local address, where
//! clouds serve a node's credentials.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, RequestBuilder};
use url::{Host, Position, Url};

use crate::git::is_allowed_host;
use crate::protocol::crypto;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 256 << 10;
/// On AWS, this stands in for a link-local address.
const AWS_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
const LINK_LOCAL: &str = "a link-local address, which is always refused";

fn is_link_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address == AWS_METADATA,
    }
}

/// Checks the very addresses that are connected to, since a name may give others each time.
struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            match addresses.iter().any(|address| is_link_local(address.ip())) {
                true => Err(format!("its name has {LINK_LOCAL}").into()),
                false => Ok(Box::new(addresses.into_iter()) as Addrs),
            }
        })
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// A server that may be called.
pub struct Endpoint {
    pub client: Client,
    pub url: Url,
}

impl Endpoint {
    /// `ca` is PEM, and is trusted beside the system's. With no `allowed_hosts`, any is allowed.
    pub fn new(url: &str, allowed_hosts: &[String], ca: Option<&[u8]>) -> Result<Self, String> {
        let url = Url::parse(url).map_err(|error| format!("the url is malformed: {error}"))?;
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        if !is_allowed_host(host, port, allowed_hosts) {
            return Err(format!("{host}:{port} is not among --allowed-http-hosts ({})", allowed_hosts.join(", ")));
        }
        let address = match url.host() {
            Some(Host::Ipv4(address)) => Some(address.into()),
            Some(Host::Ipv6(address)) => Some(address.into()),
            _ => None,
        };
        if address.is_some_and(is_link_local) {
            return Err(format!("{host} is {LINK_LOCAL}"));
        }
        let roots = match ca.map(Certificate::from_pem_bundle) {
            Some(Ok(roots)) if !roots.is_empty() => roots,
            Some(_) => return Err("the Secret's ca.crt holds no certificate in PEM".into()),
            None => Vec::new(),
        };
        // It fails only if one is installed already.
        drop(Arc::unwrap_or_clone(crypto()).install_default());
        let builder = Client::builder().timeout(TIMEOUT).redirect(Policy::none()).dns_resolver(Resolver);
        // Plain HTTP need not read the system's certificates.
        let builder = if url.scheme() == "https" { builder.tls_certs_merge(roots) } else { builder.tls_certs_only([]) };
        Ok(Self { client: builder.build().map_err(|error| format!("cannot call {host}: {}", cause(error)))?, url })
    }

    /// The host and any port, with no login.
    pub fn host(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    /// No error has more of the request than its host.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, String> {
        let host = self.host();
        let explain = |error: reqwest::Error| match error.is_timeout() {
            true => format!("{host} gave no whole answer in {}s", TIMEOUT.as_secs()),
            false if error.is_connect() && self.url.domain().is_some_and(|name| !name.contains('.')) => {
                format!("cannot reach {host}: {}; a Service is named NAME.NAMESPACE.svc", cause(error))
            }
            false => format!("cannot reach {host}: {}", cause(error)),
        };
        let (mut response, mut body) = (request.send().await.map_err(explain)?, Vec::new());
        while let Some(piece) = response.chunk().await.map_err(explain)? {
            body.extend(piece);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(format!("the answer of {host} has more than {} KiB; ask for less", MAX_ANSWER_BYTES >> 10));
            }
        }
        Ok(Response { status: response.status().as_u16(), headers: std::mem::take(response.headers_mut()), body })
    }
}

fn cause(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use axum::response::Redirect;
    use axum::routing::get;

    use super::*;

    #[test]
    fn link_local_addresses_and_unlisted_hosts_are_refused_before_any_connection() {
        let refusal = |url: &str, allowed: &[&str]| {
            Endpoint::new(url, &Vec::from_iter(allowed.iter().map(|it| it.to_string())), None).err().unwrap_or_default()
        };
        for host in ["169.254.0.9", "0xa9fe0009", "[fe80::9]", "[::ffff:169.254.0.9]", "[fd00:ec2::254]"] {
            assert!(refusal(&format!("http://{host}"), &[]).contains("link-local"), "{host}");
        }
        let allowed = ["*.monitoring.test:9090"];
        assert_eq!(refusal("http://prometheus.monitoring.test:9090/sub", &allowed), "");
        for url in ["http://prometheus.monitoring.test", "http://monitoring.test.other.test:9090"] {
            assert!(refusal(url, &allowed).contains("--allowed-http-hosts"), "{url}");
        }
        assert!(Endpoint::new("https://localhost", &[], Some(b"text")).err().unwrap().contains("ca.crt"));
    }

    #[tokio::test]
    async fn a_redirect_is_not_followed_and_an_endless_answer_is_cut() {
        let endless = async || Body::from_stream(futures::stream::repeat(Ok::<_, String>([b'x'; 4096].as_slice())));
        let routes = axum::Router::new().route("/moved", get(async || Redirect::temporary("/endless")));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://localhost:{}", listener.local_addr().unwrap().port());
        tokio::spawn(axum::serve(listener, routes.route("/endless", get(endless))).into_future());
        let endpoint = Endpoint::new(&url, &[], None).unwrap();
        let call = |path: &str| endpoint.send(endpoint.client.get(format!("{url}{path}")));

        assert_eq!(call("/moved").await.unwrap().status, 307);
        assert!(call("/endless").await.unwrap_err().contains("more than 256 KiB"));
    }
}
