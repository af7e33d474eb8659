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

    /// Messages go in order. Of statuses, final ones come first, and one that fails holds up no other. A final one is
    /// offered after a pending one too, since the host's limits may have room only for that.
    pub fn next(&self, failures: impl Fn(&CommitStatus) -> u32) -> Vec<Item> {
        let status = self.0.borrow();
        let first = |is_pending: bool| {
            let queued =
                status.statuses.iter().filter(|it| it.queued && (it.state == CommitState::Pending) == is_pending);
            queued.min_by_key(|it| failures(it))
        };
        let mut firsts: Vec<_> = [false, true].into_iter().filter_map(first).collect();
        firsts.sort_by_key(|it| failures(it));
        firsts
            .into_iter()
            .cloned()
            .map(Item::Status)
            .chain(status.messages.first().cloned().map(Item::Message))
            .collect()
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::samples::{sha, time};

    #[test]
    fn a_final_status_that_has_failed_is_still_offered_after_a_pending_one() {
        let status = |commit: u32, state: &str| json!({"commit": sha(commit), "state": state, "description": "", "time": time(commit), "queued": true});
        let stored = json!({"statuses": [status(1, "Pending"), status(2, "Failure")]});
        let queue = Queue::new(serde_json::from_value(stored).unwrap());
        let finals = |failures: u32| {
            let next = queue.next(|it| if it.state == CommitState::Failure { failures } else { 0 });
            Vec::from_iter(next.iter().map(Item::is_final))
        };
        assert_eq!([finals(0), finals(1)], [[true, false], [false, true]]);
    }
}
