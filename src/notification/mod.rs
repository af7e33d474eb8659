//! What a ConfigNotifier has to say, and how each host takes it. No I/O: it goes from the sets' statuses to the
//! notifier's own, which holds the queue, so that a new replica carries on from there.

mod answer;
mod chat;
mod commit_states;
mod counts;
mod events;
mod hosts;
mod messages;
mod pace;
mod post;
mod statuses;
mod summary;
#[cfg(test)]
mod tests;

pub use answer::{Answer, Undelivered};
pub use chat::message_post;
pub use counts::Counts;
pub use hosts::{Login, StatusApi};
pub use messages::queue_messages;
pub use pace::Pace;
pub use post::Post;
pub use statuses::queue_statuses;
pub use summary::NotifierSummary;
