//! Shares the namespaces out among the replicas. Each has a Lease that names its owner, and holds for as long as the
//! shared Lease lists that replica.

mod claim;
mod elector;
mod owners;
mod replica_pods;
#[cfg(test)]
mod tests;

pub use elector::{Work, run};
pub use owners::{Owner, Owners};
