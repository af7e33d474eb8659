//! Each part gives a few rows of the table, and runs alone in minutes.

mod admission;
mod content;
mod fetches;
mod fleet;
mod namespaces;
mod real_pods;
mod sets;
mod start_up;

use crate::report::Report;
use crate::support::Tenant;

#[derive(Debug)]
pub enum Node {
    /// A kubelet runs the pods, and cmset is installed by its chart.
    Real,
    /// So that the cores go to the API server, the controller and the reloaders.
    Absent,
}

type Part = (&'static str, Node, fn(&mut Report, &Tenant));

pub const PARTS: [Part; 11] = [
    ("one-pod", Node::Real, real_pods::one),
    ("twenty-pods", Node::Real, real_pods::twenty),
    ("hundred-pods", Node::Real, real_pods::hundred),
    ("large-revision", Node::Real, content::large_revision),
    ("start-up", Node::Real, start_up::run),
    ("fetches", Node::Real, fetches::run),
    ("files-and-history", Node::Absent, content::files_and_history),
    ("sets", Node::Absent, sets::run),
    ("admission", Node::Absent, admission::run),
    ("fleet", Node::Absent, fleet::run),
    ("namespaces", Node::Absent, namespaces::run),
];
