//! A survey, as a person reads it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::survey::{Args, Found, Survey};
use super::{checks, promotions};
use crate::api::{ConditionExt, ConditionType, ConfigMapSetStatus, Reason, RevisionName};
use crate::cli::terminal::{Row, Style, ago, plain, printable, table};
use crate::inject::PodSummary;
use crate::liveness::{Liveness, down_message};
use crate::revision::one_line;
use crate::rollout::describe_step;

const PODS_SHOWN: usize = 20;

pub fn survey(args: &Args, survey: &Survey, now: Timestamp) -> String {
    let mut parts = match &survey.sets[..] {
        [] if survey.answered.is_empty() => Vec::new(),
        [] if args.all_namespaces => vec!["There are no ConfigMapSets.\n".into()],
        [] => vec!["There is no such ConfigMapSet in this namespace; -A looks in all.\n".into()],
        _ if args.commit.is_some() && survey.promotions.is_empty() => vec!["No set has that commit yet.\n".into()],
        _ if args.commit.is_some() => Vec::new(),
        [found] if args.set.is_some() && args.context.len() < 2 => detail(found, args.all_pods, now),
        _ => overview(args, survey),
    };
    if args.set.is_some() || args.commit.is_some() {
        parts.extend(survey.promotions.iter().map(promotions::detail));
    } else {
        parts.push(survey.promotions.iter().filter_map(promotions::line).collect());
    }
    let trouble = |found: &Found| {
        let place = if args.all_namespaces { format!("{}: ", found.namespace) } else { String::new() };
        Vec::from_iter(found.notifiers.iter().filter_map(|it| Some(format!("{place}{}", it.trouble()?))))
    };
    let troubles: BTreeSet<String> = survey.sets.iter().flat_map(trouble).collect();
    parts.push(troubles.iter().map(|trouble| Style::Yellow.paint(trouble) + "\n").collect());
    parts.retain(|part| !part.is_empty());
    parts.extend(survey.errors.iter().map(|error| Style::Red.paint(&format!("Not read: {error}")) + "\n"));
    if let Some(found) = survey.sets.iter().min_by_key(|found| urgency(found)) {
        let next = &found.next;
        parts.push(format!("Next, {}:\n  {}\n", next.purpose, Style::Bold.paint(&next.command)));
    }
    parts.join("\n")
}

fn is_observed(found: &Found) -> bool {
    Some(found.status.observed_generation) == found.set.metadata.generation
}

/// The lower, the sooner someone should look.
fn urgency(found: &Found) -> u8 {
    match &found.status {
        status if status.is_true(ConditionType::Stalled) || found.controller == Liveness::Down => 0,
        status if !status.is_true(ConditionType::Ready) || !is_observed(found) => 1,
        status if !status.is_true(ConditionType::SourceReady) || status.is_suspended() => 2,
        _ => 3,
    }
}

/// The reason and the message of `Ready`.
fn state(found: &Found) -> ((Style, String), String) {
    let ready = found.status.condition(ConditionType::Ready).filter(|_| is_observed(found));
    let (reason, message) = ready
        .map_or((Reason::NotObserved.as_str(), "the controller has not seen this spec yet"), |it| {
            (&it.reason, &it.message)
        });
    if found.controller == Liveness::Down {
        return ((Style::Red, Reason::ControllerDown.to_string()), down_message(reason, message));
    }
    let style = match urgency(found) {
        0 => Style::Red,
        1 | 2 => Style::Yellow,
        _ => Style::Green,
    };
    ((style, reason.into()), message.into())
}

/// A fault of the source, or a stall, that `Ready` does not tell of.
fn further_fault(found: &Found) -> Option<String> {
    let source_fault = found.status.condition(ConditionType::SourceReady).filter(|source| source.is_false());
    let stall = found.status.condition(ConditionType::Stalled).filter(|stalled| stalled.is_true());
    let mut faults = source_fault.into_iter().chain(stall);
    faults.find(|it| it.reason != state(found).0.1).map(|it| format!("{}: {}", it.reason, it.message))
}

/// The commit that changed the files, whose author and subject are shown; the ref may have moved on since.
fn commit_of(status: &ConfigMapSetStatus, revision: Option<&RevisionName>) -> String {
    revision.and_then(|revision| status.commit_of(revision)).map(|commit| commit.short().to_owned()).unwrap_or_default()
}

fn overview(args: &Args, survey: &Survey) -> Vec<String> {
    let compares = args.context.len() > 1;
    let label = |found: &Found| {
        let context = found.context.as_ref().filter(|_| compares).map(|context| format!("{context}: "));
        format!("{}{}/{}", context.unwrap_or_default(), found.namespace, found.name)
    };
    let row = |found: &Found| -> Row {
        let status = &found.status;
        vec![
            plain(if args.all_namespaces { &found.namespace } else { "" }),
            plain(&found.name),
            plain(found.context.as_deref().filter(|_| compares).unwrap_or_default()),
            state(found).0,
            plain(commit_of(status, status.target_revision.as_ref())),
            plain(status.target_revision.as_ref().map_or("", RevisionName::digits)),
            plain(format!("{}/{}", status.updated_replicas, status.replicas)),
            plain(status.history.first().map(|entry| one_line(&entry.change.subject, 50)).unwrap_or_default()),
        ]
    };
    let headings = ["NAMESPACE", "NAME", "CONTEXT", "STATE", "COMMIT", "TARGET", "UPDATED", "LAST CHANGE"];
    let mut parts = vec![table(&headings, &survey.sets.iter().map(row).collect::<Vec<_>>())];

    let trouble = |found: &Found| {
        let is_told = urgency(found) < 2 || found.status.is_suspended() || found.status.freeze.is_some();
        let message = if is_told { state(found).1 } else { further_fault(found)? };
        Some(printable(&format!("{}: {message}", label(found))) + "\n")
    };
    parts.push(survey.sets.iter().filter_map(trouble).collect());
    if compares && survey.answered.len() > 1 {
        parts.push(differences(args, survey));
    }
    parts.retain(|part| !part.is_empty());
    parts
}

fn differences(args: &Args, survey: &Survey) -> String {
    if survey.differences.is_empty() {
        return Style::Green.paint("The clusters agree.") + "\n";
    }
    let line = |group: &[Found]| {
        let name = format!("{}/{}", group[0].namespace, group[0].name);
        let has = |context: &String| {
            let Some(Found { status, .. }) = group.iter().find(|found| found.context.as_ref() == Some(context)) else {
                return format!("{context} lacks it");
            };
            let [target, stable] = [&status.target_revision, &status.stable_revision]
                .map(|it| it.as_ref().map_or("none", RevisionName::digits));
            let stable = if stable == target { String::new() } else { format!(" (stable: {stable})") };
            format!("{context} has {target}{stable}")
        };
        let states: Vec<_> = survey.answered.iter().map(has).collect();
        let differs = survey.differences.contains(&name);
        differs.then(|| Style::Yellow.paint(&format!("{name} differs: {}", states.join(", "))) + "\n")
    };
    survey.groups(args).filter_map(line).collect()
}

fn detail(found: &Found, all_pods: bool, now: Timestamp) -> Vec<String> {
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
