//! One task for each wanted object, so that a slow or failing one holds up no other.

use std::collections::HashMap;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};

use super::cache::Cache;
use super::key::Key;

const AFTER_PANIC: Duration = Duration::from_secs(1);

/// In one namespace, or in all.
pub async fn supervise<V, Work>(
    cache: &Cache<V>,
    namespace: Option<&str>,
    is_wanted: impl Fn(&V) -> bool,
    start: impl Fn(Key) -> Work,
) where
    Work: Future<Output = ()> + Send + 'static,
{
    let changes = cache.changes(namespace);
    let mut tasks: JoinSet<()> = JoinSet::new();
    let mut running: HashMap<Key, (String, AbortHandle)> = HashMap::new();
    loop {
        let keys = tokio::select! {
            keys = changes.take() => keys,
            Some(ended) = tasks.join_next_with_id() => {
                // A task ends when it misses its object, which may since have come back; or on a bug.
                let id = ended.as_ref().map_or_else(|error| error.id(), |(id, ())| *id);
                if ended.as_ref().is_err_and(|error| error.is_cancelled()) {
                    continue;
                }
                if ended.is_err() {
                    tokio::time::sleep(AFTER_PANIC).await;
                }
                running.extract_if(|_, (_, task)| task.id() == id).map(|(key, _)| key).collect()
            }
        };
        for key in keys {
            let uid = cache.uid(&key).filter(|_| cache.get(&key).is_some_and(|object| is_wanted(&object)));
            if running.get(&key).map(|(uid, _)| uid) == uid.as_ref() {
                continue;
            }
            if let Some((_, task)) = running.remove(&key) {
                task.abort();
            }
            if let Some(uid) = uid {
                running.insert(key.clone(), (uid, tasks.spawn(start(key))));
            }
        }
    }
}
