//! The webhooks, which every replica serves, and the certificates by which the API server and reloaders know it.

mod actions;
mod certificates;
mod injection;
mod refusals;
#[cfg(test)]
mod tests;
mod webhook;

pub use certificates::{Certificates, Issuer};
pub use injection::Injector;
pub use refusals::RefusalReporter;
pub use webhook::Webhook;
