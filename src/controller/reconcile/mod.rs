//! The reconcilers, one for each kind of work. They keep nothing that a successor needs: it starts from the sets'
//! status and the reloaders' reports.

mod actions;
mod advance;
mod budgets;
mod class;
mod coverage;
mod history;
mod limiters;
mod manager;
mod marks;
mod notifier;
mod pod;
mod pod_writer;
mod pushes;
mod repository;
mod resolved;
mod set;
mod snapshot;
mod source;
mod tasks;
mod timing;
mod trust;
mod wanted_reloader;
mod webhook_config;

pub use limiters::Limiters;
pub use manager::Manager;
pub use repository::clear_repository_cache;
pub use trust::look_up_service;
