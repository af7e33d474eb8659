//! The reloader's one stream to the controller: finding the owner, staying connected, and passing messages on.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::client::TlsStream;
use tokio_util::codec::Framed;

use super::backoff::Backoff;
use super::download::Fetch;
use super::folders::Folders;
use super::tls;
use crate::protocol::{
    CONTROLLER_UNREACHABLE, Codec, DesiredState, Frame, MAX_ERROR_CHARS, Preload, Readings, SILENCE, SetReport,
    ToController, ToReloader, VERSION,
};
use crate::revision::one_line;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A stream that ends sooner than this does not reset the back-off.
const LASTING: Duration = Duration::from_secs(2);

type Stream = Framed<TlsStream<TcpStream>, Codec<ToReloader>>;

/// The files are read at each connection, since the kubelet rotates them.
pub struct Access {
    pub controller: String,
    pub address_file: Option<PathBuf>,
    pub server_name: String,
    pub ca_file: PathBuf,
    pub token_file: PathBuf,
}

/// The connection's end of one set.
pub struct SetChannels {
    pub folders: Folders,
    pub desired_states: watch::Sender<Option<DesiredState>>,
    pub set_reports: watch::Receiver<SetReport>,
    pub readings: watch::Receiver<Readings>,
}

impl SetChannels {
    fn latest_report(&mut self) -> SetReport {
        let readings = Some(self.readings.borrow_and_update().clone().into());
        SetReport { readings, ..self.set_reports.borrow_and_update().clone() }
    }
}

enum Greeting {
    Welcome(Box<Stream>),
    Redirect(String),
}

struct Connection {
    access: Access,
    channels_by_set: BTreeMap<String, SetChannels>,
    fetches: mpsc::Receiver<Fetch>,
}

pub async fn stay_connected(
    access: Access,
    channels_by_set: BTreeMap<String, SetChannels>,
    fetches: mpsc::Receiver<Fetch>,
) {
    let mut connection = Connection { access, channels_by_set, fetches };
    let mut backoff = Backoff::default();
    loop {
        let error = match connection.find_server().await {
            Ok(mut stream) => {
                tracing::info!("connected");
                let since = Instant::now();
                let Err(error) = connection.converse(&mut stream).await;
                if since.elapsed() > LASTING {
                    backoff = Backoff::default();
                }
                error.context("the stream ended")
            }
            Err(error) => error,
        };
        let reason = one_line(&format!("{error:#}"), MAX_ERROR_CHARS);
        tracing::warn!("{reason}");
        connection.channels_by_set.values().for_each(|channels| channels.folders.explain_wait(&reason));
        backoff.wait().await;
    }
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim().to_owned())
}

async fn send(stream: &mut Stream, message: ToController) -> anyhow::Result<()> {
    Ok(timeout(SILENCE, stream.send(Frame::Message(message))).await.context("the controller does not read")??)
}

async fn receive(stream: &mut Stream, deadline: Instant) -> anyhow::Result<Frame<ToReloader>> {
    let frame = timeout_at(deadline, stream.next()).await.context("the controller is silent")?;
    match frame {
        Some(Ok(Frame::Message(ToReloader::Refused { message }))) => {
            bail!("the controller refused this pod: {message}")
        }
        Some(Err(error)) if error.kind() != std::io::ErrorKind::UnexpectedEof => Err(error.into()),
        Some(Ok(frame)) => Ok(frame),
        _ => bail!("the controller closed it"),
    }
}

impl Connection {
    async fn find_server(&mut self) -> anyhow::Result<Box<Stream>> {
        let owner = match self.greet_any_replica(false).await? {
            Greeting::Welcome(stream) => return Ok(stream),
            Greeting::Redirect(owner) => owner,
        };
        let error = match self.connect(&owner).await {
            Ok(stream) => match self.greet(stream, false).await? {
                Greeting::Welcome(stream) => return Ok(stream),
                Greeting::Redirect(_) => anyhow!("the replica at {owner} owns this namespace no longer"),
            },
            Err(error) => error,
        };
        // A pod that has its files can wait for the next owner. One that has none asks any replica.
        if self.channels_by_set.values().any(|channels| !channels.folders.ready().exists())
            && let Greeting::Welcome(stream) = self.greet_any_replica(true).await?
        {
            return Ok(stream);
        }
        Err(error)
    }

    async fn greet_any_replica(&mut self, owner_unreachable: bool) -> anyhow::Result<Greeting> {
        let known = self.access.address_file.as_deref().and_then(|path| read_text(path).ok());
        let direct = match known.filter(|address| !address.is_empty()) {
            Some(address) => self.connect(&address).await.ok(),
            None => None,
        };
        let stream = match direct {
            Some(stream) => stream,
            None => self.connect(&self.access.controller).await?,
        };
        self.greet(stream, owner_unreachable).await
    }

