//! A notifier's status while its owner works on it.

use tokio::sync::watch;

use crate::api::{CommitId, CommitState, CommitStatus, ConfigNotifierStatus, Message};

pub struct Queue(watch::Sender<ConfigNotifierStatus>);

pub enum Item {
    Status(CommitStatus),
    Message(Message),
}

/// A status' commit and set.
pub type StatusKey = (CommitId, Option<String>);

pub fn key_of(status: &CommitStatus) -> StatusKey {
    (status.commit.clone(), status.set.clone())
}

impl Queue {
    pub fn new(stored: ConfigNotifierStatus) -> Self {
        Self(watch::Sender::new(stored))
    }

    pub fn changes(&self) -> watch::Receiver<ConfigNotifierStatus> {
        self.0.subscribe()
    }

    /// Returns how many the change has dropped.
    pub fn change(&self, change: impl FnOnce(&mut ConfigNotifierStatus)) -> u64 {
        let mut dropped = 0;
        self.0.send_if_modified(|status| {
            let before = status.clone();
            change(status);
            let queued = status.statuses.iter().filter(|it| it.queued).count() + status.messages.len();
            status.queued = i32::try_from(queued).unwrap_or(i32::MAX);
            dropped = status.dropped.abs_diff(before.dropped);
            *status != before
        });
        dropped
    }

    /// Messages go in order. Of statuses, final ones come first, and one that fails holds up no other.
    pub fn next(&self, failures: impl Fn(&CommitStatus) -> u32) -> Option<Item> {
        let status = self.0.borrow();
        let queued = status.statuses.iter().filter(|it| it.queued);
        let first = queued.min_by_key(|it| (failures(it), it.state == CommitState::Pending));
        first.cloned().map(Item::Status).or_else(|| status.messages.first().cloned().map(Item::Message))
    }
}

impl Item {
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Status(status) if status.state == CommitState::Pending)
    }

    /// A status that has changed meanwhile stays in the queue.
    pub fn remove_from(&self, own: &mut ConfigNotifierStatus) {
        match self {
            Self::Message(sent) => own.messages.retain(|message| message.id != sent.id),
            Self::Status(sent) => {
                let text = |it: &CommitStatus| (key_of(it), it.state, it.description.clone());
                own.statuses.iter_mut().filter(|it| text(it) == text(sent)).for_each(|it| it.queued = false);
            }
        }
    }
}
