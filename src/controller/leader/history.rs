//! Writes a set's ConfigHistory behind its status. No rollout waits for it, and no record stays in memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Resource;
use kube::api::PostParams;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Term;
use crate::api::{ConfigHistory, ConfigHistorySpec, ConfigMapSet};
use crate::controller::actions;
use crate::controller::notify::Topic;
use crate::history::Snapshot;
use crate::k8s::{Key, WithTimeout, error_message, has_code};

/// What happens to a change within this time becomes one write.
const COALESCE: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// While writes fail, the oldest are lost beyond this.
const MAX_PENDING: usize = 32;

type Seen = (Arc<Snapshot>, Timestamp);

pub async fn run(term: &Term, key: &Key) {
    let context = &term.context;
    let (pending, added, acted) = (Mutex::new(VecDeque::<Seen>::new()), Notify::new(), Notify::new());
    let observe = async {
        let listener = context.notifications.listen([Topic::Set(key.clone())]);
        let mut last: Option<Arc<Snapshot>> = None;
        while let Some(set) = context.sets.get(key) {
            if let Some(snapshot) =
                Snapshot::of(&set, actions::verified(context, &set)).filter(|it| last.as_deref() != Some(it))
            {
                // Whoever acts is likely to look at the history next.
                if last.as_ref().is_some_and(|last| last.actions != snapshot.actions) {
                    acted.notify_one();
                }
                let mut pending = pending.lock();
                pending.push_back((last.insert(Arc::new(snapshot)).clone(), Timestamp::now()));
                let surplus = pending.len().saturating_sub(MAX_PENDING);
                pending.drain(..surplus);
                added.notify_one();
            }
            listener.wait().await;
        }
    };
    let run = async {
        let mut pause = COALESCE;
        loop {
            added.notified().await;
            drop(timeout(COALESCE, acted.notified()).await);
            let permit = term.histories.take(&key.namespace).await;
            let seen = Vec::from(pending.lock().clone());
            let Some(set) = context.sets.get(key).filter(|_| !seen.is_empty()) else { continue };
            let outcome = Box::pin(write(term, &set, &seen)).await;
            drop(permit);
            let Err(error) = outcome else {
                pending.lock().retain(|(it, _)| !seen.iter().any(|(written, _)| Arc::ptr_eq(it, written)));
                pause = COALESCE;
                continue;
            };
            if !has_code(&error, 409) {
                context.metrics.history_failures.inc();
                let message = format!("cannot write its ConfigHistory, and will try again: {}", error_message(&error));
                context.events.emit(set.object_ref(&()), true, "HistoryNotWritten", &message);
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_RETRY);
            added.notify_one();
        }
    };
    tokio::select! {
        () = observe => {}
        () = run => {}
    }
}

/// A restored record is adopted, so that it goes when its set does.
async fn write(term: &Term, set: &ConfigMapSet, seen: &[Seen]) -> Result<(), kube::Error> {
    let Key { namespace, name } = Key::of(&set.metadata);
    let (api, params) = (term.context.api::<ConfigHistory>(&namespace), PostParams::default());
    let found = api.get_opt(&name).with_timeout().await?;
    let mut record = found.clone().unwrap_or_else(|| ConfigHistory::new(&name, ConfigHistorySpec::default()));
    record.metadata.owner_references = Some(set.owner_ref(&()).into_iter().collect());
    seen.iter().for_each(|(snapshot, time)| snapshot.add_to(&mut record.spec, *time));
    match found {
        _ if !term.is_current() => Ok(()),
        Some(found) if (&found.spec, &found.metadata) == (&record.spec, &record.metadata) => Ok(()),
        Some(_) => api.replace(&name, &params, &record).with_timeout().await.map(drop),
        None => api.create(&params, &record).with_timeout().await.map(drop),
    }
}
