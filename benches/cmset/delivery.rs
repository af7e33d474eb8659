//! A set that is fetched by push hook and given to all its pods at once, and the time that takes.

use std::path::PathBuf;
use std::time::Duration;

use crate::measure::{await_text, millis, until};
use crate::replicas::service_ip;
use crate::support::objects::{credential, set, with};
use crate::support::*;

const TOKEN: &str = "the hook's secret";
/// So that no sample meets the pause after the last fetch, or the last one's status writes.
const BETWEEN_SAMPLES: Duration = Duration::from_secs(1);

pub fn apply_repository(tenant: &Tenant) {
    tenant.apply(credential("hook", json!({"token": TOKEN})));
    tenant.apply_repository(json!({"interval": "1h", "timeout": "5m", "pushHook": {"secretRef": {"name": "hook"}}}));
}

pub fn all_at_once(name: &str, changes: Value) -> Value {
    set(name, with(json!({"rollout": {"maxUnavailable": "100%"}}), changes))
}

/// Through the Service, and so to either replica.
pub fn hook_url(tenant: &Tenant) -> String {
    format!("http://{}/hooks/{}/config", service_ip("cmset-hooks"), tenant.namespace)
}

pub fn call_hook(url: &str) {
    assert_eq!(http::post(url, &[("X-Gitlab-Token", TOKEN)], "{}").0, 200);
}

/// The pods of one set.
pub struct Delivery<'a> {
    pub tenant: &'a Tenant,
    /// Also its folder in the repository.
    pub set: &'a str,
    /// Each pod's copy of the file `greeting`.
    pub files: Vec<PathBuf>,
}

impl Delivery<'_> {
    /// Pushes a new greeting, with whatever else has been written, and gives the time from the end of the push.
    pub fn time(&self) -> f64 {
        let (word, url) = (random_word(), hook_url(self.tenant));
        std::thread::sleep(BETWEEN_SAMPLES);
        let commit = self.tenant.repo.push(&format!("{}/greeting", self.set), &word);
        let time = millis(|| {
            call_hook(&url);
            await_text(&self.files, &word);
        });
        self.await_views("active", &self.tenant.rolled_out(self.set, &commit));
        time
    }

    pub fn times(&self, samples: usize) -> Vec<f64> {
        (0..samples).map(|_| self.time()).collect()
    }

    /// Waits until what is written behind shows `revision` in this field of every pod.
    pub fn await_views(&self, field: &str, revision: &str) {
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
        self.await_views("lastKnownGood", &stable);
        self.set_trial_period("1h");
        stable
    }

    pub fn set_trial_period(&self, period: &str) {
        self.tenant.change_set(self.set, json!({"rollout": {"trialPeriod": period}}));
    }
}
