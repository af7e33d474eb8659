//! How much of each costly thing a replica does at once, for all its namespaces.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::notifier::Paces;
use super::pod;
use super::repository::Hosts;
use super::source::build_bytes;
use crate::k8s::{Activity, FairSemaphore};
use crate::revision::Limits;

pub struct Limiters {
    /// These two count bytes.
    pub(super) builds: Arc<FairSemaphore>,
    /// Revisions that are kept while their validators run.
    pub(super) validators: Arc<FairSemaphore>,
    /// A set's status, or its collection. A thousand at once would each open a connection, and crowd out the Lease.
    pub(super) writes: Arc<FairSemaphore>,
    /// Few, since nothing waits for a history.
    pub(super) histories: Arc<FairSemaphore>,
    /// To Prometheus.
    pub(super) queries: Arc<FairSemaphore>,
    /// Of branches.
    pub(super) pushes: Arc<FairSemaphore>,
    /// To git hosts' APIs and to chats.
    pub(super) deliveries: Arc<FairSemaphore>,
    pub(super) paces: Arc<Paces>,
    pub(super) annotations: Arc<Semaphore>,
    pub(super) pod_lists: Semaphore,
    pub(super) hosts: Arc<Hosts>,
    pub(super) activity: Arc<Activity>,
}

impl Limiters {
    pub fn new(limits: &Limits, activity: Arc<Activity>) -> Self {
        // Room for one build beside the two of a namespace, whatever the limit.
        let build = usize::try_from(build_bytes(limits)).unwrap_or_default();
        Self {
            builds: FairSemaphore::new(3 * build, 2 * build).into(),
            validators: FairSemaphore::new(192 << 20, 64 << 20).into(),
            writes: FairSemaphore::new(24, 8).into(),
            histories: FairSemaphore::new(2, 1).into(),
            queries: FairSemaphore::new(64, 8).into(),
            pushes: FairSemaphore::new(16, 2).into(),
            deliveries: FairSemaphore::new(64, 4).into(),
            paces: Arc::default(),
            annotations: Semaphore::new(pod::CONCURRENT_WRITES).into(),
            pod_lists: Semaphore::new(8),
            hosts: Arc::default(),
            activity,
        }
    }
}
