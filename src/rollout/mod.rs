//! The planner: one pure function decides which pod runs which revision. No I/O, and no clock of its own.

mod advice;
mod arrivals;
mod budget;
mod census;
mod clock;
mod conditions;
mod health;
mod late_crashes;
mod leaderless;
mod ledger;
mod model;
mod moves;
mod overtaken;
mod pins;
mod planner;
mod recall;
mod refusals;
mod requests;
mod retention;
mod scene;
mod seating;
mod shares;
mod spare;
mod stalls;
mod summary;
mod suspects;
#[cfg(test)]
mod tests;
mod text;
mod track;
mod trial;
mod undo;

pub use advice::{Advice, advise, can_push_undo, shell_word};
pub use clock::whole_seconds;
pub use conditions::shows_injection;
pub use leaderless::{serves_new_pods, without_leader};
pub use model::*;
pub use pins::known_pin;
pub use planner::plan;
pub use recall::{expanded, remembered, settings};
pub use retention::{Mark, marks, restore, retained};
pub use shares::{rounded_down, rounded_up};
pub use spare::can_spare;
pub use text::clip;
pub use undo::undo;
