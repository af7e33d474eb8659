//! The controller. Every replica caches, admits pods and takes push hooks; the one with the Lease does the rest.

mod admission;
mod delivery;
mod health;
mod http;
mod index;
mod metrics;
mod receiver;
mod reconcile;
mod replica;
#[cfg(test)]
mod samples;
mod settings;

pub use replica::run;
pub use settings::Settings;
