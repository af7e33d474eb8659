//! What is done for each injected pod: its restarts and upgrades, and the annotation that shows its reloader's report.

mod annotations;
mod restarts;
mod upgrades;

use std::sync::Arc;

pub use self::annotations::{Annotator, CONCURRENT_WRITES};
pub use self::restarts::Restarter;
pub use self::upgrades::Upgrader;
use crate::controller::delivery::{SessionGuard, SessionTable};
use crate::k8s::Key;

pub struct PodReconciler {
    pub sessions: Arc<SessionTable>,
    pub restarter: Restarter,
    pub annotator: Annotator,
}

impl PodReconciler {
    pub async fn run(self: Arc<Self>, key: Key) {
        let _guard = SessionGuard::new(&self.sessions, &key);
        tokio::join!(self.restarter.run(&key), self.annotator.run(&key));
    }
}
