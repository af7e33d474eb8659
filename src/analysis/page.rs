//! A page of metrics in Prometheus' text format or OpenMetrics, read piece by piece; and what its counters gain from one
//! page to the next.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::series::{Series, SeriesSelector, split_name, split_quoted};
use crate::protocol::Counts;

pub const MAX_PAGE_BYTES: usize = 16 << 20;
/// A longer line is skipped if it is another metric's.
const MAX_LINE_BYTES: usize = 16 << 10;
/// For each selector.
const MAX_SERIES: usize = 10_000;
/// A `# TYPE` line names the family, whose series have these endings.
const SUFFIXES: [&str; 5] = ["", "_total", "_count", "_sum", "_bucket"];

/// By a hash of each series' labels. NaN stands for a series that has had no number.
type Values = HashMap<u64, f64>;

/// What a page has for one selector.
struct Selection {
    selector: SeriesSelector,
    values: Values,
    /// Whether the page has the metric at all, by a series or by its `# TYPE`.
    is_known: bool,
    /// Whether it has series of that name with `_total`, which OpenMetrics leaves out of a `# TYPE`.
    has_total: bool,
    /// The selector's labels that no series of the metric has had; absent until there is one.
    unseen_labels: Option<BTreeSet<String>>,
}

pub struct Page {
    /// That of `count`, and then that of `outOf` if any.
    selections: Vec<Selection>,
    optional: bool,
    line: Vec<u8>,
    lines: usize,
    bytes: usize,
}

impl Page {
    pub fn new(count: &str, out_of: Option<&str>, optional: bool) -> Result<Self, String> {
        let selection = |text: &str| {
            Ok(Selection {
                selector: SeriesSelector::parse(text)?,
                values: Values::new(),
                is_known: false,
                has_total: false,
                unseen_labels: None,
            })
        };
        let selections = std::iter::once(count).chain(out_of).map(selection).collect::<Result<_, String>>()?;
        Ok(Self { selections, optional, line: Vec::new(), lines: 0, bytes: 0 })
    }

    /// No error quotes the page, which may hold anything.
    pub fn read(&mut self, piece: &[u8]) -> Result<(), String> {
        self.bytes += piece.len();
        if self.bytes > MAX_PAGE_BYTES {
            return Err(format!(
                "the page has more than {} MiB; give a path that has fewer metrics",
                MAX_PAGE_BYTES >> 20
            ));
        }
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(&part[..part.len().min(MAX_LINE_BYTES - self.line.len())]);
            if part.ends_with(b"\n") {
                self.end_line()?;
            }
        }
        Ok(())
    }

    fn end_line(&mut self) -> Result<(), String> {
        self.lines += 1;
        let is_cut = self.line.len() == MAX_LINE_BYTES;
        let text = String::from_utf8_lossy(&self.line);
        let line = text.trim_start_matches('\u{feff}').trim();
        let outcome = self.selections.iter_mut().try_for_each(|selection| match line.strip_prefix('#') {
            Some(comment) => selection.read_comment(comment),
            None => {
                selection.read_sample(line, is_cut).map_err(|flaw| format!("line {} of the page: {flaw}", self.lines))
            }
        });
        self.line.clear();
        outcome
    }

    fn finish(mut self) -> Result<Vec<Values>, String> {
        self.end_line()?;
        if let Some(Selection { selector, is_known, values, .. }) = self.selections.get(1)
            && values.is_empty()
        {
            let lacked = if *is_known { "no series that outOf matches in" } else { "no metric" };
            return Err(format!("the page has {lacked} {}; check outOf, and that the pod gets traffic", selector.name));
        }
        if let Some(typo) = self.selections.first().filter(|_| !self.optional).and_then(Selection::likely_typo) {
            return Err(format!("{typo}; correct count, or set optional: true if it appears only at its first event"));
        }
        Ok(self.selections.into_iter().map(|selection| selection.values).collect())
    }
}

impl Selection {
    fn read_comment(&mut self, comment: &str) -> Result<(), String> {
        let Some(rest) = comment.trim_start().strip_prefix("TYPE").map(str::trim_start) else { return Ok(()) };
        let plain = || (split_name(rest).0.into(), split_name(rest).1);
        let (family, kind) = split_quoted(rest).unwrap_or_else(|_| plain());
        match (self.selector.name.strip_prefix(&*family), kind.trim()) {
            (Some(""), "gauge") => {
                return Err(format!("{family} is a gauge, and scrape reads counters; use a prometheus check"));
            }
            (Some(""), kind @ ("histogram" | "summary")) => {
                return Err(format!("{family} is a {kind}; its counters are {family}_count and the like"));
            }
            (Some(suffix), _) => self.is_known |= SUFFIXES.contains(&suffix),
            (None, _) => {}
        }
        Ok(())
    }

