//! All that touches the network: `git fetch`, `git push`, and curl for the two web APIs around it.

mod connection;
mod curl;
mod explain;
mod github_app;
mod lfs;
mod order;
mod push;
mod run;
mod secret_file;
mod ssh;
mod transcript;

pub use connection::Connection;
pub use github_app::Tokens;
pub use lfs::Lfs;
pub use order::{Depth, Filter, Order, Outcome};
pub use push::Pushed;
pub use ssh::{answer_ssh_prompt, give_user_entry};
