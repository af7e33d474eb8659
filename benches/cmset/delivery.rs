//! A set that is fetched by push hook and given to all its pods at once, and the time that takes.

use std::path::PathBuf;
use std::time::Duration;

use crate::measure::{await_text, millis, until};
use crate::origin::Hook;
use crate::support::objects::{deployment, set, shell, with};
use crate::support::*;

/// So that no sample meets the pause after the last fetch, or the last one's status writes.
pub const BETWEEN_SAMPLES: Duration = Duration::from_secs(1);

pub fn all_at_once(name: &str, changes: Value) -> Value {
    set(name, with(json!({"rollout": {"maxUnavailable": "100%"}}), changes))
}

/// With no probe, since a hundred of those would be most of the node's work.
pub fn idle_app() -> Value {
    shell("app", "trap exit TERM; sleep 86400 & wait")
}

/// Writes so many files of a few hundred bytes, `greeting` among them.
pub fn write_small_files(tenant: &Tenant, folder: &str, count: usize) {
    for name in (1..count).map(|index| format!("file-{index}.yaml")).chain(["greeting".to_owned()]) {
        tenant.repo.write(&format!("{folder}/{name}"), format!("{name}: value\n").repeat(20));
    }
}

/// The pods of one set.
pub struct Delivery<'a> {
    pub tenant: &'a Tenant,
    /// Also its folder in the repository.
    pub set: &'a str,
    /// Each pod's copy of the file `greeting`.
    pub files: Vec<PathBuf>,
}

impl<'a> Delivery<'a> {
    /// Under the kubelet.
    pub fn to_real_pods(tenant: &'a Tenant, set: &'a str, count: usize, app: Value) -> Self {
        tenant.apply(deployment(set, count, json!({"containers": [app]})));
        let greeting = |pod: &Pod| node::mount_volume(pod, set).join("greeting");
        let delivery = Self { tenant, set, files: tenant.ready_pods(set, count).iter().map(greeting).collect() };
        delivery.begin_long_trials();
        delivery
    }

    /// The process of a real pod's reloader.
    pub fn reloader(&self) -> u32 {
        node::Process::of(&self.tenant.pods(self.set)[0], "cmset-reloader").0.as_raw_pid().unsigned_abs()
    }

    /// Pushes a new greeting, with whatever else has been written, and gives the time from the end of the push.
    pub fn time(&self) -> f64 {
        let (word, hook) = (random_word(), Hook::of(self.tenant));
        std::thread::sleep(BETWEEN_SAMPLES);
        let commit = self.tenant.repo.push(&format!("{}/greeting", self.set), &word);
        let time = millis(|| {
            hook.call();
            await_text(&self.files, &word);
        });
        self.await_annotations("active", &self.tenant.rolled_out(self.set, &commit));
        time
    }

    pub fn times(&self, samples: usize) -> Vec<f64> {
        (0..samples).map(|_| self.time()).collect()
    }

    /// Waits until every pod's annotation shows `revision` in this field.
    pub fn await_annotations(&self, field: &str, revision: &str) {
        let pods = self.tenant.objects("Pod");
        let mut lagging = Vec::new();
        // A list of thousands is costly, so each is followed by looks at the few that were last in it.
        until(Duration::from_millis(500), || {
            let lags = |pod: &Pod| pod.reported(self.set, field) != revision;
            if lagging.iter().rev().take(8).any(|name: &String| lags(&Pod(pods.get(name)))) {
                return false;
            }
            lagging = self.tenant.pods(self.set).iter().filter(|pod| lags(pod)).map(Pod::name).collect();
            fastrand::shuffle(&mut lagging);
            lagging.is_empty()
        });
    }

    /// Makes the target stable, and keeps each later one on trial.
    pub fn begin_long_trials(&self) -> String {
        let commit = text(&self.tenant.status(self.set)["commit"]);
        let stable = self.tenant.stable(self.set, &commit);
        self.await_annotations("lastKnownGood", &stable);
        self.set_trial_period("1h");
        stable
    }

    pub fn set_trial_period(&self, period: &str) {
        self.tenant.change_set(self.set, json!({"rollout": {"trialPeriod": period}}));
    }
}
