//! The planner: one pure function decides which pod runs which revision. No I/O, and no clock of its own.

mod advice;
mod arrivals;
mod budget;
mod clock;
mod conditions;
mod context;
mod disruption;
mod health;
mod history;
mod late_crashes;
mod model;
mod moves;
mod overtaken;
mod pins;
mod placement;
mod planner;
mod refusals;
mod requests;
mod retention;
mod shares;
mod stalls;
mod standby;
mod state;
mod summary;
mod suspects;
#[cfg(test)]
mod tests;
mod text;
mod trial;
mod trial_counts;
mod undo;
mod version_state;

pub use advice::{Advice, AdviceKind, advise, can_push_undo, shell_word};
pub use clock::whole_seconds;
pub use conditions::shows_injection;
pub use disruption::allows_disruption;
pub use history::{expanded, remembered, settings};
pub use model::*;
pub use pins::known_pin;
pub use planner::plan;
pub use retention::{Mark, marks, restore, retained};
pub use shares::{rounded_down, rounded_up};
pub use standby::{serves_new_pods, without_owner};
pub use text::clip;
pub use undo::undo;
