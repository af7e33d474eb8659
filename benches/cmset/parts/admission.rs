//! The webhook's time and calls, with a thousand sets.

use super::sets::{SETS, await_sets, set_names, write_history};
use crate::delivery::{all_at_once, idle_app};
use crate::measure::{api_metrics, await_no_writes, in_parallel, metric, millis};
use crate::origin::Origin;
use crate::replicas::Replicas;
use crate::report::{Goal, Report};
use crate::support::objects::{object, template, with};
use crate::support::*;

const ADMISSIONS: usize = 2000;

pub fn run(report: &mut Report, tenant: &Tenant) {
    let (_replicas, sets, pods) = (Replicas::install(2), set_names(), tenant.objects("Pod"));
    write_history(tenant, SETS, 1);
    let _origin = Origin::serve(tenant);
    in_parallel(&sets, |set| drop(tenant.apply(all_at_once(set, json!({})))));
    await_sets(tenant, &sets, &tenant.repo.git(&["rev-parse", "HEAD"]));
    await_no_writes();

    // With no label, a pod has to pass the match conditions.
    let admit = |index: usize, label: Option<&str>| {
        let pod = template(&sets[index % SETS], json!({"containers": [idle_app()]}));
        let pod = object("Pod", "new", with(pod, json!({"metadata": {"labels": {"cmset.dev/inject": label}}})));
        millis(|| assert_eq!(Pod(pods.dry_run(pod).unwrap()).is_injected(), label.is_none()))
    };
    let calls = || {
        ["0.005", "+Inf"].map(|bound| {
            let is_wanted =
                |labels: &str| labels.contains("pods.cmset.dev") && labels.contains(&format!("le=\"{bound}\""));
            metric(&api_metrics(), "apiserver_admission_webhook_admission_duration_seconds_bucket", is_wanted)
        })
    };
    admit(0, None);
    let before = calls();
    let (own, plain): (Vec<f64>, Vec<f64>) =
        (0..ADMISSIONS).map(|at| (admit(at, None), admit(at, Some("false")))).unzip();
    let [quick, all] = std::array::from_fn(|at| calls()[at] - before[at]);
    report.figure("Webhook calls within 5 ms, with 1,000 sets", "%", &[100.0 * quick / all], Goal::AtLeast(99.0));
    report.figure("Webhook calls for each pod", "", &[all / ADMISSIONS as f64], Goal::AtMost(1.0));
    report.compare("A pod's whole admission, with 1,000 sets", "ms", &own, ("without cmset", &plain), Goal::None);
}
