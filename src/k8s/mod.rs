//! What any Kubernetes controller needs. Nothing here knows cmset's object types.

mod cache;
mod calls;
mod events;
mod limiter;

pub use cache::{Cache, Changes, Guarded, Key, version_of};
pub use calls::{WithTimeout, error_message, has_code};
pub use events::Events;
pub use limiter::{FairSemaphore, Permit, hold_permit_at_most};