    fn read_sample(&mut self, line: &str, is_cut: bool) -> Result<(), String> {
        let (name, wanted) = (split_name(line).0, &self.selector.name);
        self.has_total |= name.strip_suffix("_total") == Some(wanted);
        if name != wanted && !(line.starts_with('{') && line.contains(wanted)) {
            return Ok(());
        }
        if is_cut {
            return Err(format!("it has more than {} KiB", MAX_LINE_BYTES >> 10));
        }
        let (series, rest) = Series::parse(line)?;
        if series.name != *wanted {
            return Ok(());
        }
        self.is_known = true;
        let required = || self.selector.matchers.iter().map(|matcher| matcher.label.clone()).collect();
        self.unseen_labels.get_or_insert_with(required).retain(|name| series.labels.iter().all(|it| it.name != *name));
        if !self.selector.matches(&series) {
            return Ok(());
        }
        // A timestamp or an exemplar may follow.
        let value: f64 =
            rest.split_whitespace().next().and_then(|word| word.parse().ok()).ok_or("its value is no number")?;
        if value < 0.0 && value.is_finite() {
            return Err(format!("{wanted} is negative, so it is no counter"));
        }
        *self.values.entry(identity(&series)).or_default() += if value.is_finite() { value } else { f64::NAN };
        match self.values.len() > MAX_SERIES {
            true => Err(format!("more than {MAX_SERIES} series of {wanted} match; select fewer")),
            false => Ok(()),
        }
    }

    /// A counter may have no series until its first event. But then the page usually knows its metric and its labels.
    fn likely_typo(&self) -> Option<String> {
        let name = &self.selector.name;
        match self.unseen_labels.iter().flatten().next() {
            _ if self.has_total && self.unseen_labels.is_none() => {
                Some(format!("the page has {name}_total, not {name}"))
            }
            _ if !self.is_known => Some(format!("the page has no metric {name}")),
            Some(label) => Some(format!("no series of {name} has the label {label}")),
            None => None,
        }
    }
}

/// The same in whatever order the labels are written.
fn identity(series: &Series) -> u64 {
    let hash = |label: (&str, &str)| {
        let mut hasher = DefaultHasher::new();
        label.hash(&mut hasher);
        hasher.finish()
    };
    series.labels.iter().map(|label| hash((&label.name, &label.value))).fold(0, u64::wrapping_add)
}

/// What the selected counters have gained since the first page.
#[derive(Default)]
pub struct Counters {
    /// For each selector; empty before the first page.
    last: Vec<Values>,
}

impl Counters {
    /// The sums of a page as it stands.
    pub fn totals(page: Page) -> Result<Counts, String> {
        let sums: Vec<f64> =
            page.finish()?.iter().map(|it| it.values().filter(|value| !value.is_nan()).sum()).collect();
        Ok(Counts { count: sums.first().copied().unwrap_or(0.0), out_of: sums.get(1).copied().unwrap_or(0.0) })
    }

    /// Whether no series has matched `count` on any page.
    pub fn is_unmatched(&self) -> bool {
        self.last.first().is_some_and(Values::is_empty)
    }

    /// What the page adds to the one before, which was read `seconds` earlier. Without `outOf`, that is out of those.
    pub fn gain(&mut self, page: Page, seconds: f64) -> Result<Counts, String> {
        let values = page.finish()?;
        if self.last.is_empty() {
            self.last = values;
            return Ok(Counts::default());
        }
        let gains: Vec<f64> = self.last.iter_mut().zip(values).map(|(last, now)| gain(last, &now)).collect();
        Ok(Counts { count: gains.first().copied().unwrap_or(0.0), out_of: gains.get(1).copied().unwrap_or(seconds) })
    }
}

fn gain(last: &mut Values, now: &Values) -> f64 {
    // A series that is missing for a while must not count anew, so it is forgotten only to make room.
    if last.len() > MAX_SERIES {
        last.retain(|series, _| now.contains_key(series));
    }
    let mut gain = 0.0;
    for (&series, &value) in now {
        if value.is_nan() {
            last.entry(series).or_insert(value);
            continue;
        }
        gain += match last.insert(series, value) {
            Some(before) if before.is_nan() => 0.0,
            Some(before) if before <= value => value - before,
            // It was reset, or is new.
            _ => value,
        };
    }
    gain
}
