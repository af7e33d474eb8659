//! The judge against seeded traffic, in which each request fails by chance. It makes the manual's table.

use fastrand::Rng;
use serde_json::{Value, json};

use super::check;
use crate::analysis::{Measured, Sample, judge_counts};
use crate::api::{Check, Verdict};
use crate::protocol::{Counts, Reading};

const INTERVAL: u64 = 5;
const HOUR: u64 = 3600;
const STABLE_PODS: u64 = 3;
const STABLE_ERRORS: f64 = 0.01;
const RATES: [(u64, &str); 5] = [(1, "1"), (10, "10"), (100, "100"), (1000, "1,000"), (10_000, "10,000")];

/// The failures among so many requests. rand_distr has this, but its features would have kube and others built twice.
struct Binomial {
    requests: u64,
    /// For each number of failures, the chance of at most so many.
    at_most: Vec<f64>,
}

impl Binomial {
    fn new(requests: u64, share: f64) -> Self {
        let (mut log_chance, mut sum) = (requests as f64 * (1.0 - share).ln(), 0.0);
        let at_most = (0..=requests).map(|failures| {
            sum += log_chance.exp();
            log_chance += ((requests - failures) as f64 / (failures + 1) as f64 * share / (1.0 - share)).ln();
            sum
        });
        Self { requests, at_most: at_most.collect() }
    }

    fn sample(&self, rng: &mut Rng) -> Counts {
        let chance = rng.f64() * self.at_most.last().unwrap();
        Counts { count: self.at_most.partition_point(|sum| *sum < chance) as f64, out_of: self.requests as f64 }
    }
}

#[test]
fn the_traffic_has_the_mean_and_the_variance_of_chance() {
    for (requests, share) in [(5, 0.1), (150_000, 0.01)] {
        let (traffic, mut rng, mean) = (Binomial::new(requests, share), Rng::with_seed(1), requests as f64 * share);
        let errors = Vec::from_iter((0..100_000).map(|_| traffic.sample(&mut rng).count - mean));
        let moment = |power: i32| errors.iter().map(|error| error.powi(power)).sum::<f64>() / errors.len() as f64;
        assert!((moment(1) / mean).abs() < 0.02 && (moment(2) / (mean * (1.0 - share)) - 1.0).abs() < 0.02);
    }
}

/// Whether one canary is rejected within so many looks. `traffic` is its own for one look, and the stable pods'.
fn is_rejected(check: &Check, traffic: &[Binomial; 2], looks: u64, rng: &mut Rng) -> bool {
    let mut readings = [Reading::default(), Reading::default()];
    (0..looks).any(|_| {
        for (reading, traffic) in readings.iter_mut().zip(traffic) {
            reading.counts = reading.counts + traffic.sample(rng);
        }
        let [canary, stable] = readings.each_ref().map(|it| [Measured { pod: "", reading: Some(it), is_recent: true }]);
        let sample =
            Sample { on_target: &canary, on_stable: &stable, remembered: None, threshold: 1, is_at_step: true };
        judge_counts(check, &sample).verdict == Verdict::Failed
    })
}

/// In percent of the runs.
fn rejected(runs: u64, limits: Value, errors: f64, step: u64, requests: u64) -> f64 {
    let (check, mut rng) = (check(limits), Rng::with_seed(step));
    let traffic = [Binomial::new(step, errors), Binomial::new(step * STABLE_PODS, STABLE_ERRORS)];
    (0..runs).filter(|_| is_rejected(&check, &traffic, requests / step, &mut rng)).count() as f64 * 100.0 / runs as f64
}

/// Asserts the goals, and gives the table's rows.
fn simulate(runs: u64) -> String {
    let mut table = String::new();
    for (rate, written) in RATES {
        let step = rate * INTERVAL;
        let good = |limits: Value, errors: f64| rejected(runs, limits, errors, step, rate * HOUR);
        // Where one interval has more than 500 requests, the judge is given only its first 500.
        let bad = |limits: Value| rejected(runs, limits, 0.1, step.min(500), 500);
        let usual = json!({"max": "5%", "maxIncrease": "1%"});
        let wrongly =
            [good(usual.clone(), 0.01), good(json!({"max": "2%"}), 0.02), good(json!({"maxIncrease": "1%"}), 0.02)];
        let rightly = [bad(usual), bad(json!({"max": "2%"}))];
        assert!(
            wrongly.iter().all(|share| *share < 1.0),
            "at {rate} a second, good revisions are rejected: {wrongly:?}"
        );
        assert!(rightly.iter().all(|share| *share >= 99.0), "at {rate} a second, bad revisions pass: {rightly:?}");
        let shares = wrongly
            .into_iter()
            .chain(rightly)
            .chain([500, 1500].map(|requests| rejected(runs, json!({"max": "5%"}), 0.1, step.min(500), requests)));
        table += &format!("| {written} |{}\n", shares.map(|share| format!(" {share:.1}% |")).collect::<String>());
    }
    table
}

#[test]
fn good_revisions_pass_and_bad_ones_are_caught() {
    simulate(200);
}

#[test]
#[ignore = "slow; use: make chaos"]
fn the_manual_has_the_figures_of_1000_runs() {
    let table = simulate(1000);
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/analysis.md")).unwrap();
    assert!(manual.contains(&table), "docs/analysis.md should have:\n{table}");
}
