//! A line for each set, and where the clusters differ.

use super::summary::{commit_of, further_fault, state, urgency};
use super::survey::{Args, Found, Survey};
use crate::api::RevisionName;
use crate::cli::terminal::{Row, Style, plain, printable, table};
use crate::revision::one_line;

pub fn overview(args: &Args, survey: &Survey) -> Vec<String> {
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
