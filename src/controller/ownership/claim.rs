//! Who should own a namespace, and what a replica does next about its Lease. No I/O.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use sha2::{Digest, Sha256};

use crate::api::keys;
use crate::k8s::lease::{Holder, Member, Members, holder_of, pod_of, set_holder};

/// On a namespace's Lease: the uid of the shared Lease that listed its holder.
const LISTED_IN: &str = "cmset.dev/listed-in";

/// Rendezvous hashing: a replica that comes takes only its own share, and one that goes leaves only its own. It goes
/// by the pod's name, so a container that restarts gets the same namespaces.
pub fn preferred<'a>(namespace: &str, members: impl IntoIterator<Item = &'a Member>) -> Option<&'a Member> {
    members.into_iter().max_by_key(|member| <[u8; 32]>::from(Sha256::digest(format!("{}/{namespace}", member.pod()))))
}

/// What one replica sees of one namespace.
pub struct Observation<'a> {
    pub namespace: &'a str,
    pub me: &'a Member,
    /// Read after `lease`, so that it has every member that has written that.
    pub members: &'a Members,
    pub lease: Option<&'a Lease>,
    /// The holder of a Lease that someone has just deleted. It may not have heard of that yet.
    pub deleted_from: Option<&'a str>,
    /// Whether the namespace has anything of cmset's.
    pub is_needed: bool,
}

/// For a replica that does not work on the namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Wait,
    /// Work begins only after this write, even if the Lease names the replica already: a release whose answer was
    /// lost may still arrive.
    Take,
    Release,
    Delete,
}

impl Observation<'_> {
    fn holder(&self) -> Option<&str> {
        self.lease.map_or(self.deleted_from, holder_of)
    }

    /// Whether another replica may be working on the namespace.
    fn is_taken(&self) -> bool {
        let listed_in = self.lease.and_then(|lease| lease.annotations().get(LISTED_IN));
        let would_be_listed = listed_in == Some(&self.members.uid) || self.members.is_uid_settled;
        let other = self.holder().filter(|holder| pod_of(holder) != self.me.pod());
        other.is_some_and(|other| self.members.get(other).is_some() || !would_be_listed)
    }

    fn is_held(&self) -> bool {
        self.lease.and_then(holder_of) == Some(&self.me.identity)
    }

    fn is_sharing(&self) -> bool {
        !matches!(self.members.holder, Holder::Alone(_)) && self.members.all.contains(self.me)
    }

    pub fn step(&self) -> Step {
        if !self.is_sharing() || self.is_taken() {
            return Step::Wait;
        }
        let is_preferred = preferred(self.namespace, &self.members.all) == Some(self.me);
        match self.lease {
            _ if is_preferred && self.is_needed => Step::Take,
            _ if self.is_held() => Step::Release,
            Some(_) if is_preferred => Step::Delete,
            _ => Step::Wait,
        }
    }

    /// For the replica that works on the namespace. It gives way only to one that has lasted, so that a replica that
    /// keeps crashing takes no pod's stream down with it.
    pub fn goes_on(&self) -> bool {
        let has_lasted = |member: &Member| member != self.me && self.members.settled.contains(&member.identity);
        self.is_needed
            && self.is_sharing()
            && self.is_held()
            && !preferred(self.namespace, &self.members.all).is_some_and(has_lasted)
    }

    /// The Lease to write, with the resourceVersion that was seen.
    pub fn held_by(&self, holder: Option<&Member>, now: Timestamp) -> Lease {
        let mut lease = self.lease.cloned().unwrap_or_default();
        lease.metadata.name = Some(keys::namespace_lease(self.namespace));
        lease.annotations_mut().insert(LISTED_IN.into(), self.members.uid.clone());
        set_holder(&mut lease, holder.map(|holder| holder.identity.as_str()), now);
        lease
    }
}
