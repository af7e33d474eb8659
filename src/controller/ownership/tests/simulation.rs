//! Replicas that decide by the real functions, on Leases that are written by compare-and-swap. A watch lags, and a
//! write may arrive late, and its answer never.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::{Value, from_value, json};
use tokio::time::Instant;

use crate::controller::ownership::claim::{Observation, Step, preferred};
use crate::k8s::lease::{DURATION, Member, Observer, Record, holder_of, renewal, set_holder, without_pod};

pub const NAMESPACES: [&str; 4] = ["bank", "blog", "mail", "shop"];
const SHARED: &str = "";
const TICK: Duration = Duration::from_millis(500);

/// By namespace, and the shared one.
type Leases = BTreeMap<&'static str, Rc<Lease>>;

enum Change {
    Put(&'static str, Box<Lease>),
    Patch(Value),
}

/// What a replica does if it hears that its write went through.
enum Then {
    Nothing,
    HoldUntil(Member, Instant),
    Own(Member, &'static str),
}

struct Write {
    process: usize,
    change: Change,
    then: Then,
    arrives: Instant,
}

struct Replica {
    pod: String,
    /// As a replica of 0.1, it knows only the shared Lease, and works on every namespace while it holds that.
    works_alone: bool,
    is_dead: bool,
    frozen_until: Instant,
    cut_off_until: Instant,
    /// How much of the history its watch has shown.
    seen: usize,
    /// The answers to its own writes, which may be ahead of its watch.
    written: Leases,
    observer: Observer,
    /// The shared Lease's version, and since when.
    version: (Option<String>, Instant),
    member: Option<(Member, Instant)>,
    next_renewal: Instant,
    owned: BTreeSet<&'static str>,
}

pub struct Simulation {
    rng: Rng,
    renew_deadline: Duration,
    is_calm: bool,
    start: Instant,
    now: Instant,
    history: Vec<Leases>,
    replicas: Vec<Replica>,
    writes: Vec<Write>,
    /// The identities whose end a kubelet has reported.
    ended: BTreeSet<String>,
}

impl Simulation {
    pub fn new(rng: Rng, renew_deadline: Duration) -> Self {
        let (now, history) = (Instant::now(), vec![Leases::new()]);
        let (replicas, writes, ended) = Default::default();
        let mut simulation =
            Self { rng, renew_deadline, is_calm: false, start: now, now, history, replicas, writes, ended };
        (0..3).for_each(|_| simulation.start_replica(None));
        simulation
    }

    fn start_replica(&mut self, restarted: Option<usize>) {
        let new = (format!("pod-{}", self.replicas.len()), !self.is_calm && self.rng.u8(..4) == 0);
        let (pod, works_alone) =
            restarted.map_or(new, |it| (self.replicas[it].pod.clone(), self.replicas[it].works_alone));
        self.replicas.push(Replica {
            pod,
            works_alone,
            is_dead: false,
            frozen_until: self.now,
            cut_off_until: self.now,
            seen: self.history.len() - 1,
            written: Leases::new(),
            observer: Observer::default(),
            version: (None, self.now),
            member: None,
            next_renewal: self.now,
            owned: BTreeSet::new(),
        });
    }

    fn time(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + (self.now - self.start)
    }

    fn living(&self) -> Vec<usize> {
        (0..self.replicas.len()).filter(|index| !self.replicas[*index].is_dead).collect()
    }

    pub fn disturb(&mut self) {
        let (living, until) = (self.living(), self.now + Duration::from_secs(self.rng.u64(1..30)));
        let Some(victim) = self.rng.choice(living.iter().copied()) else { return self.start_replica(None) };
        match self.rng.u8(..50) {
            0..3 if living.len() < 5 => self.start_replica(None),
            3 => self.replicas[victim].is_dead = true,
            4 => {
                self.replicas[victim].is_dead = true;
                self.ended.extend(self.replicas[victim].member.take().map(|(member, _)| member.identity));
                self.start_replica(Some(victim));
            }
            5 | 6 => self.leave(victim),
            7 | 8 => self.replicas[victim].frozen_until = until,
            9 | 10 => self.replicas[victim].cut_off_until = until,
            _ => {}
        }
    }

