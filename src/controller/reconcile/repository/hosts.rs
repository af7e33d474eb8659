//! The pace at which git hosts are asked.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::api::SourceError;
use crate::git::{Attempt, Backoff, Remote};
use crate::k8s::{FairSemaphore, hold_permit_at_most};

/// A server that hangs holds up the fetches of others for no longer.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Hosts {
    fetches: FairSemaphore,
    /// By URL and credentials. When a token ends, only so many fail before the others hear of it.
    logins: FairSemaphore,
    backoff: Mutex<Backoff>,
}

impl Default for Hosts {
    fn default() -> Self {
        Self {
            fetches: FairSemaphore::new(64, 16),
            logins: FairSemaphore::new(Semaphore::MAX_PERMITS, 4),
            backoff: Mutex::default(),
        }
    }
}

impl Hosts {
    pub fn holds(&self, attempt: &Attempt) -> Option<(SourceError, Duration)> {
        self.backoff.lock().holds(attempt, Instant::now())
    }

    /// Does `work` once it has a permit, unless the server is being left alone.
    pub async fn visit(
        &self,
        namespace: &str,
        remote: &Remote,
        attempt: &Attempt,
        work: impl Future<Output = Result<(), SourceError>>,
    ) -> Result<(), SourceError> {
        let login = if remote.credentials.has_login() { Some(self.logins.take(&attempt.key).await) } else { None };
        let permits = (login, self.fetches.take(namespace).await);
        self.backoff.lock().admit(attempt, Instant::now())?;
        let noted = async {
            work.await.inspect(|()| self.note(attempt, None)).inspect_err(|error| self.note(attempt, Some(error)))
        };
        hold_permit_at_most(permits, PERMIT_TIMEOUT, noted).await
    }

    fn note(&self, attempt: &Attempt, failure: Option<&SourceError>) {
        self.backoff.lock().note(attempt, failure, Instant::now());
    }
}
