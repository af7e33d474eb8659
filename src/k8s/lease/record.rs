//! What the shared Lease says, and the changes that replicas make to it. No I/O.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Where the holder is reached.
const ADDRESS: &str = "cmset.dev/address";
/// Each member has these two annotations, named by the end of its identity. The first never changes.
const MEMBER: &str = "replica.cmset.dev/";
const RENEWED: &str = "renewed.cmset.dev/";

/// One replica, from when it joins until it leaves or lapses. It joins again under a new identity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Its pod's name, `_`, and random digits.
    pub identity: String,
    pub address: String,
    /// By the clock of its node.
    pub joined: Timestamp,
}

pub fn pod_of(identity: &str) -> &str {
    identity.split_once('_').map_or(identity, |(pod, _)| pod)
}

impl Member {
    pub fn pod(&self) -> &str {
        pod_of(&self.identity)
    }

    fn annotation(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.identity.rsplit('_').next().unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Holder {
    #[default]
    Nobody,
    Member(Member),
    /// A replica that shares no work, such as one of 0.1.
    Alone(Member),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub holder: Holder,
    /// Each with the text of its last renewal.
    pub members: Vec<(Member, String)>,
}

pub fn holder_of(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Record {
    pub fn of(lease: &Lease) -> Self {
        let annotations = lease.annotations();
        let entries = annotations.iter().filter(|(key, _)| key.starts_with(MEMBER));
        let members = entries.filter_map(|(_, text)| serde_json::from_str::<Member>(text).ok());
        let members: Vec<(Member, String)> = members
            .map(|member| (member.clone(), annotations.get(&member.annotation(RENEWED)).cloned().unwrap_or_default()))
            .collect();
        let mut record = Self { holder: Holder::Nobody, members };
        // No replica of any release has an identity without `_`, so someone has typed such a one.
        if let Some(identity) = holder_of(lease).filter(|identity| identity.contains('_')) {
            let acquired = lease.spec.as_ref().and_then(|spec| spec.acquire_time.as_ref());
            record.holder = match record.member(identity) {
                Some(member) => Holder::Member(member.clone()),
                None => Holder::Alone(Member {
                    identity: identity.to_owned(),
                    address: annotations.get(ADDRESS).cloned().unwrap_or_default(),
                    joined: acquired.map_or(Timestamp::MAX, |time| time.0),
                }),
            };
        }
        record
    }

    pub fn member(&self, identity: &str) -> Option<&Member> {
        self.members.iter().map(|(member, _)| member).find(|member| member.identity == identity)
    }
}

/// For any Lease.
pub fn set_holder(lease: &mut Lease, identity: Option<&str>, now: Timestamp) {
    let spec = lease.spec.get_or_insert_default();
    if identity.is_some() && spec.holder_identity.as_deref() != identity {
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    spec.holder_identity = identity.map(str::to_owned);
    spec.renew_time = Some(MicroTime(now));
}

pub fn set_leader(lease: &mut Lease, leader: Option<&Member>, now: Timestamp) {
    set_holder(lease, leader.map(|leader| leader.identity.as_str()), now);
    lease.annotations_mut().extend(leader.map(|leader| (ADDRESS.to_owned(), leader.address.clone())));
}

pub fn add(lease: &mut Lease, member: &Member, now: Timestamp) {
    lease.annotations_mut().insert(member.annotation(MEMBER), json!(member).to_string());
    lease.annotations_mut().insert(member.annotation(RENEWED), now.to_string());
}

pub fn remove(lease: &mut Lease, member: &Member) {
    for prefix in [MEMBER, RENEWED] {
        lease.annotations_mut().remove(&member.annotation(prefix));
    }
}

/// The Lease once the pod's replica has left it; `None` if it is not in it. A leader names its successor, since a
/// replica that shares no work would take a vacant Lease at once.
pub fn without_pod(lease: &Lease, pod: &str, now: Timestamp) -> Option<Lease> {
    let (record, mut left) = (Record::of(lease), lease.clone());
    let (own, others): (Vec<_>, Vec<_>) = record.members.iter().partition(|(member, _)| member.pod() == pod);
    own.iter().for_each(|(member, _)| remove(&mut left, member));
    if holder_of(lease).map(pod_of) == Some(pod) {
        let successor = others.into_iter().max_by_key(|(_, renewed)| renewed.parse::<Timestamp>().ok());
        set_leader(&mut left, successor.map(|(member, _)| member), now);
    }
    (left != *lease).then_some(left)
}

/// A JSON patch that applies only while the member is listed. It names no resourceVersion, so neither another
/// member's renewal nor anyone's label conflicts with it.
pub fn renewal(member: &Member, leads: bool, now: Timestamp) -> Value {
    let path = |prefix: &str| format!("/metadata/annotations/{}", member.annotation(prefix).replace('/', "~1"));
    let mut patch = vec![
        json!({"op": "test", "path": path(MEMBER), "value": json!(member).to_string()}),
        json!({"op": "add", "path": path(RENEWED), "value": now}),
    ];
    if leads {
        patch.push(json!({"op": "test", "path": "/spec/holderIdentity", "value": member.identity}));
        patch.push(json!({"op": "add", "path": "/spec/renewTime", "value": MicroTime(now)}));
    }
    patch.into()
}
