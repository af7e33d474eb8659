//! What is refused before it reaches a rollout: commits by the source, and pods by the webhook.

use super::clock::{Clock, after};
use super::model::{Input, Resolution};
use super::text::clip;
use crate::api::{Change, ConfigMapSetStatus, Duration, Refusal, RefusedPods, SourceReason};

const MAX_MESSAGE: usize = 512;
/// The replica that refused the pods needs less than this to try them on a new spec.
const RECHECK: Duration = Duration::from_secs(5);

/// A refusal stands through an outage of the git host, which says nothing of the commit.
pub fn commits(input: &Input, status: &ConfigMapSetStatus) -> Vec<Refusal> {
    let of = |version: Option<&String>, resolution: Option<&Resolution>| {
        let before = status.refused.iter().find(|refusal| refusal.version.as_ref() == version);
        let error = match resolution {
            Some(Ok(_)) => return None,
            Some(Err(error)) if error.reason != SourceReason::FetchFailed => error,
            _ => return before.cloned(),
        };
        let culprit = error.culprit.as_ref()?;
        // After a force push that leaves one change, the earlier refusal is no longer on the branch.
        let message = clip(&error.message, MAX_MESSAGE);
        let fault = |message: &str, change: &Change| {
            clip(&message.replace(&change.name().unwrap_or_default(), ""), MAX_MESSAGE / 2)
        };
        let is_same_fault =
            |before: &&Refusal| fault(&before.message, &before.change) == fault(&message, &culprit.change);
        let earlier = before.filter(is_same_fault).filter(|_| culprit.change.earlier_commits > 0);
        let first = earlier.and_then(|before| before.first_commit.as_ref()).or(culprit.change.commit.as_ref());
        let same = before.filter(|before| before.change.commit == culprit.change.commit);
        Some(Refusal {
            version: version.cloned(),
            change: culprit.change.clone(),
            first_commit: first.filter(|_| culprit.is_new).cloned(),
            first_tip: same.map_or(culprit.change.tip.clone(), |it| it.first_tip.clone()).filter(|_| culprit.is_new),
            reason: error.reason.to_string(),
            message,
            since: same.map_or(input.now, |it| it.since),
        })
    };
    let versions = input.set.spec.versions.iter().map(|it| of(Some(&it.name), input.sources.versions.get(&it.name)));
    std::iter::once(of(None, input.sources.main.as_ref())).chain(versions).flatten().collect()
}

/// The replica that refused them writes this, and takes it back. It lapses in case that replica is gone.
pub fn pods(status: &ConfigMapSetStatus, clock: &Clock) -> Option<RefusedPods> {
    let mut refused = status.refused_pods.clone()?;
    if refused.generation != status.observed_generation {
        refused.until = refused.until.min(after(RECHECK, clock.now));
    }
    (!clock.has_come(refused.until)).then_some(refused)
}
