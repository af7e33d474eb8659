//! The controller's end of the reloaders' streams. It decides nothing: each set has two channels, on which its
//! reconciler hears the pods' reports and sends their desired states.

mod activity;
mod auth;
mod channels;
mod connection;
mod contents;
mod owners;
mod server;
mod session;
mod table;
#[cfg(test)]
mod tests;

pub use activity::Activity;
pub use auth::Authenticator;
pub use connection::Connections;
pub use contents::{Content, Contents};
pub use owners::{Owner, Owners};
pub use server::Server;
#[cfg(test)]
pub use table::SessionHandle;
pub use table::{Candidate, Desired, PodReport, SessionGuard, SessionTable, Stream, Waiting};
