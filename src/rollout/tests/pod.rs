//! A simulated pod: its reloader, its app and its kubelet.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::api::{Labels, RevisionName, Strategy};
use crate::protocol::{Assignment, Readings, Report};
use crate::rollout::clock::whole_seconds;
use crate::rollout::{Crash, PodProbes, PodState};

/// Contents are numbered. From this one on, they crash the app two seconds after it takes them up.
pub const CRASHES: u32 = 900;
/// From this one on, an app that is called over HTTP refuses them, and any other runs on them.
pub const REFUSED: u32 = 950;
/// With this one, an app that is called over HTTP goes unready and answers 503, and any other runs on it.
pub const BUSY: u32 = 970;
/// This one crashes the app half a minute after it takes it up, which is past its trial.
pub const CRASHES_LATE: u32 = 980;
/// With this one, the app stays Ready and fails 30% of its requests. With any other it fails 2%.
pub const ERRORS: u32 = 990;
pub const ZONE: &str = "zone";

pub fn revision(content: u32) -> RevisionName {
    format!("web-{content:012}").parse().unwrap()
}

pub fn content(revision: &RevisionName) -> u32 {
    revision.digits().parse().unwrap()
}

pub fn later(time: Timestamp, seconds: i64) -> Timestamp {
    time + SignedDuration::from_secs(seconds)
}

#[derive(Clone)]
pub struct Pod {
    /// What the owner knows.
    pub seen: PodState,
    /// What the reloader knows.
    pub own: Report,
    /// Its reloader cannot reach the controller.
    pub cut_off: bool,
    /// It is unready for a reason of its own.
    pub sick: bool,
    /// Its reloader does not run yet, as when a volume cannot be mounted.
    pub held_up: bool,
    pub image_is_missing: bool,
    /// One of its containers has done its work.
    pub completed: bool,
    /// How many of the next loads its app refuses, whatever they hold.
    pub refusals: u8,
    /// When it last failed for a reason of its own that looks like a bad revision.
    pub failed_at: Option<Timestamp>,
    /// When it last had bad files, of which one set need not know.
    pub hit_at: Option<Timestamp>,
    /// Its node's labels.
    pub node: Labels,
    /// Its reloader is recent enough.
    pub can_probe: bool,
    /// What its reloader was last asked to measure.
    pub probes: Option<PodProbes>,
    /// The requests that it gets each time that it lives, and the percentage that it fails for a reason of its own.
    pub requests: u32,
    pub extra_errors: u32,
    readings: Readings,
    /// What the other set has in place, and since when.
    other: Option<(u32, Timestamp)>,
    /// When its app took up the active revision, or will have.
    loaded: Timestamp,
    started: Timestamp,
    crashed: bool,
}

impl Pod {
    pub fn new(name: String, now: Timestamp) -> Self {
        let seen = PodState {
            name,
            labels: Default::default(),
            node_labels: Some(Default::default()),
            created: whole_seconds(now),
            pin: None,
            of_job: false,
            bound_to_folder: false,
            has_owner: true,
            terminating: false,
            deleted_at: None,
            scheduled: true,
            started: false,
            node_lost: false,
            marked_unready: false,
            outdated: None,
            ready_since: None,
            unready_since: Some(whole_seconds(now)),
            running_since: None,
            excused: false,
            other_sets: Vec::new(),
            crash: None,
            restarting: false,
            connected: false,
            connected_at: None,
            assignment: None,
            report: None,
            readings: None,
        };
        let own = Report::default();
        Self {
            seen,
            own,
            cut_off: false,
            sick: false,
            held_up: false,
            image_is_missing: false,
            completed: false,
            refusals: 0,
            failed_at: None,
            hit_at: None,
            node: Labels::new(),
            can_probe: true,
            probes: None,
            requests: 50,
            extra_errors: 0,
            readings: Readings::new(),
            other: None,
            loaded: now,
            started: now,
            crashed: false,
        }
    }

    pub fn active(&self) -> Option<u32> {
        self.own.active.as_ref().map(content)
    }

    /// What it has, or has on its way, whether or not this replica knows.
    pub fn holds(&self) -> Option<&Assignment> {
        self.seen.assignment.as_ref().or(self.own.assigned.as_ref())
    }

