//! The figures, their goals, and the table.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Goal {
    None,
    /// The other side's median is at least this many times cmset's.
    Better(f64),
    /// cmset's median is at most this many times the other side's.
    Within(f64),
    /// cmset's median exceeds the other side's by at most this.
    Excess(f64),
    /// Every sample.
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub work: String,
    pub unit: String,
    pub own: Vec<f64>,
    pub other: Option<(String, Vec<f64>)>,
    pub goal: Goal,
}

pub struct Report {
    file: PathBuf,
    rows: Vec<Row>,
}

fn results(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("CMSET_BENCH_RESULTS").unwrap()).join(name)
}

/// The least, the median and the most.
pub fn spread(samples: &[f64]) -> [f64; 3] {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    [sorted[0], f64::midpoint(sorted[last / 2], sorted[last.div_ceil(2)]), sorted[last]]
}

pub fn rounded(number: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|step| number.abs() < **step && number.fract() != 0.0).count();
    format!("{number:.decimals$}")
}

impl Row {
    fn cell(&self, samples: &[f64]) -> String {
        let [least, median, most] = spread(samples).map(rounded);
        let figure = format!("{median} {}", self.unit).trim_end().to_owned();
        match samples.len() {
            1 => figure,
            count => format!("{figure} ({least}–{most}, n={count})"),
        }
    }

    fn verdict(&self) -> Option<(String, bool)> {
        let [least, own, most] = spread(&self.own);
        let other = self.other.as_ref().map(|(_, samples)| spread(samples)[1]);
        Some(match self.goal {
            Goal::None => return None,
            Goal::Better(times) => (format!("{times}× less; is {}×", rounded(other? / own)), other? / own >= times),
            Goal::Within(times) => {
                (format!("within {times}×; is {}×", rounded(own / other?)), (0.0..=times).contains(&(own / other?)))
            }
            Goal::Excess(more) => (format!("at most {more} more; is {}", rounded(own - other?)), own - other? <= more),
            Goal::AtMost(limit) => (format!("at most {limit}"), most <= limit),
            Goal::AtLeast(limit) => (format!("at least {limit}"), least >= limit),
        })
    }

    fn comparison(&self) -> Option<String> {
        self.other.as_ref().map(|(name, samples)| format!("{name}: {}", self.cell(samples)))
    }

    fn goal(&self) -> String {
        match self.verdict() {
            Some((goal, true)) => goal,
            Some((goal, false)) => format!("**missed**: {goal}"),
            None => "none".into(),
        }
    }
}

/// One line of the table, for rows that compare the same figure.
fn line(rows: &[Row]) -> String {
    let others = Vec::from_iter(rows.iter().filter_map(Row::comparison)).join("<br>");
    let goals = Vec::from_iter(rows.iter().map(Row::goal)).join("<br>");
    format!("| {} | {} | {others} | {goals} |", rows[0].work, rows[0].cell(&rows[0].own))
}

impl Report {
    pub fn new(part: &str) -> Self {
        Self { file: results(&format!("{part}.json")), rows: Vec::new() }
    }

    pub fn figure(&mut self, work: &str, unit: &str, own: &[f64], goal: Goal) {
        self.compare(work, unit, own, ("", &[]), goal);
    }

    /// A side with no samples, such as a peer that is not there, is left out, and so is the goal.
    pub fn compare(&mut self, work: &str, unit: &str, own: &[f64], (name, other): (&str, &[f64]), goal: Goal) {
        let other = (!other.is_empty()).then(|| (name.to_owned(), other.to_vec()));
        let row = Row { work: work.into(), unit: unit.into(), own: own.to_vec(), other, goal };
        println!("{}", line(std::slice::from_ref(&row)));
        self.rows.push(row);
        std::fs::write(&self.file, serde_json::to_vec(&self.rows).unwrap()).unwrap();
    }
}

pub fn publish(parts: &[&str]) {
    let files = parts.iter().filter_map(|part| std::fs::read(results(&format!("{part}.json"))).ok());
    let rows: Vec<Row> = files.flat_map(|json| serde_json::from_slice::<Vec<Row>>(&json).unwrap()).collect();
    let lines: Vec<String> = rows.chunk_by(|a, b| (&a.work, &a.own) == (&b.work, &b.own)).map(line).collect();
    let table = format!("| Work | cmset | Compared with | Goal |\n|---|---|---|---|\n{}\n", lines.join("\n"));
    print!("\n{table}");
    std::fs::write(results("table.md"), table).unwrap();
    std::fs::write(results("performance.svg"), crate::plot::draw(&rows)).unwrap();
}
