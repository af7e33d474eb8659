//! What `cmset status` is asked, and what it finds.

use serde::Serialize;

use crate::api::{ConfigMapSet, ConfigMapSetStatus};
use crate::cli::flags::{Flags, set_name, sha};
use crate::inject::PodSummary;
use crate::liveness::Liveness;
use crate::notification::NotifierSummary;
use crate::promotion::Promotion;
use crate::rollout::Advice;

#[derive(clap::Args)]
pub struct Args {
    /// One ConfigMapSet, with its pods [default: a line for each set]
    #[arg(value_parser = set_name)]
    pub(super) set: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub(super) all_namespaces: bool,
    /// Keep showing it as it changes
    #[arg(short, long)]
    pub(super) watch: bool,
    /// List every pod, not only the first 20
    #[arg(long)]
    pub(super) all_pods: bool,
    /// Show how far this commit has come, in each set whose files it changed
    #[arg(long, value_name = "SHA", value_parser = sha)]
    pub(super) commit: Option<String>,
    /// A kubeconfig context to use; give several to see where clusters differ
    #[arg(long)]
    pub(super) context: Vec<String>,
    #[command(flatten)]
    pub(super) flags: Flags,
}

#[derive(Default, Serialize)]
pub struct Survey {
    pub(super) sets: Vec<Found>,
    /// The sets, as `namespace/name`, that the clusters do not all have with the same target and stable revision.
    pub(super) differences: Vec<String>,
    /// How far the last change of each set with `advance` has come, or the commit that was asked about.
    pub(super) promotions: Vec<Promotion>,
    /// What could not be read.
    pub(super) errors: Vec<String>,
    /// The contexts that answered.
    #[serde(skip)]
    pub(super) answered: Vec<String>,
}

#[derive(Serialize)]
pub struct Found {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) context: Option<String>,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) status: ConfigMapSetStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) pods: Option<Vec<PodSummary>>,
    pub(super) controller: Liveness,
    /// The controller's pod that owns the namespace.
    pub(super) owner: Option<String>,
    /// Those that report on it.
    pub(super) notifiers: Vec<NotifierSummary>,
    pub(super) next: Advice,
    #[serde(skip)]
    pub(super) set: ConfigMapSet,
}

impl Survey {
    /// Each set across the clusters. Without `-A`, each context may have its own namespace.
    pub fn groups(&self, args: &Args) -> impl Iterator<Item = &[Found]> {
        let by_namespace = args.all_namespaces;
        self.sets
            .chunk_by(move |one, other| one.name == other.name && (!by_namespace || one.namespace == other.namespace))
    }
}
