//! What any Kubernetes controller needs. Nothing here knows cmset's object types.

mod activity;
mod cache;
mod calls;
mod client;
mod condition;
mod events;
mod fence;
mod key;
pub mod lease;
mod limiter;
mod notify;
mod registry;
mod supervisor;
mod watch;

pub use activity::Activity;
pub use cache::{Cache, Changes, Guarded, named, version_of};
pub use calls::{Object, WithTimeout, delete, error_message, has_code, is_over_quota, is_refusal};
pub use client::connect;
pub use condition::condition;
pub use events::Events;
pub use fence::Fence;
pub use key::Key;
pub use limiter::{FairSemaphore, Permit, hold_permit_at_most};
pub use notify::{Listener, Notifier, until};
pub use registry::Registry;
pub use supervisor::supervise;