    pub fn is_crashing(&self) -> bool {
        self.seen.ready_since.is_none() && self.seen.crash.is_some()
    }

    pub fn label(&mut self, key: &str, value: &str) {
        Arc::make_mut(&mut self.seen.labels).insert(key.into(), value.into());
    }

    pub fn move_to(&mut self, zone: &str) {
        self.node.insert(ZONE.into(), zone.into());
        self.seen.node_labels = Some(self.node.clone().into());
    }

    pub fn forget(&mut self) {
        (self.seen.assignment, self.seen.report, self.seen.readings) = (None, None, None);
        (self.seen.connected, self.seen.connected_at) = (false, None);
    }

    pub fn live(&mut self, now: Timestamp, strategy: Strategy) {
        self.seen.started |= self.seen.scheduled && !self.held_up && !self.seen.node_lost;
        self.seen.connected = self.seen.started && !self.cut_off && !self.seen.node_lost;
        self.hear(now, strategy);
        self.run_app(now, strategy);
        self.measure();
    }

    fn measure(&mut self) {
        let percent = self.extra_errors + if self.active() == Some(ERRORS) { 30 } else { 2 };
        let (ids, is_due) = self.probes.clone().map(|probes| (probes.ids, probes.is_due)).unwrap_or_default();
        self.readings.retain(|id, _| ids.contains_key(id));
        for id in ids.keys().filter(|_| is_due) {
            let counts = &mut self.readings.entry(id.clone()).or_default().counts;
            counts.count += f64::from(self.requests * percent) / 100.0;
            counts.out_of += f64::from(self.requests);
        }
        if self.seen.connected {
            self.seen.readings = self.can_probe.then(|| self.readings.clone().into());
        }
    }

    fn hear(&mut self, now: Timestamp, strategy: Strategy) {
        // A reloader's greeting has its old report, and the owner's assignment follows it.
        let is_greeting = self.seen.connected_at.is_none() && self.seen.assignment.is_some();
        self.seen.connected_at = self.seen.connected_at.or(Some(now)).filter(|_| self.seen.connected);
        if self.seen.connected {
            self.seen.assignment = self.holds().cloned();
            if !is_greeting && let Some(assignment) = self.seen.assignment.clone() {
                self.take(assignment, now, strategy);
            }
            self.seen.report = Some(self.own.clone());
        }
    }

    /// This is the second set's view of `real`, whose app reads both sets' files.
    pub fn share(&mut self, real: &mut Self, now: Timestamp) {
        self.seen.connected = real.seen.connected;
        self.hear(now, Strategy::None);
        let Self { seen: PodState { assignment, report, connected_at, .. }, .. } = self.clone();
        real.seen.other_sets = vec!["flags".into()];
        self.seen = PodState {
            assignment,
            report,
            connected_at,
            pin: None,
            other_sets: vec!["web".into()],
            ..real.seen.clone()
        };
        if real.other.map(|(content, _)| content) != self.active() {
            real.other = self.active().map(|content| (content, now));
        }
        self.failed_at = real.failed_at;
        let has_bad_files = real.active().max(real.holds().map(|held| content(&held.revision))) >= Some(CRASHES);
        self.hit_at = self.hit_at.max(real.hit_at).max(has_bad_files.then_some(now));
    }

    /// It crashes once, and the kubelet starts it again.
    pub fn crash(&mut self, now: Timestamp) {
        if self.seen.ready_since.is_some() {
            self.die(now);
            (self.failed_at, self.seen.ready_since) = (Some(now), None);
            self.start(now);
        }
    }

    fn die(&mut self, now: Timestamp) {
        self.crashed = true;
        let detail = "container app exited with code 1".into();
        self.seen.crash = Some(Crash { started: whole_seconds(self.started), at: whole_seconds(now), detail });
    }

    fn start(&mut self, now: Timestamp) {
        (self.loaded, self.started, self.crashed) = (later(now, 2), later(now, 2), false);
    }

    fn is_busy(&self, strategy: Strategy) -> bool {
        let assigned = self.own.assigned.as_ref().map(|assigned| content(&assigned.revision));
        strategy == Strategy::Http && assigned == Some(BUSY) && self.active() != assigned
    }

