//! The objects of `cmset.dev/v1alpha1`. Doc comments on their fields become the text of `kubectl explain`.

#![expect(clippy::duplicated_attributes, reason = "two printer columns may have one type")]

mod advance;
mod analysis;
mod analysis_status;
mod change;
mod class;
mod condition;
mod crds;
mod duration;
mod freeze;
mod history;
mod ids;
pub mod keys;
mod load;
mod notifier;
mod probe;
mod reason;
mod reference;
mod repository;
mod request;
mod revision;
mod rollout;
mod rules;
#[cfg(test)]
pub mod samples;
mod selector;
mod set;
mod source;
mod source_error;
mod status;
mod status_queries;
mod window;

pub use advance::*;
pub use analysis::*;
pub use analysis_status::*;
pub use change::*;
pub use class::*;
pub use condition::*;
pub use crds::crds;
pub use duration::Duration;
pub use freeze::*;
pub use history::*;
pub use ids::*;
pub use load::*;
pub use notifier::*;
pub use probe::*;
pub use reason::*;
pub use reference::reference;
pub use repository::*;
pub use request::*;
pub use revision::*;
pub use rollout::*;
pub use rules::{broken_rules, without_nulls};
pub use selector::*;
pub use set::*;
pub use source::*;
pub use source_error::*;
pub use status::*;
pub use window::*;

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const DNS_SUBDOMAIN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

/// An object in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct LocalRef {
    /// The object's name.
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub name: String,
}
