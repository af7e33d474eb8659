//! One set, with its revisions, its checks and its pods.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::checks;
use super::summary::{commit_of, further_fault, state};
use super::survey::Found;
use crate::api::{ConditionExt, ConditionType, ConfigMapSetStatus, Reason, RevisionName};
use crate::cli::terminal::{Row, Style, ago, plain, printable, table};
use crate::inject::PodSummary;
use crate::liveness::Liveness;
use crate::revision::one_line;
use crate::rollout::describe_step;

const PODS_SHOWN: usize = 20;

pub fn detail(found: &Found, all_pods: bool, now: Timestamp) -> Vec<String> {
    let ((style, reason), message) = state(found);
    let title = Style::Bold.paint(&format!("{}/{}", found.namespace, found.name));
    let mut head = format!("{title}: {}\n  {}\n", style.paint(&reason), printable(&message));
    head.extend(further_fault(found).map(|fault| format!("  {}\n", Style::Yellow.paint(&fault))));
    if let Some(git) = &found.set.spec.source.git {
        let (kind, name) = git.reference.describe();
        head += &format!("  {}\n", printable(&format!("From {}, {kind} {name}", git.repository)));
    }
    for (label, value) in found.set.spec.processing() {
        head += &format!("  {}\n", printable(&format!("It {label} {value}")));
    }
    if let Some(advanced) = found.status.condition(ConditionType::Advanced) {
        let style = if advanced.reason().is_failed_push() { Style::Red } else { Style::Plain };
        head += &format!("  {}\n", style.paint(&format!("{}: {}", advanced.reason, advanced.message)));
    }
    for notifier in &found.notifiers {
        head += &format!("  {}\n", printable(&format!("Notifier {} tells {}", notifier.name, notifier.kind.name())));
    }
    if let Some(owner) = &found.owner {
        head += &format!("  {}\n", printable(&format!("Replica {owner} owns the namespace")));
    }
    if found.controller == Liveness::Unknown && found.status.controller_namespace.is_some() {
        head += &format!(
            "  {}\n",
            Style::Faint.paint("You cannot read the controller's Lease, so it is not known whether it runs")
        );
    }
    if let Some(next) = found.status.next_window_at.filter(|_| reason != Reason::OutsideWindow.as_str()) {
        head += &format!("  Outside its windows until {next}\n");
    }
    let mut parts = vec![head];
    let revisions = revisions(found, now);
    if !revisions.is_empty() {
        parts.push(table(&["COMMIT", "REVISION", "ROLE", "PODS", "WHEN", "AUTHOR", "SUBJECT"], &revisions));
    }
    parts.extend(checks::render(&found.status));
    parts.extend(
        found.pods.as_ref().filter(|pods| !pods.is_empty()).map(|pods| pod_table(&found.status, pods, all_pods)),
    );
    parts
}

/// Each revision that has a role or a pod.
fn revisions(found: &Found, now: Timestamp) -> Vec<Row> {
    let status = &found.status;
    let mut roles: Vec<(RevisionName, String)> = Vec::new();
    for version in status.all_versions() {
        let of = if version.name.is_empty() { String::new() } else { format!(" of {}", version.name) };
        let step = version.current_step.and_then(|step| usize::try_from(step).ok());
        let step = step.map(|step| describe_step(&found.set.spec.rollout, step, version.progress.stage.as_deref()));
        let step = step.map(|step| format!(" ({step})")).unwrap_or_default();
        roles.extend(version.progress.next.map(|next| (next.revision, format!("next{of}"))));
        roles.extend(version.target_revision.map(|target| (target, format!("target{of}{step}"))));
        roles.extend(version.stable_revision.map(|stable| (stable, format!("stable{of}"))));
    }
    roles.extend(status.pins.iter().filter_map(|pin| Some((pin.revision.clone()?, "pinned".into()))));
    let mut running = BTreeMap::<_, usize>::new();
    found
        .pods
        .iter()
        .flatten()
        .filter_map(|pod| pod.set_status.active.as_ref())
        .for_each(|it| *running.entry(it).or_default() += 1);

    let mut listed = Vec::new();
    for revision in roles.iter().map(|(revision, _)| revision).chain(running.keys().copied()) {
        if !listed.contains(&revision) {
            listed.push(revision);
        }
    }
    let row = |revision: &RevisionName| -> Row {
        let rejected = status.rejection(revision).map(|_| "rejected");
        let own = roles.iter().filter(|(its, _)| its == revision).map(|(_, role)| role.as_str());
        let commit = commit_of(status, Some(revision));
        let change = status.change_to(revision);
        vec![
            plain(commit),
            plain(revision),
            (rejected.map_or(Style::Plain, |_| Style::Red), own.chain(rejected).collect::<Vec<_>>().join(", ")),
            plain(found.pods.as_ref().map(|_| running.get(revision).unwrap_or(&0).to_string()).unwrap_or_default()),
            plain(change.map(|change| ago(change.time, now)).unwrap_or_default()),
            plain(change.map(|change| one_line(&change.author, 24)).unwrap_or_default()),
            plain(change.map(|change| one_line(&change.subject, 60)).unwrap_or_default()),
        ]
    };
    listed.into_iter().map(row).collect()
}

fn note(pod: &PodSummary) -> String {
    match (&pod.set_status.error, &pod.set_status.assigned) {
        _ if pod.windows && !pod.injected => "Windows pod; left alone".into(),
        _ if !pod.injected => "not injected; recreate it".into(),
        (Some(error), _) => one_line(error, 160),
        (None, Some(assigned)) if pod.set_status.assigned != pod.set_status.active => {
            format!("loading {}", assigned.digits())
        }
        (None, None) => "has not reported".into(),
        (None, Some(_)) if pod.drained => "drained for its restart".into(),
        (None, Some(_)) => String::new(),
    }
}

/// Pods in trouble come first, then those on the rarest revision, so that a canary is never cut off the list.
fn pod_table(status: &ConfigMapSetStatus, pods: &[PodSummary], all: bool) -> String {
    let mut peers = BTreeMap::<_, usize>::new();
    pods.iter().for_each(|pod| *peers.entry(&pod.set_status.active).or_default() += 1);
    let mut sorted: Vec<_> = pods.iter().collect();
    sorted.sort_by_cached_key(|pod| {
        (pod.ready && note(pod).is_empty(), peers.get(&pod.set_status.active), &pod.set_status.active, &pod.name)
    });
    let shown = if all { pods.len() } else { pods.len().min(PODS_SHOWN) };
    let row = |pod: &&PodSummary| -> Row {
        vec![
            plain(&pod.name),
            if pod.ready { plain("yes") } else { (Style::Red, "no".into()) },
            plain(pod.set_status.version.as_deref().unwrap_or_default()),
            plain(commit_of(status, pod.set_status.active.as_ref())),
            plain(pod.set_status.active.as_ref().map_or("", RevisionName::digits)),
            (Style::Yellow, note(pod)),
        ]
    };
    let listed = table(
        &["POD", "READY", "VERSION", "COMMIT", "REVISION", "NOTE"],
        &sorted[..shown].iter().map(row).collect::<Vec<_>>(),
    );
    match pods.len() - shown {
        0 => listed,
        more => format!("{listed}and {more} more; --all-pods lists them\n"),
    }
}
