//! The conversation with one authenticated reloader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use bytes::{Bytes, BytesMut};
use futures::future::{BoxFuture, FutureExt, OptionFuture};
use futures::{SinkExt, StreamExt};
use jiff::Timestamp;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::codec::Framed;

use super::content::Content;
use super::contents::Contents;
use super::session::{Readable, Session};
use super::table::Waiting;
use super::variables::VariablesWriter;
use crate::controller::metrics::Metrics;
use crate::k8s::hold_permit_at_most;
use crate::protocol::{
    Codec, Frame, HEARTBEAT, MAX_SETS, PIECE_FILES, Part, Preload, Request, SILENCE, ToController, ToReloader,
};

/// A reloader has one request open for each set, and may have given up on an earlier one.
const MAX_QUEUED: usize = 2 * MAX_SETS;
/// The pieces of content in memory at once.
const MAX_TRANSFERS: usize = 128;

/// A reloader that does not read releases its permit after this, and holds up nobody.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(1);
/// A reloader that floods is read at 20 reports or 1,000 other frames a second, after a burst of a few seconds' worth.
const REPORT_COST: Duration = Duration::from_millis(50);
const FRAME_COST: Duration = Duration::from_millis(1);
/// Each request for variables writes to the API server.
const VARIABLES_COST: Duration = Duration::from_millis(250);
const BURST: Duration = Duration::from_secs(3);

const NOT_ASSIGNED: &str = "it is not assigned to this pod";

/// The time by which everything that was read is paid for.
struct Pace(Instant);

impl Pace {
    async fn admit(&mut self, cost: Duration) {
        self.0 = self.0.max(Instant::now()) + cost;
        let debt = self.0.saturating_duration_since(Instant::now() + BURST);
        if !debt.is_zero() {
            sleep(debt).await;
        }
    }
}

fn cost(frame: &Frame<ToController>) -> Duration {
    match frame {
        Frame::Message(ToController::Report { .. }) => REPORT_COST,
        Frame::Message(ToController::Fetch {
            request: Request { part: Part::Variables(_) | Part::Refresh, .. },
            ..
        }) => VARIABLES_COST,
        _ => FRAME_COST,
    }
}

