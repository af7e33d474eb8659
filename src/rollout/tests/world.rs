//! A simulated cluster around one set: a source, a workload, and a controller that does as the plan says.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::pod::{Pod, content, later, revision};
use super::{checker, gates};
use crate::api::{Change, ConditionType, ConfigMapSet, ConfigMapSetStatus, Freeze, FreezeScope, RevisionName, keys};
use crate::rollout::{Answers, Candidate, Input, Notice, Plan, Push, Sources, plan, settings};

pub struct World {
    pub set: ConfigMapSet,
    pub sources: Sources,
    pub stored: BTreeSet<RevisionName>,
    pub pods: Vec<Pod>,
    pub not_injected: Vec<String>,
    pub injection_pending: Option<&'static str>,
    pub now: Timestamp,
    pub planner: fn(&Input) -> Plan,
    pub notices: Vec<Notice>,
    pub waiting: BTreeMap<String, String>,
    /// How many times a running pod was given another revision, or replaced for one.
    pub moves: usize,
    /// A PodDisruptionBudget refuses every eviction.
    pub evictions_refused: bool,
    /// The set's, and its namespace's.
    pub freezes: [Option<Freeze>; 2],
    pub answers: Answers,
    pub push: Option<Push>,
    /// Another set, whose files are in the same containers.
    pub twin: Option<Box<World>>,
    pub neighbours: BTreeMap<String, Arc<ConfigMapSet>>,
    /// The revisions that were rejected while a pod on them failed for a reason of its own.
    pub unlucky: BTreeSet<RevisionName>,
    /// When the set was last made.
    pub made_at: Timestamp,
    /// Whether it prints what each plan gives out.
    pub aloud: bool,
    serial: u32,
}

impl World {
    /// A new set, with `spec` laid over a minimal one.
    pub fn new(spec: Value) -> Self {
        let mut object = json!({
            "apiVersion": "cmset.dev/v1alpha1",
            "kind": "ConfigMapSet",
            "metadata": {"name": "web", "namespace": "shop", "generation": 1},
            "spec": {
                "source": {"git": {"repository": "config"}},
                "selector": {"matchLabels": {"app": "web"}},
                "rollout": {"trialPeriod": "10s"},
            },
            "status": {"observedGeneration": -1},
        });
        json_patch::merge(&mut object["spec"], &spec);
        Self {
            set: serde_json::from_value(object).unwrap(),
            sources: Sources::default(),
            stored: BTreeSet::new(),
            pods: Vec::new(),
            not_injected: Vec::new(),
            injection_pending: None,
            now: "2026-01-01T00:00:00.25Z".parse().unwrap(),
            planner: plan,
            notices: Vec::new(),
            waiting: BTreeMap::new(),
            moves: 0,
            evictions_refused: false,
            freezes: [None, None],
            answers: Answers::new(),
            push: None,
            twin: None,
            neighbours: BTreeMap::new(),
            unlucky: BTreeSet::new(),
            made_at: Timestamp::UNIX_EPOCH,
            aloud: false,
            serial: 0,
        }
    }

    /// `pods` pods, with content 1 stable for the main version, and 101, 102 and so on for the others.
    pub fn running(pods: usize, spec: Value) -> Self {
        let mut world = Self::new(spec);
        world.push(1);
        for (version, content) in world.set.spec.versions.clone().iter().zip(101..) {
            world.push_to(&version.name, content);
        }
        world.scale(pods);
        world.until(|world| world.status().stable_revision.is_some());
        world.tick();
        world
    }

    /// The same, but content 2 is stable, and content 1 was before it.
    pub fn on_second_stable(pods: usize, spec: Value) -> Self {
        let mut world = Self::running(pods, spec);
        world.push(2);
        world.until_stable(2);
        world
    }

    pub fn edit(&mut self, patch: Value) {
        let mut spec = serde_json::to_value(&self.set.spec).unwrap();
        json_patch::merge(&mut spec, &patch);
        self.set.spec = serde_json::from_value(spec).unwrap();
        self.set.metadata.generation = self.set.metadata.generation.map(|generation| generation + 1);
    }

    pub fn commit(&mut self, content: u32) -> Candidate {
        self.serial += 1;
        self.stored.insert(revision(content));
        let commit = Some(format!("c{content:06}{:033}", self.serial).parse().unwrap());
        let (author, subject) = ("Test".into(), format!("Content {content}"));
        Candidate {
            revision: revision(content),
            change: Change { commit: commit.clone(), author, subject, time: self.now, ..Change::default() },
            commit,
            settings: settings(&self.set),
        }
    }

