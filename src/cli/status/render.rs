//! A survey, as a person reads it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::ResourceExt;

use super::detail::detail;
use super::overview::overview;
use super::promotions;
use super::summary::urgency;
use super::survey::{Args, Found, Survey};
use crate::cli::terminal::Style;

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
    // The advice is about the commit's sets, or about any while none has it.
    let traced = Vec::from_iter(survey.promotions.iter().filter(|_| args.commit.is_some()).flat_map(|it| &it.sets));
    let is_shown = |found: &&Found| traced.is_empty() || found.set.uid().is_some_and(|uid| traced.contains(&&uid));
    if let Some(found) = survey.sets.iter().filter(is_shown).min_by_key(|found| urgency(found)) {
        let next = &found.next;
        parts.push(format!("Next, {}:\n  {}\n", next.purpose, Style::Bold.paint(&next.command)));
    }
    parts.join("\n")
}
