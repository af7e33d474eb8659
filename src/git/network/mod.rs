//! All that touches the network: `git fetch`, `git push`, and curl for the two web APIs around it.

mod connection;
mod curl;
mod explain;
mod fetch_options;
mod github_app;
mod lfs;
mod push;
mod run;
mod secret_file;
mod ssh;
mod transcript;

pub use connection::Connection;
pub use fetch_options::{Depth, FetchOptions, Filter, Outcome};
pub use github_app::Tokens;
pub use lfs::Lfs;
pub use push::Pushed;
pub use ssh::{answer_ssh_prompt, give_user_entry};
