//! Under each fault no app sees missing or mixed files, the budget holds, and the system converges unaided.

mod bounds;
pub mod causes;
mod failover;
mod leases;
mod neighbours;
mod reloader;
mod replicas;
mod slow;
mod storage;
mod workload;
