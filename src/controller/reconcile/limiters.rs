//! How much of each costly thing a replica does at once, for all its namespaces.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::pod;
use super::repository::Hosts;
use crate::controller::delivery::Activity;
use crate::k8s::FairSemaphore;

pub struct Limiters {
    pub(super) builds: Arc<FairSemaphore>,
    /// Reading a stored revision back.
    pub(super) loads: Arc<FairSemaphore>,
    /// A set's status, or its collection. A thousand at once would each open a connection, and crowd out the Lease.
    pub(super) writes: Arc<FairSemaphore>,
    /// Few, since nothing waits for a history.
    pub(super) histories: Arc<FairSemaphore>,
    pub(super) annotations: Arc<Semaphore>,
    pub(super) hosts: Arc<Hosts>,
    pub(super) activity: Arc<Activity>,
}

impl Default for Limiters {
    fn default() -> Self {
        Self {
            // Each of these two holds a revision in memory.
            builds: FairSemaphore::new(3, 2).into(),
            loads: FairSemaphore::new(3, 2).into(),
            writes: FairSemaphore::new(24, 8).into(),
            histories: FairSemaphore::new(2, 1).into(),
            annotations: Semaphore::new(pod::CONCURRENT_WRITES).into(),
            hosts: Arc::default(),
            activity: Arc::default(),
        }
    }
}
