//! Whether counts are beyond a limit by more than chance, however often one looks.
//!
//! The evidence is a likelihood ratio: how much better a worse rate explains the counts than the limit does, averaged
//! over a fixed range of worse rates. While the true rate is within the limit, that is a supermartingale, so by Ville's
//! inequality it ever reaches `ODDS` with a chance of at most 1 in `ODDS`.

use crate::protocol::Counts;

/// A comparison with a baseline can be misled in three ways, and that still stays at 1%.
const ODDS: f64 = 300.0;
/// The worse rates have these times the limit's odds: from 3% more, which takes many events to show, to 65 times.
const FACTORS: [f64; 12] = [1.03125, 1.0625, 1.125, 1.25, 1.5, 2.0, 3.0, 5.0, 9.0, 17.0, 33.0, 65.0];
/// Each narrows the search for the baseline by a third.
const SEARCH_STEPS: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// Each of `out_of` events counts or does not.
    Share,
    /// Events come at random during `out_of` seconds.
    Rate,
}

#[derive(Clone, Copy)]
enum Side {
    Above,
    Below,
}

impl Scale {
    pub fn is_above(self, counts: Counts, limit: f64) -> bool {
        counts.ratio().is_some_and(|value| value > limit)
            && (limit <= 0.0 || self.log_ratio(counts, limit, Side::Above) >= ODDS.ln())
    }

    pub fn is_below(self, counts: Counts, limit: f64) -> bool {
        counts.ratio().is_some_and(|value| value < limit)
            && ((self == Self::Share && limit >= 1.0) || self.log_ratio(counts, limit, Side::Below) >= ODDS.ln())
    }

    /// The baseline is a sample too. So the evidence must be there whatever its true rate is: that it is lower than
    /// that, together with that the counts are more than `increase` above.
    pub fn has_risen(self, counts: Counts, baseline: Counts, increase: f64) -> bool {
        let (Some(value), Some(mut low)) = (counts.ratio(), baseline.ratio()) else { return false };
        let mut high = if self == Self::Share { value.min(1.0) } else { value } - increase;
        let evidence = |rate: f64| {
            self.log_ratio(counts, rate + increase, Side::Above).max(0.0)
                + self.log_ratio(baseline, rate, Side::Below).max(0.0)
        };
        if high <= low {
            return false;
        }
        // The evidence is convex in the rate, so this closes in on its least.
        for _ in 0..SEARCH_STEPS {
            let third = (high - low) / 3.0;
            let (left, right) = (evidence(low + third), evidence(high - third));
            if left.min(right) < ODDS.ln() {
                return false;
            }
            (low, high) = if left < right { (low, high - third) } else { (low + third, high) };
        }
        true
    }

    fn log_ratio(self, Counts { count, out_of }: Counts, limit: f64, side: Side) -> f64 {
        let logs = FACTORS.map(|factor| {
            let factor = match side {
                Side::Above => factor,
                Side::Below => factor.recip(),
            };
            let excess = (factor - 1.0) * limit;
            count * factor.ln() - out_of * if self == Self::Share { excess.ln_1p() } else { excess }
        });
        // The mean of their exponentials, which themselves would overflow.
        let most = logs.into_iter().fold(f64::MIN, f64::max);
        most + (logs.iter().map(|log| (log - most).exp()).sum::<f64>() / logs.len() as f64).ln()
    }
}
