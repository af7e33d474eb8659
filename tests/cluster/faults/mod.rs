//! Under each fault no app sees missing or mixed files, the budget holds, and the system converges unaided.

mod causes;
mod leader;
mod neighbours;
mod reloader;
mod slow;
mod storage;
mod workload;
