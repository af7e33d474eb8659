//! What each reloader last said, and what it is to be told.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::Term;
use crate::api::{ConfigMapSet, RevisionName, keys};
use crate::controller::pod::PodInfo;
use crate::controller::signals::Topic;
use crate::inject::selects;
use crate::k8s::Key;
use crate::protocol::{Account, MAX_ERROR_CHARS, Order};
use crate::revision::one_line;
use crate::rollout::PodState;

#[derive(Clone, PartialEq)]
pub enum Instruction {
    Assign(Box<Order>),
    Wait(String),
}

/// By the pod's uid. An entry outlives its stream, so a pod that goes silent is still known by its last word.
#[derive(Default)]
pub struct Peers(Mutex<HashMap<String, Peer>>);

struct Peer {
    /// The open stream's number, and when it opened.
    stream: Option<(u64, Timestamp)>,
    accounts: BTreeMap<String, Account>,
    instructions: BTreeMap<String, Instruction>,
}

/// One of a set's pods at one moment.
pub struct Member {
    pub pod: Arc<PodInfo>,
    pub state: PodState,
    /// Whether it is to have decrypted files, if it has an assignment.
    pub decrypted: bool,
    /// Whether its report answers that.
    pub has_answered: bool,
    /// Whether one more swap would empty a `subPath` mount of a running container.
    pub must_restart_first: bool,
    /// The revision whose folder its reloader would use again, with no swap under way.
    pub outgoing: Option<RevisionName>,
    stream: Option<u64>,
}

/// A set's pods, finished ones aside.
pub struct Roster {
    pub members: Vec<Member>,
    pub not_injected: Vec<String>,
    pub windows: Vec<String>,
}

impl Roster {
    pub fn states(&self) -> Vec<PodState> {
        self.members.iter().map(|member| member.state.clone()).collect()
    }
}

impl Term {
    pub(super) fn pods_of(&self, set: &ConfigMapSet) -> Vec<Arc<PodInfo>> {
        self.context.pods.in_namespace(set.metadata.namespace.as_deref().unwrap_or_default(), |pod| {
            !pod.finished && selects(set, &pod.labels) && !pod.labels.contains_key(keys::VALIDATES)
        })
    }

    pub(super) fn roster(&self, set: &ConfigMapSet) -> Roster {
        let name = set.name_any();
        let (injected, others): (Vec<_>, Vec<_>) =
            self.pods_of(set).into_iter().partition(|pod| pod.shape.carries(&name));
        let peers = self.peers.0.lock();
        let member = |pod: Arc<PodInfo>| {
            let peer = peers.get(&pod.uid);
            let account = peer.and_then(|peer| peer.accounts.get(&name));
            let stream = peer.and_then(|peer| peer.stream).filter(|_| account.is_some());
            let mut state = pod.state(set, account, stream.map(|(_, since)| since));
            let mut decrypted = account.is_some_and(|account| account.decrypted);
            if let Some(Instruction::Assign(order)) = peer.and_then(|peer| peer.instructions.get(&name)) {
                state.assignment = Some(order.assignment.clone());
                decrypted = order.decrypted;
            }
            let has_answered =
                account.is_some_and(|account| account.decrypted == decrypted && account.report.error.is_none());
            let must_restart_first = account.is_some_and(|account| pod.must_restart_first(set, account, &state));
            let assigned = state.assignment.as_ref().map(|assignment| &assignment.revision);
            let outgoing =
                account.filter(|it| it.report.active.as_ref() == assigned).and_then(|it| it.outgoing.clone());
            Member {
                outgoing,
                pod,
                state,
                decrypted,
                has_answered,
                must_restart_first,
                stream: stream.map(|(number, _)| number),
            }
        };
        let names = |is_for_windows: bool| {
            let pods = others.iter().filter(|pod| !pod.terminating && pod.is_for_windows == is_for_windows);
            pods.map(|pod| pod.key.name.clone()).collect()
        };
        Roster { members: injected.into_iter().map(member).collect(), not_injected: names(false), windows: names(true) }
    }

    /// Returns whether it is news. It is dropped if the pod has reconnected since the roster was taken: its new report
    /// calls for a new plan.
    pub(super) fn instruct(&self, member: &Member, set: &str, instruction: Instruction) -> bool {
        let mut peers = self.peers.0.lock();
        let is_same_stream =
            |peer: &&mut Peer| member.stream.is_some() && peer.stream.map(|(number, _)| number) == member.stream;
        let Some(peer) = peers.get_mut(&member.pod.uid).filter(is_same_stream) else { return false };
        let is_news = peer.instructions.get(set) != Some(&instruction);
        if is_news {
            peer.instructions.insert(set.to_owned(), instruction);
            self.views.hold_back();
            self.context.signals.raise(&Topic::Orders(member.pod.key.clone()));
        }
        is_news
    }

