//! How much of each costly thing a replica does at once, for all its namespaces.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::pod;
use super::repository::Hosts;
use crate::controller::delivery::Activity;
use crate::k8s::FairSemaphore;

pub struct Limiters {
    /// These two count bytes.
    pub(super) builds: Arc<FairSemaphore>,
    /// Revisions that are kept while their validators run.
    pub(super) validators: Arc<FairSemaphore>,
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
            builds: FairSemaphore::new(288 << 20, 192 << 20).into(),
            validators: FairSemaphore::new(192 << 20, 64 << 20).into(),
            writes: FairSemaphore::new(24, 8).into(),
            histories: FairSemaphore::new(2, 1).into(),
            annotations: Semaphore::new(pod::CONCURRENT_WRITES).into(),
            hosts: Arc::default(),
            activity: Arc::default(),
        }
    }
}