    fn leave(&mut self, index: usize) {
        self.replicas[index].is_dead = true;
        let left =
            self.latest().get(SHARED).and_then(|lease| without_pod(lease, &self.replicas[index].pod, self.time()));
        if let Some(lease) = left {
            self.apply(Change::Put(SHARED, lease.into()));
        }
    }

    /// The upgrade is over, and one more replica comes.
    pub fn calm_down(&mut self) {
        self.is_calm = true;
        for index in self.living() {
            (self.replicas[index].frozen_until, self.replicas[index].cut_off_until) = (self.now, self.now);
            if self.replicas[index].works_alone {
                self.leave(index);
            }
        }
        self.start_replica(None);
    }

    fn latest(&self) -> &Leases {
        self.history.last().unwrap()
    }

    /// Returns the Lease's name; `None` for a conflict.
    fn apply(&mut self, change: Change) -> Option<&'static str> {
        let mut leases = self.latest().clone();
        let (name, mut lease) = match change {
            Change::Put(name, lease) => {
                let stored = leases.get(name).and_then(|stored| stored.metadata.resource_version.clone());
                (stored == lease.metadata.resource_version).then_some((name, *lease))?
            }
            Change::Patch(patch) => {
                let mut lease = json!(**leases.get(SHARED)?);
                json_patch::patch(&mut lease, &from_value::<json_patch::Patch>(patch).unwrap()).ok()?;
                (SHARED, from_value::<Lease>(lease).unwrap())
            }
        };
        (lease.metadata.uid, lease.metadata.resource_version) =
            (Some("1".into()), Some(self.history.len().to_string()));
        leases.insert(name, lease.into());
        self.history.push(leases);
        Some(name)
    }

    fn send(&mut self, process: usize, change: Change, then: Then) {
        let ticks = if !self.is_calm && self.rng.u8(..20) == 0 { self.rng.u32(1..40) } else { 0 };
        if self.now >= self.replicas[process].cut_off_until {
            self.writes.push(Write { process, change, then, arrives: self.now + TICK * ticks });
        }
    }

    fn deliver_writes(&mut self) {
        let now = self.now;
        for Write { process, change, then, .. } in
            Vec::from_iter(self.writes.extract_if(.., |write| write.arrives <= now))
        {
            let Some(name) = self.apply(change) else { continue };
            if !self.is_calm && self.rng.u8(..20) == 0 {
                continue;
            }
            let (answer, replica) = (self.latest()[name].clone(), &mut self.replicas[process]);
            replica.written.insert(name, answer);
            let is_current =
                |member: &Member| replica.member.as_ref().is_some_and(|(own, until)| own == member && now < *until);
            match then {
                Then::HoldUntil(member, until) if replica.member.is_none() || is_current(&member) => {
                    replica.member = Some((member, until));
                }
                Then::Own(member, namespace) if is_current(&member) => drop(replica.owned.insert(namespace)),
                _ => {}
            }
        }
    }

    pub fn run_for_a_second(&mut self) -> Result<(), String> {
        for _ in 0..2 {
            self.now += TICK;
            for index in self.living() {
                self.step(index);
                self.deliver_writes();
            }
            for namespace in NAMESPACES {
                if let owners @ [_, _, ..] = &self.owners_of(namespace)[..] {
                    return Err(format!("{namespace} has two owners: {owners:?}"));
                }
            }
        }
        Ok(())
    }

    fn step(&mut self, index: usize) {
        let (now, replica) = (self.now, &mut self.replicas[index]);
        if now < replica.frozen_until {
            return;
        }
        if now >= replica.cut_off_until {
            let newest = self.history.len() - 1;
            replica.seen = if self.is_calm || self.rng.bool() { newest } else { self.rng.usize(replica.seen..=newest) };
        }
        if replica.member.take_if(|(_, until)| now >= *until).is_some() {
            replica.owned.clear();
        }
        let mut leases = self.history[replica.seen].clone();
        let version = |lease: &Lease| lease.metadata.resource_version.as_ref().unwrap().parse::<usize>().unwrap();
        replica.written.retain(|_, lease| version(lease) > replica.seen);
        leases.extend(replica.written.clone());
        if replica.works_alone { self.step_alone(index, &leases) } else { self.step_sharing(index, &leases) }
    }

