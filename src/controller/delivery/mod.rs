//! The controller's end of the reloaders' streams. A set's reconciler decides what its pods get, and has one channel
//! for their reports and one for their desired states. Only validators' pods, and starting pods whose namespace has no
//! owner in reach, are given a revision here.

mod auth;
mod cache;
mod channels;
mod connection;
mod content;
mod contents;
mod routing;
mod server;
mod session;
mod table;
#[cfg(test)]
mod tests;
mod token;
mod variables;

pub use auth::Authenticator;
pub use connection::Connections;
pub use content::Content;
pub use contents::Contents;
pub use routing::Router;
pub use server::{LatestStreams, Server};
#[cfg(test)]
pub use table::SessionHandle;
pub use table::{Candidate, Desired, PodReport, SessionGuard, SessionTable, Stream, Tables, Waiting};
pub use variables::VariablesWriter;