    async fn connect(&self, address: &str) -> anyhow::Result<Stream> {
        let connector = tls::trusting(read_text(&self.access.ca_file)?.as_bytes())?;
        let attempt = async {
            let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
            socket.set_nodelay(true)?;
            let name = self.access.server_name.clone().try_into()?;
            anyhow::Ok(timeout(CONNECT_TIMEOUT * 2, connector.connect(name, socket)).await??)
        };
        let socket = attempt.await.with_context(|| {
            format!("{CONTROLLER_UNREACHABLE} at {address} (is it running, and may this pod connect to it?)")
        })?;
        Ok(Framed::new(socket, Codec::default()))
    }

    async fn greet(&mut self, mut stream: Stream, owner_unreachable: bool) -> anyhow::Result<Greeting> {
        let token = read_text(&self.access.token_file)?;
        let sets =
            self.channels_by_set.iter_mut().map(|(set, channels)| (set.clone(), channels.latest_report())).collect();
        send(&mut stream, ToController::Hello { version: VERSION, token, sets, owner_unreachable }).await?;
        match receive(&mut stream, Instant::now() + SILENCE).await? {
            Frame::Message(ToReloader::Welcome) => Ok(Greeting::Welcome(Box::new(stream))),
            Frame::Message(ToReloader::Redirect { address }) => Ok(Greeting::Redirect(address)),
            _ => bail!("the controller's greeting is not understood"),
        }
    }

    async fn converse(&mut self, stream: &mut Stream) -> anyhow::Result<std::convert::Infallible> {
        let mut asked: HashMap<u32, oneshot::Sender<Result<Bytes, String>>> = HashMap::new();
        let mut last_id: u32 = 0;
        // By set, what came with its last assignment.
        let mut preloads: HashMap<String, Option<Box<Preload>>> = HashMap::new();
        let mut deadline = Instant::now() + SILENCE;
        loop {
            let frame = tokio::select! {
                frame = receive(stream, deadline) => frame?,
                (set, set_report) = next_report(&mut self.channels_by_set) => {
                    send(stream, ToController::Report { set, set_report: set_report.into() }).await?;
                    continue;
                }
                Some((request, answer)) = self.fetches.recv() => {
                    let preload = preloads.get_mut(request.revision.set()).and_then(Option::as_mut);
                    if let Some(bytes) = preload.and_then(|preload| preload.take_answer(&request)) {
                        drop(answer.send(Ok(bytes)));
                        continue;
                    }
                    asked.retain(|_, waiting| !waiting.is_closed());
                    last_id = last_id.wrapping_add(1);
                    asked.insert(last_id, answer);
                    send(stream, ToController::Fetch { id: last_id, request }).await?;
                    continue;
                }
            };
            deadline = Instant::now() + SILENCE;
            let mut answer =
                |id: u32, outcome: Result<Bytes, String>| asked.remove(&id).map(|waiting| waiting.send(outcome));
            match frame {
                Frame::Piece { id, bytes } => drop(answer(id, Ok(bytes))),
                Frame::Message(ToReloader::Unavailable { id, message }) => drop(answer(id, Err(message))),
                Frame::Message(ToReloader::Ping) => send(stream, ToController::Pong).await?,
                Frame::Message(ToReloader::Assign { set, desired, preload }) => {
                    if let Some(channels) = self.channels_by_set.get(&set) {
                        channels
                            .desired_states
                            .send_if_modified(|last| last.replace((*desired).clone()).as_ref() != Some(&*desired));
                        preloads.insert(set, preload);
                    }
                }
                Frame::Message(ToReloader::Wait { set, reason }) => {
                    if let Some(channels) = self.channels_by_set.get(&set) {
                        tracing::info!(set, "waiting: {reason}");
                        channels.folders.explain_wait(&reason);
                    }
                }
                Frame::Message(_) => {}
            }
        }
    }
}

async fn next_report(channels_by_set: &mut BTreeMap<String, SetChannels>) -> (String, SetReport) {
    let changes = channels_by_set.iter_mut().map(|(set, channels)| {
        Box::pin(async move {
            tokio::select! {
                Ok(()) = channels.set_reports.changed() => {}
                Ok(()) = channels.readings.changed() => {}
                else => std::future::pending().await,
            }
            (set.clone(), channels.latest_report())
        })
    });
    futures::future::select_all(changes).await.0
}
