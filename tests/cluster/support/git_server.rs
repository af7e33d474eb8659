//! A listener that hands each connection to real git. `git daemon`'s own resets connections under load.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::{Mutex, MutexGuard};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::NODE_IP;

#[derive(Clone)]
pub enum Protocol {
    Git,
    /// The same, but a fetch that has seen the refs and asks for commits must pass the gate.
    Gated(Arc<Gate>),
    /// Smart HTTP, for this `user:password` alone.
    Http(String),
    /// Smart HTTP over TLS, for this `user:password`, or for anyone if there is none.
    Https(Arc<ServerConfig>, Option<String>),
}

/// A private CA's certificate, and the certificate and key that it gave the node, in PEM form.
pub struct Certificates {
    pub ca: String,
    pub own: String,
    pub key: String,
}

impl Certificates {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test CA");
        let (ca, key) =
            (CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
        let own = CertificateParams::new([NODE_IP.to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
        Self { ca: ca.pem(), own: own.pem(), key: key.serialize_pem() }
    }

    #[expect(deprecated, reason = "ring is the one provider that the package builds")]
    pub fn protocol(&self, login: Option<&str>) -> Protocol {
        let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let own = CertificateDer::from_pem_slice(self.own.as_bytes()).unwrap();
        Protocol::Https(
            config
                .with_single_cert(vec![own], PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap())
                .unwrap()
                .into(),
            login.map(Into::into),
        )
    }
}

/// Counts the bytes that pass, both ways.
struct Metered(TcpStream, Arc<AtomicUsize>);

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| _ = self.1.fetch_add(*length, SeqCst))
    }
}

impl Write for Metered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|length| _ = self.1.fetch_add(*length, SeqCst))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[derive(Default)]
pub struct Gate {
    lock: Mutex<()>,
    waiting: AtomicUsize,
}

impl Gate {
    /// Holds up every fetch until the guard is dropped.
    pub fn close(&self) -> MutexGuard<'_, ()> {
        self.lock.lock()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.load(SeqCst)
    }

    fn pass(&self) {
        self.waiting.fetch_add(1, SeqCst);
        let _open = self.lock.lock();
        self.waiting.fetch_sub(1, SeqCst);
    }
}

pub struct GitServer {
    /// The listener's socket, as the type that has `shutdown`.
    socket: TcpStream,
    connections: Arc<AtomicUsize>,
    bytes: Arc<AtomicUsize>,
    stopping: Arc<AtomicBool>,
    acceptor: Option<JoinHandle<()>>,
}

/// Below the ephemeral range, so that a stopped server finds its port free again.
pub fn unused_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    NEXT.fetch_add(1, SeqCst)
}

impl GitServer {
    pub fn start(root: PathBuf, port: u16, protocol: Protocol) -> Self {
        let listener = TcpListener::bind((NODE_IP, port)).unwrap();
        let socket = TcpStream::from(OwnedFd::from(listener.try_clone().unwrap()));
        let (connections, stopping) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        let bytes = Arc::<AtomicUsize>::default();
        let (count, meter, stop) = (connections.clone(), bytes.clone(), stopping.clone());
        let acceptor = thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !stop.load(SeqCst)).flatten() {
                count.fetch_add(1, SeqCst);
                // Or a client that delays its acknowledgements would lose 40 ms in a benchmark.
                let _ = stream.set_nodelay(true);
                let (root, protocol, meter) = (root.clone(), protocol.clone(), meter.clone());
                thread::spawn(move || match protocol {
                    Protocol::Git => serve_git(stream, &root),
                    Protocol::Gated(gate) => serve_gated(stream, &root, &gate),
                    Protocol::Http(login) => serve_http(stream, &root, Some(&login)),
                    Protocol::Https(tls, login) => serve_http(
                        StreamOwned::new(ServerConnection::new(tls).unwrap(), Metered(stream, meter)),
                        &root,
                        login.as_deref(),
                    ),
                });
            }
        });
        Self { socket, connections, bytes, stopping, acceptor: Some(acceptor) }
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    /// Sent and received over HTTPS, with TLS's own.
    pub fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }
}

impl Drop for GitServer {
    fn drop(&mut self) {
        self.stopping.store(true, SeqCst);
        // Closing would not free the port: a child of another thread holds a copy until it runs its program.
        if self.socket.shutdown(Shutdown::Both).is_ok() {
            self.acceptor.take().map(JoinHandle::join);
        }
    }
}

fn daemon(stream: &TcpStream, root: &Path) -> io::Result<Command> {
    let mut git = Command::new("git");
    git.args(["daemon", "--inetd", "--export-all", "--informative-errors", "--log-destination=none"])
        .arg(format!("--base-path={}", root.display()))
        .stdout(OwnedFd::from(stream.try_clone()?));
    Ok(git)
}

fn serve_git(stream: TcpStream, root: &Path) -> io::Result<()> {
    daemon(&stream, root)?.stdin(OwnedFd::from(stream)).status().map(drop)
}

fn serve_gated(mut stream: TcpStream, root: &Path, gate: &Gate) -> io::Result<()> {
    let mut git = daemon(&stream, root)?.stdin(Stdio::piped()).spawn()?;
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        if buffer[..length].windows(5).any(|word| word == b"want ") {
            gate.pass();
        }
        if git.stdin.as_ref().unwrap().write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    git.wait().map(drop)
}

fn serve_http(stream: impl Read + Write, root: &Path, login: Option<&str>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let (head, body) = answer(&mut stream, root, login)?;
        let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
        stream.get_mut().flush()?;
    }
}

/// One request, passed to `git http-backend` as CGI.
fn answer(stream: &mut impl BufRead, root: &Path, login: Option<&str>) -> io::Result<(String, Vec<u8>)> {
    let head: Vec<_> = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let request_line: Vec<_> = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').collect();
    let header = |name: &str| {
        let mut fields = head.iter().filter_map(|line| line.split_once(": "));
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    };
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    stream.read_exact(&mut body)?;
    if login.is_some_and(|login| header("authorization") != format!("Basic {}", BASE64_STANDARD.encode(login))) {
        return Ok(("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"".into(), Vec::new()));
    }

    let (path, query) = request_line[1].split_once('?').unwrap_or((request_line[1], ""));
    let mut backend = Command::new("git")
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .envs([("GIT_HTTP_EXPORT_ALL", "1"), ("REQUEST_METHOD", request_line[0]), ("PATH_INFO", path)])
        .envs([("QUERY_STRING", query), ("CONTENT_TYPE", header("content-type"))])
        .envs([("GIT_PROTOCOL", header("git-protocol")), ("HTTP_CONTENT_ENCODING", header("content-encoding"))])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    backend.stdin.take().unwrap().write_all(&body)?;
    let output = backend.wait_with_output()?.stdout;
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").ok_or(io::ErrorKind::InvalidData)?;
    Ok((format!("200 OK\r\n{}", String::from_utf8_lossy(&output[..end])), output[end + 4..].to_vec()))
}