type Answer<'a> = BoxFuture<'a, (Frame<ToReloader>, Option<SemaphorePermit<'a>>)>;

pub type Socket = Framed<TlsStream<TcpStream>, Codec<ToController>>;

pub async fn send(stream: &mut Socket, frame: Frame<ToReloader>) -> anyhow::Result<()> {
    timeout(SILENCE, stream.send(frame)).await.context("the reloader does not read")??;
    // Or each stream would keep room for the largest piece that it ever sent.
    *stream.write_buffer_mut() = BytesMut::new();
    Ok(())
}

/// What all conversations share.
pub struct Connections {
    contents: Arc<Contents>,
    variables: VariablesWriter,
    metrics: Arc<Metrics>,
    transfers: Semaphore,
}

impl Connections {
    pub fn new(contents: Arc<Contents>, variables: VariablesWriter, metrics: Arc<Metrics>) -> Self {
        Self { contents, variables, metrics, transfers: Semaphore::new(MAX_TRANSFERS) }
    }

    pub async fn converse(&self, stream: &mut Socket, mut session: Session) -> anyhow::Result<()> {
        let _counted = self.metrics.open_stream();
        let mut heartbeat = interval_at(Instant::now() + HEARTBEAT.mul_f64(fastrand::f64()), HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut pace = Pace(Instant::now());
        let mut queued: VecDeque<(u32, Request)> = VecDeque::new();
        let mut answer: Option<Answer<'_>> = None;
        let mut silence = std::pin::pin!(sleep(SILENCE));
        self.tell(stream, &mut session).await?;
        loop {
            if answer.is_none() && !queued.is_empty() {
                // A replica that has lost its Lease answers nothing.
                self.tell(stream, &mut session).await?;
                answer = queued.pop_front().map(|(id, request)| match request.part {
                    Part::Variables(_) | Part::Refresh => self.write_variables(id, &session, request),
                    _ => self.answer(id, session.authorize(&request), request),
                });
            }
            tokio::select! {
                // Desired states go before any content.
                biased;
                () = session.news.wait() => self.tell(stream, &mut session).await?,
                _ = heartbeat.tick() => {
                    // Not every change is news: a set's selector may have changed, or a standby's time be up.
                    self.tell(stream, &mut session).await?;
                    send(stream, Frame::Message(ToReloader::Ping)).await?;
                }
                Some((frame, permit)) = OptionFuture::from(answer.as_mut()) => {
                    answer = None;
                    hold_permit_at_most(permit, PERMIT_TIMEOUT, send(stream, frame)).await?;
                }
                frame = stream.next() => {
                    let Some(frame) = frame else { return Ok(()) };
                    silence.as_mut().reset(Instant::now() + SILENCE);
                    let frame = frame?;
                    pace.admit(cost(&frame)).await;
                    match frame {
                        Frame::Message(ToController::Report { set, set_report }) => {
                            if let Some(since) = session.record(&set, *set_report) {
                                self.metrics.arrived(Timestamp::now().duration_since(since));
                            }
                        }
                        Frame::Message(ToController::Fetch { id, request }) => {
                            let is_modest = match &request.part {
                                Part::Files { hashes, .. } => hashes.len() <= PIECE_FILES,
                                Part::Variables(write) => write.is_plausible(),
                                Part::Listing { .. } | Part::Refresh => true,
                            };
                            ensure!(is_modest && queued.len() < MAX_QUEUED, "the reloader asks for too much at once");
                            queued.push_back((id, request));
                        }
                        _ => {}
                    }
                }
                () = &mut silence => bail!("the reloader is silent"),
            }
        }
    }

    async fn tell(&self, stream: &mut Socket, session: &mut Session) -> anyhow::Result<()> {
        for (set, desired) in session.untold().context("the pod is gone, or another stream or replica has it")? {
            let message = match desired {
                Ok(desired) => {
                    let preload = session.next_download(&set).and_then(|download| self.contents.preload(&download));
                    self.metrics.sent_bytes.inc_by(preload.as_ref().map_or(0, Preload::size) as u64);
                    let (desired, preload) = (Box::new(Arc::unwrap_or_clone(desired)), preload.map(Box::new));
                    ToReloader::Assign { set, desired, preload }
                }
                Err(Waiting(reason)) => ToReloader::Wait { set, reason },
            };
            send(stream, Frame::Message(message)).await?;
        }
        Ok(())
    }

    /// The permit is held until the piece is written, which bounds the pieces in memory.
    fn answer(&self, id: u32, readable: Option<Readable>, request: Request) -> Answer<'_> {
        async move {
            let (content, permit) =
                load_then_acquire(&self.transfers, || self.content(readable.as_ref(), &request)).await;
            match content.and_then(|content| content.piece(&request.part)) {
                Ok(bytes) => {
                    self.metrics.sent_bytes.inc_by(bytes.len() as u64);
                    (Frame::Piece { id, bytes }, permit)
                }
                Err(message) => (Frame::Message(ToReloader::Unavailable { id, message }), permit),
            }
        }
        .boxed()
    }

    fn write_variables(&self, id: u32, session: &Session, request: Request) -> Answer<'_> {
        let (readable, entitled) = (session.authorize(&request), session.pod_and_set(request.revision.set()));
        async move {
            let written = match (entitled, &request.part) {
                (Some((pod, set)), Part::Variables(write)) => {
                    self.variables.write(&pod, &set, write, self.content(readable.as_ref(), &request)).await
                }
                (Some((pod, _)), _) if pod.injection.all_secrets().next().is_some() => {
                    self.variables.refresh(&pod).await
                }
                _ => Err(NOT_ASSIGNED.into()),
            };
            match written {
                Ok(()) => (Frame::Piece { id, bytes: Bytes::new() }, None),
                Err(message) => (Frame::Message(ToReloader::Unavailable { id, message }), None),
            }
        }
        .boxed()
    }

    async fn content(&self, readable: Option<&Readable>, request: &Request) -> Result<Arc<Content>, String> {
        match readable.ok_or(NOT_ASSIGNED)? {
            Readable::Candidate(content) => Ok(content.clone()),
            Readable::StoredFor(set) => self.contents.get(set, &request.revision, request.decrypted).await,
        }
    }
}

/// Loads content, and then waits for a permit. It holds neither while it waits for the other: a load may wait for its
/// namespace's share of memory, and content that a waiting stream kept would be outside the cache's limit.
async fn load_then_acquire<T, Load: Future<Output = Result<Arc<T>, String>>>(
    transfers: &Semaphore,
    load: impl Fn() -> Load,
) -> (Result<Arc<T>, String>, Option<SemaphorePermit<'_>>) {
    let loaded = load().await.map(|content| Arc::downgrade(&content));
    let permit = transfers.acquire().await.ok();
    if let Some(outcome) = loaded.map(|content| content.upgrade()).transpose() {
        return (outcome, permit);
    }
    // The cache dropped it meanwhile. This stream has had its turn, and might lose it again in a second wait.
    drop(permit);
    (load().await, None)
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test]
    async fn a_stream_that_waits_for_a_permit_keeps_no_content_and_gets_it_again() {
        let (transfers, cache) = (Semaphore::new(0), Mutex::new(Arc::new("first")));
        let load = || std::future::ready(Ok(cache.lock().clone()));
        let mut waiting = std::pin::pin!(load_then_acquire(&transfers, load));
        assert!(futures::poll!(&mut waiting).is_pending());

        let dropped = std::mem::replace(&mut *cache.lock(), Arc::new("again"));
        assert_eq!(Arc::into_inner(dropped), Some("first"));
        transfers.add_permits(1);

        assert_eq!(*waiting.await.0.unwrap(), "again");
        assert!(load_then_acquire(&transfers, load).await.1.is_some());
    }
}
