//! A plan as a comment on a pull request. All text of the change goes into code spans and fenced blocks, where no
//! host reads markup, mentions or commands.

use super::model::{Plan, SetPlan, counted};
use crate::cli::terminal::printable;
use crate::cli::unified;

/// Bitbucket takes 32,768 characters, and the other hosts more.
const MAX_BYTES: usize = 32_000;
const MAX_TABLE_BYTES: usize = 10_000;
const MAX_NOTES_BYTES: usize = 2_000;
/// With less room than this, a set gets only its row.
const LEAST_SECTION: usize = 1_500;
const MAX_LINE: usize = 300;
const MAX_LABEL: usize = 140;
/// By this a workflow finds its earlier comment.
const MARKER: &str = "<!-- cmset plan -->";
const WHOLE: &str = "`cmset plan` in a clone shows all";

pub fn render(plan: &Plan) -> String {
    let mut page = format!("{MARKER}\n### cmset plan\n\n{}\n\n", plan.headline());
    if !plan.sets.is_empty() {
        page += "| Set | Verdict | Files | Pods |\n|---|---|---|---|\n";
        let rows = plan.sets.iter().map(|set| {
            let verdict = if set.is_refused() { "**refused**" } else { set.verdict() };
            format!("| {} | {verdict} | {} | {} |\n", span(&set.label), set.files.len(), set.consequence())
        });
        let (shown, left_out) = fit(rows, MAX_TABLE_BYTES);
        page += &format!("{shown}\n");
        page.extend((left_out > 0).then(|| format!("And {} more.\n\n", counted(left_out, "set"))));
    }
    page += &block("text", plan.notes.iter().map(|note| format!("note: {note}")), MAX_NOTES_BYTES);

    let ending = format!("Some sets' changes do not fit here; {WHOLE}.\n");
    for (at, set) in plan.sets.iter().enumerate() {
        let room = MAX_BYTES.saturating_sub(page.len() + ending.len());
        if room < LEAST_SECTION {
            return page + &ending;
        }
        page += &section(set, (room / (plan.sets.len() - at)).max(LEAST_SECTION));
    }
    page
}

/// Takes the place of a pull request's earlier plan.
pub fn failure(error: &anyhow::Error) -> String {
    let why = block("text", format!("{error:#}").lines().map(|line| format!("error: {line}")), MAX_NOTES_BYTES);
    format!("{MARKER}\n### cmset plan\n\nThis change could not be planned.\n\n{why}")
}

fn section(set: &SetPlan, room: usize) -> String {
    let mut section = format!("#### {}\n\n", span(&set.label));
    let errors = set.errors.iter().map(|error| format!("error: {error}"));
    let notes = set.notes.iter().map(|note| format!("note: {note}"));
    section += &block("text", errors.chain(notes), room.saturating_sub(section.len()).min(MAX_NOTES_BYTES * 2));
    let lines = set.diffs().flat_map(unified::lines).map(|(_, line)| line);
    section += &block("diff", lines, room.saturating_sub(section.len()));
    section
}

/// A backtick would end the span, and a bar its cell.
fn span(text: &str) -> String {
    format!("`{}`", printable(&crate::rollout::clip(text, MAX_LABEL)).replace(['`', '|', '\\'], "?"))
}

/// As many as fit, and the number of the others.
fn fit(lines: impl Iterator<Item = String>, room: usize) -> (String, usize) {
    lines.fold((String::new(), 0), |(shown, left_out), line| match left_out == 0 && shown.len() + line.len() <= room {
        true => (shown + &line, 0),
        false => (shown, left_out + 1),
    })
}

/// At most `room` bytes. Each line begins with a sign or a word of cmset's own, and none has a run of backticks as
/// long as the fence.
fn block(language: &str, lines: impl Iterator<Item = String>, room: usize) -> String {
    const FENCE: &str = "``````````";
    const AROUND: usize = 120;
    let lines = lines.map(|line| {
        let line = printable(&line).replace(FENCE, "\u{2026}`````\u{2026}");
        let kept = line.char_indices().nth(if language == "diff" { MAX_LINE } else { 2 * MAX_LINE });
        kept.map_or(line.clone(), |(end, _)| format!("{}\u{2026}", &line[..end])) + "\n"
    });
    match fit(lines, room.saturating_sub(AROUND)) {
        (shown, 0) if shown.is_empty() => shown,
        _ if room < AROUND => String::new(),
        (shown, 0) => format!("{FENCE}{language}\n{shown}{FENCE}\n\n"),
        (shown, more) => {
            format!("{FENCE}{language}\n{shown}{FENCE}\n\nAnd {} more; {WHOLE}.\n\n", counted(more, "line"))
        }
    }
}
