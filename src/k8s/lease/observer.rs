//! Which replicas are alive, as one of them has seen the shared Lease change. No I/O. Every decision uses that
//! replica's monotonic clock, never the times written in the Lease.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::time::Instant;

use super::record::{self, Holder, Member, Record};

/// A replica that has not renewed for this long is removed.
pub const DURATION: Duration = Duration::from_secs(15);
/// It stops this long after it sent its last good renewal, which is well before that.
pub const RENEW_DEADLINE: Duration = Duration::from_secs(10);

/// A value, and since when it has been seen.
#[derive(Clone)]
struct Seen {
    value: String,
    since: Instant,
}

impl Seen {
    fn update(before: Option<Self>, value: String, now: Instant) -> Self {
        before.filter(|before| before.value == value).unwrap_or(Self { value, since: now })
    }
}

#[derive(Clone, Default)]
pub struct Observer {
    lease: Option<Lease>,
    record: Record,
    uid: Option<Seen>,
    changed_at: Option<Instant>,
    /// By identity: when the member was first seen, and its last renewal.
    members: HashMap<String, (Instant, Seen)>,
}

/// The replicas at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Members {
    pub holder: Holder,
    pub all: Vec<Member>,
    /// The identities of those that have been seen for as long as a Lease lasts.
    pub settled: Vec<String>,
    /// The shared Lease's. One that was deleted and made again does not list the earlier members, which may still work.
    pub uid: String,
    /// Whether they have all lapsed by now.
    pub is_uid_settled: bool,
}

impl Members {
    pub fn get(&self, identity: &str) -> Option<&Member> {
        self.all.iter().find(|member| member.identity == identity)
    }
}

impl Observer {
    pub fn observe(&mut self, lease: Option<&Lease>, now: Instant) {
        if lease.map(|it| &it.metadata.resource_version) == self.lease.as_ref().map(|it| &it.metadata.resource_version)
        {
            return;
        }
        self.lease = lease.cloned();
        self.record = lease.map(Record::of).unwrap_or_default();
        self.uid = lease.and_then(Lease::uid).map(|uid| Seen::update(self.uid.take(), uid, now));
        self.changed_at = Some(now);
        let mut before = std::mem::take(&mut self.members);
        for (member, renewal) in &self.record.members {
            let (first, last) = before.remove(&member.identity).unzip();
            self.members
                .insert(member.identity.clone(), (first.unwrap_or(now), Seen::update(last, renewal.clone(), now)));
        }
    }

    pub fn members(&self, now: Instant) -> Members {
        let all: Vec<Member> = self.record.members.iter().map(|(member, _)| member.clone()).collect();
        let is_settled = |id: &String| self.members.get(id).is_some_and(|(first, _)| now >= *first + DURATION);
        Members {
            holder: self.record.holder.clone(),
            settled: all.iter().map(|member| member.identity.clone()).filter(is_settled).collect(),
            all,
            uid: self.uid.as_ref().map(|uid| uid.value.clone()).unwrap_or_default(),
            is_uid_settled: self.uid.as_ref().is_some_and(|uid| now >= uid.since + DURATION),
        }
    }

    /// When the member's last renewal was seen.
    pub fn renewed_at(&self, identity: &str) -> Option<Instant> {
        self.members.get(identity).map(|(_, renewal)| renewal.since)
    }

    /// The Lease with the dead removed, `me` in it, and a leader; `None` if it is so, or if `me` must wait for a
    /// replica that works alone. It keeps its resourceVersion, so it is written only if nobody has renewed since.
    pub fn next_lease(
        &self,
        me: &Member,
        is_joining: bool,
        has_ended: impl Fn(&Member) -> bool,
        (now, time): (Instant, Timestamp),
    ) -> Option<Lease> {
        // A pod runs one controller at a time, so any other entry in its name is a dead one's.
        let is_dead = |other: &Member, heard: Option<Instant>| {
            other != me && (other.pod() == me.pod() || has_ended(other) || heard.is_some_and(|at| now >= at + DURATION))
        };
        let needs_leader = match &self.record.holder {
            Holder::Nobody => true,
            Holder::Member(leader) => is_dead(leader, self.renewed_at(&leader.identity)),
            Holder::Alone(other) if is_dead(other, self.changed_at) => true,
            Holder::Alone(_) => return None,
        };
        if !is_joining && self.record.member(&me.identity).is_none() {
            return None;
        }
        let members = self.record.members.iter().map(|(member, _)| member);
        let dead: Vec<&Member> = members.filter(|it| is_dead(it, self.renewed_at(&it.identity))).collect();
        if !is_joining && !needs_leader && dead.is_empty() {
            return None;
        }
        let mut lease = self.lease.clone().unwrap_or_default();
        dead.into_iter().for_each(|member| record::remove(&mut lease, member));
        if is_joining {
            record::add(&mut lease, me, time);
        }
        if needs_leader {
            record::set_leader(&mut lease, Some(me), time);
            lease.spec.get_or_insert_default().lease_duration_seconds = i32::try_from(DURATION.as_secs()).ok();
        }
        Some(lease)
    }
}
