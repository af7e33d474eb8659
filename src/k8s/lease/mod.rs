//! The Lease that the replicas share. It names their leader, and lists each replica that is alive.
//!
//! Every replica renews its own entry there. So a replica of 0.1, which knows only this Lease and does all the work
//! while it holds it, never finds it expired while any other still works.

mod election;
mod observer;
mod record;

pub use election::{Election, Membership};
pub use observer::{DURATION, Members};
pub use record::{Holder, Member, Record, holder_of, pod_of, set_holder};
#[cfg(test)]
pub use {
    observer::{Observer, RENEW_DEADLINE},
    record::{renewal, without_pod},
};
