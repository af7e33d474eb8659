//! The controller's end of the reloaders' streams. It decides nothing: each set has two channels, on which its
//! reconciler hears the pods' reports and sends their desired states.

mod activity;
mod auth;
mod channels;
mod connection;
mod contents;
mod routing;
mod server;
mod session;
mod table;
#[cfg(test)]
mod tests;
mod token;
mod variables;

pub use activity::Activity;
pub use auth::Authenticator;
pub use connection::Connections;
pub use contents::{Content, Contents};
pub use routing::Router;
pub use server::{LatestStreams, Server};
#[cfg(test)]
pub use table::SessionHandle;
pub use table::{Candidate, Desired, PodReport, SessionGuard, SessionTable, Stream, Tables, Waiting};
pub use variables::VariablesWriter;