    pub(super) fn is_connected(&self, pod: &PodInfo) -> bool {
        self.peers.0.lock().get(&pod.uid).is_some_and(|peer| peer.stream.is_some())
    }

    /// By set; `None` if the reloader has not been heard from.
    pub(super) fn accounts(&self, pod: &PodInfo) -> Option<BTreeMap<String, Account>> {
        self.peers.0.lock().get(&pod.uid).map(|peer| peer.accounts.clone())
    }
}

/// Forgets a pod's reloader when the pod's task ends.
pub struct Presence<'a> {
    term: &'a Term,
    uid: Option<String>,
}

impl<'a> Presence<'a> {
    pub fn new(term: &'a Term, pod: &Key) -> Self {
        Self { term, uid: term.context.pods.uid(pod) }
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        if let Some(uid) = &self.uid {
            self.term.peers.0.lock().remove(uid);
        }
    }
}

/// A stream's place at the leader. A pod has one: a new stream unseats the last.
pub struct Seat {
    term: Arc<Term>,
    pod: Key,
    uid: String,
    number: u64,
    sets: Vec<String>,
}

/// What a pod says goes into statuses and annotations, so it is bounded, and names only its own set's revisions.
fn tamed(set: &str, mut account: Account) -> Account {
    let report = &mut account.report;
    report.error = report.error.as_deref().map(|error| one_line(error, MAX_ERROR_CHARS));
    report.assigned.take_if(|assigned| assigned.revision.set() != set);
    if let Some(assigned) = &mut report.assigned {
        assigned.prefetch.take_if(|revision| revision.set() != set);
        assigned.version.take_if(|version| version.len() > 63);
    }
    for revision in [&mut report.active, &mut report.last_known_good] {
        revision.take_if(|revision| revision.set() != set);
    }
    account
}

impl Seat {
    pub fn take(term: Arc<Term>, pod: &PodInfo, accounts: &BTreeMap<String, Account>) -> Self {
        let number = fastrand::u64(..);
        let peer = Peer {
            stream: Some((number, Timestamp::now())),
            accounts: accounts.iter().map(|(set, account)| (set.clone(), tamed(set, account.clone()))).collect(),
            instructions: BTreeMap::new(),
        };
        term.peers.0.lock().insert(pod.uid.clone(), peer);
        let seat =
            Self { term, pod: pod.key.clone(), uid: pod.uid.clone(), number, sets: accounts.keys().cloned().collect() };
        seat.term.context.signals.raise(&Topic::Orders(seat.pod.clone()));
        seat.announce(&seat.sets);
        seat
    }

    fn with_peer<T>(&self, act: impl FnOnce(&mut Peer) -> T) -> Option<T> {
        let mut peers = self.term.peers.0.lock();
        peers.get_mut(&self.uid).filter(|peer| peer.stream.is_some_and(|(number, _)| number == self.number)).map(act)
    }

    fn announce(&self, sets: &[String]) {
        let signals = &self.term.context.signals;
        signals.raise(&Topic::Accounts(self.pod.clone()));
        sets.iter().for_each(|set| signals.raise(&Topic::PodsOf(self.pod.sibling(set))));
    }

    pub fn record(&self, set: &str, account: Account) {
        let account = tamed(set, account);
        let before =
            self.with_peer(|peer| peer.accounts.get_mut(set).map(|known| std::mem::replace(known, account.clone())));
        let Some(before) = before.flatten().filter(|before| *before != account) else { return };
        self.term.views.hold_back();
        self.announce(&[set.to_owned()]);
        if before.report.active.is_some() && before.report.active != account.report.active {
            self.time_arrival(set, &account);
        }
    }

    fn time_arrival(&self, set: &str, account: &Account) {
        let context = &self.term.context;
        let set = context.sets.get(&self.pod.sibling(set));
        let status = set
            .as_ref()
            .and_then(|set| set.status.as_ref())
            .filter(|status| status.target_revision == account.report.active);
        if let Some(since) = status.and_then(|status| status.progress.started_at) {
            context
                .metrics
                .commit_to_pod_seconds
                .observe(Timestamp::now().duration_since(since).as_secs_f64().max(0.0));
        }
    }

    /// By set; `None` once the seat or the term is lost.
    pub fn instructions(&self) -> Option<BTreeMap<String, Instruction>> {
        self.with_peer(|peer| peer.instructions.clone()).filter(|_| self.term.is_current())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.with_peer(|peer| peer.stream = None);
        if self.term.context.pods.uid(&self.pod).as_ref() != Some(&self.uid) {
            self.term.peers.0.lock().remove(&self.uid);
        }
        self.announce(&self.sets);
    }
}
