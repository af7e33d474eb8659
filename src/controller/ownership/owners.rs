//! Who owns a namespace now, as this replica's caches show.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;

use crate::api::{ConfigNotifier, keys};
use crate::controller::index::{Repositories, Sets};
use crate::k8s::lease::{Election, Holder, Member, holder_of};
use crate::k8s::{Cache, Key, Listener};

#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Nobody,
    This(Member),
    Other(Member),
    /// A replica that owns every namespace and renews no entry, as one of 0.1 does while it leads.
    Alone(Member),
}

impl Owner {
    pub fn member(&self) -> Option<&Member> {
        match self {
            Self::Nobody => None,
            Self::This(member) | Self::Other(member) | Self::Alone(member) => Some(member),
        }
    }
}

#[derive(Clone)]
pub struct Owners {
    pub election: Arc<Election>,
    pub pod_name: String,
    pub sets: Arc<Sets>,
    pub repositories: Arc<Repositories>,
    pub notifiers: Arc<Cache<ConfigNotifier>>,
    pub trusts: Arc<Cache<ConfigMap>>,
}

impl Owners {
    fn lease_key(&self, namespace: &str) -> Key {
        self.election.shared().sibling(&keys::namespace_lease(namespace))
    }

    pub(super) fn lease(&self, namespace: &str) -> Option<Arc<Lease>> {
        self.election.leases.get(&self.lease_key(namespace))
    }

    /// Woken when the namespace's owner may have changed.
    pub fn listen(&self, namespace: &str) -> Listener {
        let mut listener = Listener::to(&self.lease_key(namespace), &[&self.election.leases.changed]);
        listener.add_any(&self.election.changed);
        listener
    }

    pub fn of(&self, namespace: &str) -> Owner {
        let (lease, members) = (self.lease(namespace), self.election.members());
        if let Holder::Alone(other) = members.holder {
            return Owner::Alone(other);
        }
        let Some(holder) = lease.as_deref().and_then(holder_of).and_then(|identity| members.get(identity)).cloned()
        else {
            return Owner::Nobody;
        };
        match self.election.membership() {
            Some(own) if own.member == holder => Owner::This(holder),
            _ if holder.pod() == self.pod_name => Owner::Nobody,
            _ => Owner::Other(holder),
        }
    }

    pub fn is_own(&self, namespace: &str) -> bool {
        matches!(self.of(namespace), Owner::This(_))
    }

    pub fn has_leader(&self) -> bool {
        self.election.members().holder != Holder::Nobody
    }

    /// The CA's ConfigMap stays after the last set, as its pods do, and those may be in the middle of a restart.
    pub fn is_needed(&self, namespace: &str) -> bool {
        self.sets.has_any_in(namespace)
            || self.repositories.has_any_in(namespace)
            || self.notifiers.has_any_in(namespace)
            || self.trusts.has_any_in(namespace)
    }

    /// The namespaces that need an owner.
    pub fn needed(&self) -> BTreeSet<String> {
        [self.sets.namespaces(), self.repositories.namespaces(), self.notifiers.namespaces(), self.trusts.namespaces()]
            .into_iter()
            .flatten()
            .collect()
    }
}
