//! The time of one plan.

use std::cell::Cell;

use jiff::Timestamp;

use crate::api::Duration;

/// Remembers the earliest future moment that it was asked about, so no timer can be forgotten.
#[derive(Clone)]
pub struct Clock {
    pub now: Timestamp,
    next: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self { now, next: Cell::new(None) }
    }

    pub fn elapsed(&self, wait: Duration, since: Timestamp) -> bool {
        wait.0.is_zero() || self.has_come(after(wait, since))
    }

    pub fn has_come(&self, time: Timestamp) -> bool {
        if time > self.now {
            self.next.set(Some(self.next.get().map_or(time, |next| next.min(time))));
        }
        time <= self.now
    }

    pub fn look_again(&self) -> Option<Timestamp> {
        self.next.get()
    }
}

pub fn after(wait: Duration, since: Timestamp) -> Timestamp {
    since.checked_add(wait.0).unwrap_or(Timestamp::MAX)
}

/// As Kubernetes would have recorded it.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