    fn take(&mut self, assignment: Assignment, now: Timestamp, strategy: Strategy) {
        let is_same = |old: &Assignment| (&old.revision, old.at) == (&assignment.revision, assignment.at);
        if !self.own.assigned.as_ref().is_some_and(is_same) {
            self.load(&assignment.revision, now, strategy);
        }
        if assignment.known_good && self.own.active.as_ref() == Some(&assignment.revision) {
            self.own.last_known_good = self.own.active.clone();
        }
        self.own.assigned = Some(Assignment { refusals: 0, ..assignment });
    }

    fn load(&mut self, revision: &RevisionName, now: Timestamp, strategy: Strategy) {
        let (changes, is_first) = (self.own.active.as_ref() != Some(revision), self.own.active.is_none());
        let is_called = changes && !is_first && strategy == Strategy::Http;
        // The reloader itself keeps trying its last known good.
        let is_unwilling = is_called && self.refusals > 0 && self.own.last_known_good.as_ref() != Some(revision);
        if is_unwilling {
            (self.refusals, self.failed_at) = (self.refusals - 1, Some(now));
        }
        self.own.refused = is_unwilling || (is_called && (REFUSED..BUSY).contains(&content(revision)));
        self.own.error = self.own.refused.then(|| "HTTP 500: bad rule file".into());
        if !changes || self.own.refused || (is_called && content(revision) == BUSY) {
            return;
        }
        self.own.active = Some(revision.clone());
        self.own.swapped_at = (!is_first).then_some(now);
        self.seen.restarting = !is_first && strategy.restarts_in_place() && !self.image_is_missing;
        self.loaded = self.loaded.max(now);
        if is_first || self.seen.restarting || self.crashed {
            self.start(now);
        }
    }

    fn run_app(&mut self, now: Timestamp, strategy: Strategy) {
        if self.image_is_missing {
            self.start(now);
        }
        let fatal_at = |(content, since): (u32, Timestamp)| match content {
            CRASHES..REFUSED => Some(later(since.max(self.started), 2)),
            CRASHES_LATE => Some(later(since.max(self.started), 30)),
            _ => None,
        };
        let (own, other) =
            (self.active().and_then(|content| fatal_at((content, self.loaded))), self.other.and_then(fatal_at));
        if self.own.active.is_some() && !self.crashed && own.into_iter().chain(other).any(|at| now >= at) {
            self.die(now);
        } else if self.crashed && own.or(other).is_none() {
            self.start(now);
        }
        self.hit_at = self.hit_at.max(other.map(|_| now));
        self.failed_at = self.failed_at.max(self.sick.then_some(now));
        let runs = self.own.active.is_some() && now >= self.loaded && !self.crashed;
        let excused = self.seen.marked_unready || self.completed || self.image_is_missing;
        let ready = runs && !self.sick && !excused && !self.seen.node_lost && !self.is_busy(strategy);
        self.seen.excused = excused;
        self.seen.running_since = runs.then(|| whole_seconds(self.started));
        self.seen.ready_since = self.seen.ready_since.or(Some(whole_seconds(now))).filter(|_| ready);
        self.seen.unready_since = self.seen.unready_since.or(Some(whole_seconds(now))).filter(|_| !ready);
        self.seen.restarting &= !ready && !self.crashed;
    }
}

/// Such as `0004:a[1>2 unready]`: its version, what it runs and what it was given.
impl std::fmt::Display for Pod {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { seen, .. } = self;
        let states = [
            (seen.ready_since.is_none(), " unready"),
            (!seen.connected, " silent"),
            (seen.terminating, " terminating"),
            (seen.of_job || seen.pin.is_some() || seen.node_lost, " aside"),
            (self.own.refused, " refused"),
        ];
        let states: String = states.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect();
        let (version, given) =
            self.holds().map_or(("", 0), |held| (held.version.as_deref().unwrap_or(""), content(&held.revision)));
        write!(out, "{}:{version}[{}>{given}{states}]", &seen.name[4..], self.active().unwrap_or(0))
    }
}
