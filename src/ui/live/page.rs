//! Sending events to one open page.

use std::time::Duration;

use axum::response::sse::Event;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Interval, MissedTickBehavior, interval};

/// Changes within this time become one message.
const TICK: Duration = Duration::from_millis(250);

pub type Page = mpsc::Sender<Event>;

pub async fn send(page: &Page, event: Event, data: Value) {
    // A page that has gone is noticed by `Page::closed`.
    drop(page.send(event.data(data.to_string())).await);
}

pub fn ticks() -> Interval {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
