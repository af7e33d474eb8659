//! Kubernetes events, queued and written later. When the API server is slow they are dropped, never waited for.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use tokio::sync::mpsc;

use super::calls::{WithTimeout, error_message};
use super::fence::Fence;
use crate::revision::one_line;

const QUEUE: usize = 512;
/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<(ObjectReference, Event)>,
    fence: Option<Arc<Fence>>,
}

impl Events {
    /// The future writes them.
    pub fn new(client: Client, instance: &str) -> (Self, impl Future<Output = ()> + use<>) {
        let recorder = Recorder::new(
            client,
            Reporter { controller: "cmset.dev/controller".into(), instance: Some(instance.into()) },
        );
        let (sender, mut queue) = mpsc::channel::<(ObjectReference, Event)>(QUEUE);
        let publisher = async move {
            while let Some((object, event)) = queue.recv().await {
                if let Err(error) = recorder.publish(&event, &object).with_timeout().await {
                    tracing::debug!(error = %error_message(&error), "cannot write an event");
                }
            }
        };
        (Self { queue: sender, fence: None }, publisher)
    }

    /// The same queue, but silent once the fence is no longer held.
    pub fn fenced(&self, fence: &Arc<Fence>) -> Self {
        Self { queue: self.queue.clone(), fence: Some(fence.clone()) }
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
        if type_ == EventType::Warning {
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
        drop(self.queue.try_send((object, event)));
    }
}