    pub fn push(&mut self, content: u32) {
        self.sources.main = Some(Ok(self.commit(content)));
    }

    pub fn push_to(&mut self, version: &str, content: u32) {
        let candidate = self.commit(content);
        self.sources.versions.insert(version.into(), Ok(candidate));
    }

    /// A request about the main version's target, unless it names a revision.
    pub fn request(&mut self, mut request: Value) {
        self.serial += 1;
        request["nonce"] = self.serial.to_string().into();
        if request["revision"].is_null() {
            request["revision"] = json!(self.status().target_revision);
        }
        self.annotate(&request.to_string());
    }

    pub fn annotate(&mut self, request: &str) {
        self.set.annotations_mut().insert(keys::REQUEST.into(), request.into());
    }

    pub fn freeze(&mut self, scope: FreezeScope, seconds: Option<i64>) {
        let freeze = Freeze { reason: "sale".into(), until: seconds.map(|seconds| later(self.now, seconds)) };
        if scope == FreezeScope::Set {
            self.set.annotations_mut().insert(keys::FREEZE.into(), serde_json::to_string(&freeze).unwrap());
        }
        self.freezes[scope as usize] = Some(freeze);
    }

    pub fn thaw(&mut self) {
        self.set.annotations_mut().remove(keys::FREEZE);
        self.freezes = [None, None];
    }

    pub fn add_pod(&mut self) -> &mut Pod {
        self.serial += 1;
        self.pods.push(Pod::new(format!("web-{:04}", self.serial), self.now));
        self.pods.last_mut().unwrap()
    }

    pub fn scale(&mut self, pods: usize) {
        self.pods.truncate(pods);
        while self.pods.len() < pods {
            self.add_pod();
        }
    }

    /// The new owner knows only the status, and what pods tell it from now on.
    pub fn change_owner(&mut self) {
        let read_back: ConfigMapSetStatus =
            serde_json::from_slice(&serde_json::to_vec(self.status()).unwrap()).unwrap();
        assert_eq!(read_back, *self.status());
        self.pods.iter_mut().for_each(Pod::forget);
        self.twin.iter_mut().for_each(|twin| twin.change_owner());
    }

    /// The set is deleted with its revisions and made again, while its pods run on.
    pub fn make_again(&mut self) {
        self.set.status = Some(ConfigMapSetStatus { observed_generation: -1, ..ConfigMapSetStatus::default() });
        self.made_at = self.now;
        let Sources { main, versions, pins } = &self.sources;
        let built = main.iter().chain(versions.values()).chain(pins.values()).flatten();
        self.stored = built.map(|candidate| candidate.revision.clone()).collect();
    }

    /// A second set, `flags`, for the same pods. The app rereads its files by itself.
    pub fn add_twin(&mut self) {
        let mut twin = Self::new(json!({"rollout": {"trialPeriod": "4s", "progressDeadline": "20s"}}));
        twin.set.metadata.name = Some("flags".into());
        (twin.now, twin.planner) = (self.now, self.planner);
        twin.push(1);
        self.twin = Some(twin.into());
    }

    /// Gives the twin these pods, as their kubelet sees them.
    fn mirror(&mut self) {
        let Some(twin) = &mut self.twin else { return };
        let mut before: BTreeMap<_, _> = twin.pods.drain(..).map(|pod| (pod.seen.name.clone(), pod)).collect();
        twin.now = self.now;
        for pod in &mut self.pods {
            let mut other = before.remove(&pod.seen.name).unwrap_or_else(|| Pod::new(pod.seen.name.clone(), self.now));
            other.share(pod, self.now);
            twin.pods.push(other);
        }
    }

    pub fn reconcile(&mut self) {
        let named = |world: &Self| [(world.set.name_any(), Arc::new(world.set.clone()))].into();
        self.neighbours = self.twin.as_deref().map(named).unwrap_or_default();
        self.carry_out_plan();
        self.mirror();
        if let Some(mut twin) = self.twin.take() {
            twin.neighbours = named(self);
            twin.carry_out_plan();
            self.twin = Some(twin);
        }
    }