    fn identity(&mut self, index: usize) -> Member {
        let (replica, joined) = (&self.replicas[index], self.time());
        let new = Member { identity: format!("{}_{}", replica.pod, self.rng.u32(..)), address: String::new(), joined };
        replica.member.clone().map_or(new, |(member, _)| member)
    }

    fn step_alone(&mut self, index: usize, leases: &Leases) {
        let (me, now, time) = (self.identity(index), self.now, self.time());
        let (replica, mut lease) =
            (&mut self.replicas[index], leases.get(SHARED).map(|it| Lease::clone(it)).unwrap_or_default());
        if replica.version.0 != lease.metadata.resource_version {
            replica.version = (lease.metadata.resource_version.clone(), now);
        }
        let is_free = holder_of(&lease).is_none_or(|holder| holder.starts_with(&format!("{}_", replica.pod)));
        if is_free || now >= replica.version.1 + DURATION {
            set_holder(&mut lease, Some(&me.identity), time);
            self.send(index, Change::Put(SHARED, lease.into()), Then::HoldUntil(me, now + self.renew_deadline));
        }
    }

    fn step_sharing(&mut self, index: usize, leases: &Leases) {
        let (me, now, time) = (self.identity(index), self.now, self.time());
        let (replica, hold) = (&mut self.replicas[index], Then::HoldUntil(me.clone(), now + self.renew_deadline));
        replica.observer.observe(leases.get(SHARED).map(Rc::as_ref), now);
        let (members, is_joining) = (replica.observer.members(now), replica.member.is_none());
        let next = replica.observer.next_lease(&me, is_joining, |it| self.ended.contains(&it.identity), (now, time));
        if is_joining {
            if let Some(lease) = next {
                self.send(index, Change::Put(SHARED, lease.into()), hold);
            }
            return;
        }
        if now >= replica.next_renewal {
            replica.next_renewal = now + TICK * 4;
            let leads = leases.get(SHARED).and_then(|lease| holder_of(lease)) == Some(&me.identity);
            self.send(index, Change::Patch(renewal(&me, leads, time)), hold);
        }
        if let Some(lease) = next {
            self.send(index, Change::Put(SHARED, lease.into()), Then::Nothing);
        }
        for namespace in NAMESPACES {
            let lease = leases.get(namespace).map(Rc::as_ref);
            let seen =
                Observation { namespace, me: &me, members: &members, lease, deleted_from: None, is_needed: true };
            if self.replicas[index].owned.contains(namespace) && seen.goes_on() {
                continue;
            }
            self.replicas[index].owned.remove(namespace);
            let (holder, then) = match seen.step() {
                Step::Take => (Some(&me), Then::Own(me.clone(), namespace)),
                Step::Release => (None, Then::Nothing),
                Step::Wait | Step::Delete => continue,
            };
            self.send(index, Change::Put(namespace, seen.held_by(holder, time).into()), then);
        }
    }

    /// The pods that would write in the namespace now, frozen ones among them.
    pub fn owners_of(&self, namespace: &str) -> Vec<String> {
        let holds = |replica: &&Replica| {
            !replica.is_dead && replica.member.as_ref().is_some_and(|(_, until)| self.now < *until)
        };
        let owners = self.replicas.iter().filter(holds).filter(|it| it.works_alone || it.owned.contains(namespace));
        owners.map(|replica| replica.pod.clone()).collect()
    }

    /// Every living replica must be listed, and no other.
    pub fn preferred_for(&self, namespace: &str) -> String {
        let members = Vec::from_iter(Record::of(&self.latest()[SHARED]).members.into_iter().map(|(member, _)| member));
        let living = BTreeSet::from_iter(self.living().into_iter().map(|index| self.replicas[index].pod.as_str()));
        assert_eq!(BTreeSet::from_iter(members.iter().map(Member::pod)), living);
        preferred(namespace, &members).unwrap().pod().to_owned()
    }
}
