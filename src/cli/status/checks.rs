//! The checks of a set's targets, as a person reads them.

use crate::api::{CheckStatus, ConfigMapSetStatus, Verdict};
use crate::cli::terminal::{Row, Style, plain, printable, table};

/// `None` if no check has judged a target.
pub fn render(status: &ConfigMapSetStatus) -> Option<String> {
    let rows: Vec<_> = status.current_checks().map(row).collect();
    let told = status.current_checks().filter(|check| !check.message.is_empty());
    let notes: String = told.map(|check| printable(&format!("{}: {}", check.name, check.message)) + "\n").collect();
    let headings = ["CHECK", "VERSION", "VALUE", "OUT OF", "BASELINE", "LIMIT", "VERDICT"];
    (!rows.is_empty()).then(|| table(&headings, &rows) + &notes)
}

fn row(check: &CheckStatus) -> Row {
    let figure = |value: Option<f64>| plain(value.map_or_else(|| "none".into(), |value| check.unit.show(value)));
    let style = match check.verdict {
        Verdict::Passed => Style::Green,
        Verdict::Pending => Style::Yellow,
        Verdict::Failed | Verdict::Error => Style::Red,
    };
    vec![
        plain(&check.name),
        plain(check.version.as_deref().unwrap_or_default()),
        figure(check.value),
        plain(check.events.map(|events| format!("{events:.0}")).unwrap_or_default()),
        figure(check.baseline),
        plain(&check.limit),
        (style, check.verdict.to_string()),
    ]
}
