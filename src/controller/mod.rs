//! The controller. Every replica caches, admits pods and takes push hooks; all else for a namespace is done by
//! its owner.

mod admission;
mod delivery;
mod health;
mod http;
mod index;
mod listener;
mod metrics;
mod outbound;
mod ownership;
mod receiver;
mod reconcile;
mod replica;
mod rollout_gauges;
#[cfg(test)]
mod samples;
mod settings;

pub use replica::run;
pub use settings::Settings;
