//! A web server in front of the real `git http-backend`, with or without TLS.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::prelude::*;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Sandbox, isolated, listen};

/// A file in the sandbox.
const VERSION_0: &str = "version-0";

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub target: String,
    headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

pub struct Web {
    /// Such as `https://127.0.0.1:4000`.
    pub origin: String,
    pub requests: Arc<Mutex<Vec<Request>>>,
    sent: Arc<AtomicUsize>,
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn certify(&self, host: &str) -> Arc<ServerConfig> {
        let (certificate, key) = self.issue(host);
        tls(&certificate, key)
    }

    pub fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (named(name).signed_by(&key, &self.0).unwrap(), key)
    }

    /// For a server that lets in only clients with a certificate of this CA.
    #[expect(deprecated, reason = "ring is the one provider that the package builds")]
    pub fn requiring_certificates(&self) -> Arc<ServerConfig> {
        let (provider, mut roots) =
            (Arc::new(rustls::crypto::ring::default_provider()), rustls::RootCertStore::empty());
        roots.add(self.0.der().clone()).unwrap();
        let clients = rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let (config, (certificate, key)) =
            (config.with_client_cert_verifier(clients.build().unwrap()), self.issue("127.0.0.1"));
        config.with_single_cert(vec![certificate.der().clone()], key.into()).unwrap().into()
    }
}

pub fn named(host: &str) -> CertificateParams {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, host);
    params
}

pub fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

pub fn requiring(authorization: String) -> impl Fn(&Request) -> Option<String> {
    move |request| {
        (request.header("authorization") != authorization)
            .then(|| "401 Unauthorized\r\nWWW-Authenticate: Basic realm=git".to_owned())
    }
}

/// A sandbox whose URL is served over TLS, and the CA's certificate.
pub fn over_tls(gate: impl Fn(&Request) -> Option<String> + Send + Sync + 'static) -> (Sandbox, Web, String) {
    let (mut sandbox, authority) = (Sandbox::with_one_file(), Authority::new("Test CA"));
    let web = Web::start(&sandbox, Some(authority.certify("127.0.0.1")), gate);
    sandbox.url = format!("{}/repo", web.origin);
    (sandbox, web, authority.pem())
}

pub fn tls(certificate: &rcgen::Certificate, key: KeyPair) -> Arc<ServerConfig> {
    serving(certificate.der().clone(), key.into())
}

pub fn tls_of_files(certificate: &Path, key: &Path) -> Arc<ServerConfig> {
    serving(CertificateDer::from_pem_file(certificate).unwrap(), PrivateKeyDer::from_pem_file(key).unwrap())
}

#[expect(deprecated, reason = "ring is the one provider that the package builds")]
fn serving(certificate: CertificateDer<'static>, key: PrivateKeyDer<'static>) -> Arc<ServerConfig> {
    let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    config.with_single_cert(vec![certificate], key).unwrap().into()
}

impl Web {
    /// `gate` may answer in git's place, with a status, any headers after it, and any body after an empty line.
    pub fn start(
        sandbox: &Sandbox,
        tls: Option<Arc<ServerConfig>>,
        gate: impl Fn(&Request) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let (root, requests) = (sandbox.path(""), Arc::new(Mutex::new(Vec::new())));
        let (scheme, log) = (if tls.is_some() { "https" } else { "http" }, requests.clone());
        let sent = Arc::new(AtomicUsize::new(0));
        let count = sent.clone();
        let port = listen(move |client| {
            let split = |answer: String| {
                let (head, body) = answer.split_once("\r\n\r\n").unwrap_or((&answer, ""));
                (head.to_owned(), body.as_bytes().to_vec())
            };
            let answer = |request: Request| {
                log.lock().push(request.clone());
                let (head, body) = gate(&request).map_or_else(|| backend(&root, &request), split);
                count.fetch_add(body.len(), SeqCst);
                (head, body)
            };
            match &tls {
                Some(tls) => exchange(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), client), answer),
                None => exchange(client, answer),
            }
            .ok();
        });
        Self { origin: format!("{scheme}://127.0.0.1:{port}"), requests, sent }
    }

    /// Serves the sandbox's repository over plain HTTP from now on.
    pub fn for_sandbox(
        sandbox: &mut Sandbox,
        gate: impl Fn(&Request) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let web = Self::start(sandbox, None, gate);
        sandbox.url = format!("{}/repo", web.origin);
        web
    }

    /// The same, as a server that knows only the oldest protocol.
    pub fn of_version_0(sandbox: &mut Sandbox) -> Self {
        sandbox.write(VERSION_0, "");
        Self::for_sandbox(sandbox, |_| None)
    }

    /// The bytes of the answers' bodies, since this was last asked.
    pub fn take_sent(&self) -> usize {
        self.sent.swap(0, SeqCst)
    }

    /// How often git has been run against it, since this was last asked.
    pub fn take_fetches(&self) -> usize {
        std::mem::take(&mut *self.requests.lock()).iter().filter(|it| it.target.contains("/info/refs")).count()
    }
}

impl Request {
    pub fn read(stream: &mut impl Read) -> io::Result<Self> {
        let mut stream = BufReader::new(stream);
        let head: Vec<_> = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let mut words = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').map(String::from);
        let fields = head[1..].iter().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, _> = fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body)?;
        Ok(Self { method: words.next().unwrap(), target: words.next().unwrap(), headers, body })
    }

    /// Empty when it is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

fn exchange(mut stream: impl Read + Write, answer: impl FnOnce(Request) -> (String, Vec<u8>)) -> io::Result<()> {
    let (head, body) = answer(Request::read(&mut stream)?);
    let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), &body].concat())?;
    stream.flush()
}

fn backend(root: &Path, request: &Request) -> (String, Vec<u8>) {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    // A proxy is given the whole URL.
    let path = &path[path.strip_prefix("http://").map_or(0, |rest| 7 + rest.find('/').unwrap())..];
    let mut git = isolated("git", root);
    git.arg("http-backend").env("GIT_PROJECT_ROOT", root).env("GIT_HTTP_EXPORT_ALL", "1");
    git.envs([("REQUEST_METHOD", request.method.as_str()), ("PATH_INFO", path), ("QUERY_STRING", query)]);
    git.env("CONTENT_TYPE", request.header("content-type"));
    git.env("GIT_PROTOCOL", if root.join(VERSION_0).exists() { "" } else { request.header("git-protocol") });
    git.env("HTTP_CONTENT_ENCODING", request.header("content-encoding"));
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(&request.body).unwrap();
    let output = git.wait_with_output().unwrap().stdout;
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let head = str::from_utf8(&output[..end]).unwrap();
    (head.strip_prefix("Status: ").map_or(format!("200 OK\r\n{head}"), String::from), output[end + 4..].to_vec())
}
