//! Keeps the posts with one token within their host's limits.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::api::NotifierType;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Pace {
    /// Of the last hour, where the host counts those.
    posts: VecDeque<Instant>,
    not_before: Option<Instant>,
}

/// The time between two posts, and how many an hour may have. Both leave some room for the token's other uses.
fn limits(kind: NotifierType) -> (Duration, Option<usize>) {
    match kind {
        NotifierType::Github => (Duration::from_secs(1), Some(450)),
        NotifierType::Bitbucket => (Duration::from_millis(500), Some(900)),
        NotifierType::Slack | NotifierType::Teams => (Duration::from_millis(1100), None),
        _ => (Duration::from_millis(250), None),
    }
}

impl Pace {
    /// Counts a post, or says how long it has to wait. The last third of an hour's posts is kept for final states.
    /// Each of the `replicas` that may post with this token gets an equal share.
    pub fn take(&mut self, kind: NotifierType, replicas: usize, is_final: bool, now: Instant) -> Result<(), Duration> {
        let ((gap, hourly), replicas) = (limits(kind), replicas.max(1));
        let (gap, hourly) = (gap * u32::try_from(replicas).unwrap_or(1), hourly.map(|all| (all / replicas).max(2)));
        self.posts.retain(|post| now.duration_since(*post) < HOUR);
        let allowed = hourly.map(|all| if is_final { all } else { all * 2 / 3 });
        let in_the_way = allowed.and_then(|allowed| self.posts.get(self.posts.len().checked_sub(allowed)?));
        if let Some(time) = self.not_before.max(in_the_way.map(|post| *post + HOUR)).filter(|time| *time > now) {
            return Err(time - now);
        }
        self.posts.extend(hourly.map(|_| now));
        self.not_before = Some(now + gap);
        Ok(())
    }

    /// The host has asked for it.
    pub fn pause(&mut self, pause: Duration, now: Instant) {
        self.not_before = self.not_before.max(Some(now + pause));
    }
}
