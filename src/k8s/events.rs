//! Kubernetes events, queued and written later. When the queue is full they are dropped, never waited for.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use super::activity::Activity;
use super::calls::{WithTimeout, error_message};
use super::fence::Fence;
use crate::revision::one_line;

const QUEUE: usize = 4096;
/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

enum Item {
    Event(Box<(ObjectReference, Event)>, Instant),
    /// Is dropped when all before it have been written.
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Item>,
    /// What was queued until this time waits for no burst.
    urgent: watch::Sender<Instant>,
    fence: Option<Arc<Fence>>,
}

impl Events {
    /// The future writes them, in order. Normal ones wait for a burst of other `activity` to end.
    pub fn new(client: Client, instance: &str, activity: Arc<Activity>) -> (Self, impl Future<Output = ()> + use<>) {
        let recorder = Recorder::new(
            client,
            Reporter { controller: "cmset.dev/controller".into(), instance: Some(instance.into()) },
        );
        let (sender, mut queue) = mpsc::channel(QUEUE);
        let (urgent, mut urgent_until) = watch::channel(Instant::now());
        let publisher = async move {
            while let Some(item) = queue.recv().await {
                let ((object, event), queued) = match item {
                    Item::Event(event, queued) => (*event, queued),
                    Item::Flush(done) => {
                        drop(done);
                        continue;
                    }
                };
                tokio::select! {
                    () = activity.quiet(queued) => {}
                    _ = urgent_until.wait_for(|until| queued <= *until) => {}
                }
                if let Err(error) = recorder.publish(&event, &object).with_timeout().await {
                    tracing::debug!(error = %error_message(&error), "cannot write an event");
                }
            }
        };
        (Self { queue: sender, urgent, fence: None }, publisher)
    }

    /// The same queue, but silent once the fence is no longer held.
    pub fn fenced(&self, fence: &Arc<Fence>) -> Self {
        Self { fence: Some(fence.clone()), ..self.clone() }
    }

    /// Writes what is queued, for a few seconds at most.
    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        self.urgent.send_replace(Instant::now());
        let flushed = async {
            drop(self.queue.send(Item::Flush(done)).await);
            drop(written.await);
        };
        drop(timeout(FLUSH_TIMEOUT, flushed).await);
    }

    pub fn normal(&self, object: ObjectReference, reason: impl AsRef<str>, message: &str) {
        self.emit(object, EventType::Normal, reason, message);
    }

    pub fn warning(&self, object: ObjectReference, reason: impl AsRef<str>, message: &str) {
        self.emit(object, EventType::Warning, reason, message);
    }

    /// Logs it too.
    pub fn emit(&self, object: ObjectReference, type_: EventType, reason: impl AsRef<str>, message: &str) {
        if self.fence.as_ref().is_some_and(|fence| !fence.is_held()) {
            return;
        }
        let (reason, mut note) = (reason.as_ref(), one_line(message, MAX_NOTE_BYTES));
        let [kind, namespace, name] =
            [&object.kind, &object.namespace, &object.name].map(|part| part.as_deref().unwrap_or_default());
        let now = Instant::now();
        if type_ == EventType::Warning {
            self.urgent.send_replace(now);
            tracing::warn!("{kind} {namespace}/{name}: {reason}: {note}");
        } else {
            tracing::info!("{kind} {namespace}/{name}: {reason}: {note}");
        }
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        let event = Event {
            type_,
            reason: reason.to_owned(),
            // The recorder folds events into a series by reason and action, and would drop a different note.
            action: format!("{reason}-{}", &crate::revision::FileHash::of(note.as_bytes()).to_string()[..8]),
            note: Some(note),
            secondary: None,
        };
        drop(self.queue.try_send(Item::Event(Box::new((object, event)), now)));
    }
}
