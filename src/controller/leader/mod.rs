//! What only the leader does. All of it ends with its term, and the next leader rebuilds it from the sets' status
//! and the reloaders' reports.

mod classes;
mod condition;
mod desired_state;
mod evictions;
mod gc;
mod history;
mod pod_annotations;
mod registry;
mod repository;
mod restarts;
mod rollout;
mod sessions;
mod source;
mod supervisor;
mod webhook_config;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub use repository::clear_repository_cache;
pub use sessions::{Instruction, SessionHandle};
pub use source::Check;
use tokio::sync::watch;
use tokio::time::Instant;

use self::registry::Registry;
use self::supervisor::supervise;
use super::context::Context;
use super::pod::PodInfo;
use crate::k8s::{FairSemaphore, Key};

/// How long a new leader lets running reloaders find it, before it takes them for silent.
const ROLL_CALL: Duration = Duration::from_secs(4);
const LONGEST_GATHERING: Duration = Duration::from_secs(30);
/// Fewer reloaders than this connect in no time, whatever else goes on.
const CROWD: usize = 200;
/// The pause before another attempt at a write that failed.
const RETRY: Duration = Duration::from_secs(1);

/// One replica's time as leader.
pub struct Term {
    context: Arc<Context>,
    began: Instant,
    deadline: Mutex<Option<Instant>>,
    sessions: sessions::SessionTable,
    coverage: webhook_config::Coverage,
    repositories: Registry<repository::Repository>,
    hosts: repository::Hosts,
    /// By set. Whoever spends a set's budget holds its lock from looking at the pods until changing them.
    budgets: Registry<tokio::sync::Mutex<()>>,
    /// By the validator's pod.
    pub checks: Registry<Check>,
    pod_annotations: pod_annotations::WriteLimiter,
    builds: FairSemaphore,
    /// Reading a stored revision back.
    loads: FairSemaphore,
    /// A set's status, or its tidying. A thousand at once would each open a connection, and crowd out the Lease.
    writes: FairSemaphore,
    /// Few, since nothing waits for a history.
    histories: FairSemaphore,
}

impl Term {
    pub fn new(context: Arc<Context>, deadline: Instant) -> Self {
        Self {
            context,
            began: Instant::now(),
            deadline: Mutex::new(Some(deadline)),
            sessions: sessions::SessionTable::default(),
            coverage: webhook_config::Coverage::default(),
            repositories: Registry::default(),
            hosts: repository::Hosts::default(),
            budgets: Registry::default(),
            checks: Registry::default(),
            pod_annotations: pod_annotations::WriteLimiter::default(),
            // Each of these two holds a revision in memory.
            builds: FairSemaphore::new(3, 2),
            loads: FairSemaphore::new(3, 2),
            writes: FairSemaphore::new(24, 8),
            histories: FairSemaphore::new(2, 1),
        }
    }

    pub fn deadline(&self) -> Instant {
        self.deadline.lock().unwrap_or(self.began)
    }

    /// Asked right before each act, since a process that was frozen may wake in the middle of its work.
    pub fn is_current(&self) -> bool {
        Instant::now() < self.deadline()
    }

    /// A term that has lapsed stays over.
    pub fn extend(&self, until: Instant) {
        let mut deadline = self.deadline.lock();
        *deadline = deadline.filter(|deadline| Instant::now() < *deadline).map(|_| until);
    }

    pub fn end(&self) {
        *self.deadline.lock() = None;
    }
}

/// Runs for ever; dropping it stops every task of the term.
pub async fn lead(term: Arc<Term>) {
    let context = &term.context;
    let gathering = watch::Sender::new(false);
    let each_set = |key: Key| {
        let (term, mut gathered) = (term.clone(), gathering.subscribe());
        async move {
            let (sources, resolved) = watch::channel(source::Resolved::default());
            let follow = async {
                drop(gathered.wait_for(|is_gathered| *is_gathered).await);
                tokio::join!(source::run(&term, &key, sources), history::run(&term, &key));
            };
            tokio::join!(follow, rollout::run(&term, &key, resolved));
        }
    };
    let each_pod = |key: Key| {
        let term = term.clone();
        async move {
            let _guard = sessions::SessionGuard::new(&term, &key);
            tokio::join!(restarts::run(&term, &key), pod_annotations::run(&term, &key));
        }
    };
    tokio::join!(
        gather(&term, &gathering),
        webhook_config::run(&term),
        supervise(&context.repositories, |_| true, |key| repository::run(term.clone(), key)),
        supervise(&context.classes, |_| true, |key| classes::run(term.clone(), key)),
        supervise(&context.sets, |set| set.metadata.deletion_timestamp.is_none(), each_set),
        supervise(&context.pods, |pod| pod.injection.is_injected(), each_pod),
    );
}

/// A new leader of a large fleet lets the reloaders connect before it builds every set again. Until then no pod could
/// be given anything new anyway.
async fn gather(term: &Term, gathered: &watch::Sender<bool>) {
    let is_awaited = |pod: &Arc<PodInfo>| pod.reloader_runs() && !pod.marked_lost && !term.is_connected(pod);
    while term.began.elapsed() < LONGEST_GATHERING
        && term.context.pods.all().into_iter().filter(is_awaited).count() > CROWD
    {
        tokio::time::sleep(RETRY / 2).await;
    }
    gathered.send_replace(true);
}
