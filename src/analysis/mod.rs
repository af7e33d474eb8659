//! Judges a revision by what its pods do: reads counters, weighs them against a check's limits, and gives a verdict. No I/O.

mod calls;
mod counts;
mod evidence;
mod judgement;
mod limits;
mod page;
mod promql;
mod queries;
mod series;
#[cfg(test)]
mod tests;

pub use calls::judge_calls;
pub use counts::judge_counts;
pub use judgement::{Figure, Judgement, Measured, Sample};
pub use limits::{describe_limits, flaw, unit};
pub use page::{Counters, MAX_PAGE_BYTES, Page};
pub use promql::{compares_pods, fill_query, read_answer};
pub use queries::{Answer, judge_answers};

/// How many calls or queries in a row make a verdict.
pub const IN_A_ROW: usize = 3;