    pub fn plan_at(&self, now: Timestamp) -> Plan {
        let pods: Vec<_> = self.pods.iter().map(|pod| pod.seen.clone()).collect();
        (self.planner)(&Input {
            set: &self.set,
            sources: &self.sources,
            stored: &self.stored,
            pods: &pods,
            not_injected: &self.not_injected,
            windows: &[],
            injection_pending: self.injection_pending,
            neighbours: &self.neighbours,
            suspended: false,
            push: self.push.as_ref(),
            namespace_freeze: self.freezes[FreezeScope::Namespace as usize].as_ref(),
            answers: &self.answers,
            now,
        })
    }

    /// Plans, checks the plan, and carries it out.
    fn carry_out_plan(&mut self) {
        let plan = self.plan_at(self.now);
        self.unlucky.extend(checker::unlucky(self, &plan));
        if self.aloud && !plan.assignments.is_empty() {
            let pods: Vec<_> = self.pods.iter().map(ToString::to_string).collect();
            let given = plan.assignments.iter().map(|(pod, it)| (pod, content(&it.revision), &it.version));
            println!("  plan for {}: {:?}", pods.join(" "), given.collect::<Vec<_>>());
        }
        checker::check(self, &plan);
        gates::check(self, &plan);
        let changed = plan.status != *self.status() || !plan.assignments.is_empty();
        self.set.status = Some(plan.status.clone());
        for pod in &mut self.pods {
            if pod.seen.connected {
                pod.probes = plan.probes.get(&pod.seen.name).cloned();
            }
            let Some(assignment) = plan.assignments.get(&pod.seen.name) else { continue };
            let before = pod.seen.assignment.replace(assignment.clone());
            self.moves += usize::from(before.is_some_and(|before| before.revision != assignment.revision));
        }
        checker::check_at_rest(self, &plan, changed);
        for pod in self.pods.iter_mut().filter(|pod| plan.replacements.contains_key(&pod.seen.name)) {
            pod.seen.terminating = !self.evictions_refused || pod.seen.ready_since.is_none();
            self.moves += usize::from(pod.seen.terminating);
        }
        self.notices.extend(plan.notices);
        self.waiting = plan.waiting;
    }

    /// Time passes for the pods, and the workload replaces those that are terminating.
    pub fn pass(&mut self, millis: i64) {
        self.now += SignedDuration::from_millis(millis);
        for index in 0..self.pods.len() {
            // One with a time of deletion is held by a finalizer.
            if self.pods[index].seen.terminating && self.pods[index].seen.deleted_at.is_none() {
                let Pod { seen: old, image_is_missing, node, .. } = self.pods[index].clone();
                let new = self.add_pod();
                (new.seen.labels, new.seen.pin, new.seen.of_job) = (old.labels, old.pin, old.of_job);
                (new.image_is_missing, new.node, new.seen.node_labels) = (image_is_missing, node, old.node_labels);
                self.pods.swap_remove(index);
            } else {
                self.pods[index].live(self.now, self.set.spec.load.strategy);
            }
        }
        self.mirror();
    }

    pub fn tick(&mut self) {
        self.pass(1000);
        self.reconcile();
    }

    pub fn run(&mut self, seconds: usize) {
        (0..seconds).for_each(|_| self.tick());
    }

    /// How many seconds it took.
    #[track_caller]
    pub fn until(&mut self, reached: impl Fn(&Self) -> bool) -> usize {
        for seconds in 1..=400 {
            self.tick();
            if reached(self) {
                return seconds;
            }
        }
        panic!("never reached; the status is {:#?}", self.status());
    }

    #[track_caller]
    pub fn until_stable(&mut self, content: u32) {
        self.until(|world| world.status().stable_revision == Some(revision(content)) && world.reason() == "RolledOut");
    }

    pub fn status(&self) -> &ConfigMapSetStatus {
        self.set.status.as_ref().unwrap()
    }

    pub fn is(&self, condition: &str) -> bool {
        self.status().conditions.iter().find(|it| it.type_ == condition).unwrap().status == "True"
    }

    pub fn reason(&self) -> &str {
        &self.status().condition(ConditionType::Ready).unwrap().reason
    }

    pub fn message(&self) -> &str {
        &self.status().condition(ConditionType::Ready).unwrap().message
    }

    /// Each content that pods run, with their number.
    pub fn spread(&self) -> Vec<(u32, usize)> {
        let mut counts = BTreeMap::new();
        self.pods.iter().filter_map(Pod::active).for_each(|content| *counts.entry(content).or_default() += 1);
        counts.into_iter().collect()
    }

    pub fn noticed(&self, reason: &str) -> usize {
        self.notices.iter().filter(|notice| notice.reason.as_str() == reason).count()
    }
}
