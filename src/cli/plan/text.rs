//! A plan, as a person reads it in a terminal.

use super::model::{Plan, SetPlan};
use crate::cli::terminal::Style;
use crate::cli::unified;

pub fn render(plan: &Plan) -> String {
    let mut lines: Vec<(Style, String)> = plan.sets.iter().flat_map(of_set).collect();
    lines.extend(plan.notes.iter().map(|note| (Style::Yellow, format!("note: {note}"))));
    lines.push((Style::Bold, plan.headline()));
    lines.iter().map(|(style, text)| style.paint(text) + "\n").collect()
}

fn of_set(set: &SetPlan) -> Vec<(Style, String)> {
    let style = if set.is_refused() { Style::Red } else { Style::Green };
    let mut lines = vec![(style, format!("{}: {}; {}", set.label, set.verdict(), set.consequence()))];
    lines.extend(set.errors.iter().map(|error| (Style::Red, format!("  {error}"))));
    lines.extend(set.notes.iter().map(|note| (Style::Yellow, format!("  note: {note}"))));
    lines.extend(set.diffs().flat_map(unified::lines));
    lines.push((Style::Plain, String::new()));
    lines
}
