//! The gauges of checks, freezes and windows, read from the sets' statuses.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use kube::ResourceExt;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::metrics::Labels;
use crate::api::{ConfigMapSet, is_object_name};

type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

pub fn register(sets: &[Arc<ConfigMapSet>], registry: &mut Registry) {
    let [verdicts, values, baselines, frozen, next_windows]: [Gauges; 5] = Default::default();
    for (set, status) in sets.iter().filter_map(|set| Some((set, set.status.as_ref()?))) {
        let note = |gauges: &Gauges, more: &[(&'static str, String)], value: Option<f64>| {
            let own = [("object_namespace", set.namespace().unwrap_or_default()), ("set", set.name_any())];
            value.map(|value| gauges.get_or_create(&[&own, more].concat()).set(value))
        };
        for version in status.all_versions() {
            for check in status.checks_on_trial(&version).filter(|it| is_object_name(&it.name)) {
                let labels = [("version", version.name.clone()), ("check", check.name.clone())];
                note(&verdicts, &[&labels[..], &[("verdict", check.verdict.to_string())]].concat(), Some(1.0));
                note(&values, &labels, check.value);
                note(&baselines, &labels, check.baseline);
            }
        }
        if let Some(freeze) = &status.freeze {
            note(
                &frozen,
                &[("scope", freeze.scope.as_str().into()), ("ends", freeze.until.is_some().to_string())],
                Some(1.0),
            );
        }
        note(&next_windows, &[], status.next_window_at.map(|time| time.as_second() as f64));
    }
    registry.register("check", "1 for the verdict that each check has of a revision on trial", verdicts);
    registry.register("check_value", "What the pods on that revision show", values);
    registry.register("check_baseline", "What the pods on the stable revision show", baselines);
    registry.register("frozen", "1 for each set that a freeze holds", frozen);
    registry.register(
        "next_window_timestamp_seconds",
        "For a set outside its windows, when the next opens",
        next_windows,
    );
}
