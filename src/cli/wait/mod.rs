//! `cmset wait`: for a pipeline that has pushed a commit and wants to know how it went.

mod changed;
mod end;
mod lineage;
mod progress;
mod set;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};

use self::changed::Changed;
use self::end::End;
pub use self::end::NotDelivered;
use self::lineage::Lineage;
use self::progress::Progress;
use self::set::Goal;
use super::cluster::{Cluster, block_on};
use super::flags::{ClusterArgs, set_name, sha};
use super::terminal;
use crate::api::ConfigMapSet;
use crate::k8s::Key;

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// The ConfigMapSet
    #[arg(value_parser = set_name, required_unless_present = "all")]
    set: Option<String>,
    /// Wait for every set of the namespace that the commit changed
    #[arg(long, conflicts_with = "set")]
    all: bool,
    /// With --all: in every namespace
    #[arg(short = 'A', long, requires = "all", conflicts_with_all = ["namespace", "set"])]
    all_namespaces: bool,
    /// With --all: only the sets with these labels, as in kubectl
    #[arg(short = 'l', long, requires = "all", conflicts_with = "set")]
    selector: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The commit, by 7 or more hex digits. A descendant of it counts too
    #[arg(long, value_name = "SHA", value_parser = sha)]
    commit: String,
    /// Wait until it has also passed its trial
    #[arg(long)]
    stable: bool,
    /// Give up after this long
    #[arg(long, default_value = "10m")]
    timeout: crate::api::Duration,
}

/// Each set's end. One that is still awaited has timed out so far.
type Ends = BTreeMap<Key, (End, String)>;

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (mut progress, mut ends) = (Progress::default(), Ends::new());
    let is_over = block_on(async {
        let cluster = args.cluster.connect().await?;
        let first = read(args, &cluster).await?;
        Ok(timeout(args.timeout.0, follow(args, &cluster, first, &mut ends, &mut progress)).await.is_ok())
    });
    progress.clear();
    let failure = ends.values().map(|(end, _)| *end).filter(|end| *end != End::Delivered).min();
    let end = failure.unwrap_or(if is_over? { End::Delivered } else { End::TimedOut });
    let late = format!("commit {:.7} is not on all its pods after {}: {}", args.commit, args.timeout, progress.said);
    let (mut details, flags) = (json!({"commit": args.commit, "outcome": end}), &args.cluster.flags);
    let message = match &args.set {
        Some(set) => {
            details["set"] = set.as_str().into();
            ends.into_values().find(|(end, _)| *end != End::TimedOut).map_or(late, |(_, message)| message)
        }
        None => {
            let row = |(set, (end, message)): (&Key, &(End, String))| json!({"namespace": set.namespace, "set": set.name, "outcome": end, "message": message});
            details["sets"] = ends.iter().map(row).collect();
            for (set, (_, message)) in ends.iter().filter(|_| !flags.wants_json()) {
                terminal::print(&(terminal::printable(&format!("{set}: {message}")) + "\n"))?;
            }
            let failed = ends.values().filter(|(end, _)| *end != End::Delivered).count();
            match (end, ends.len()) {
                (End::TimedOut, _) => late,
                (_, 0) => format!("commit {:.7} changed no set", args.commit),
                (End::Delivered, _) => format!("commit {:.7} is on the pods of every set that it changed", args.commit),
                (_, 1) => format!("commit {:.7} did not reach the pods of the set that it changed", args.commit),
                (_, all) => format!(
                    "commit {:.7} did not reach the pods of {failed} of the {all} sets that it changed",
                    args.commit
                ),
            }
        }
    };
    if end == End::Delivered || flags.wants_json() {
        flags.report(&message, details)?;
    }
    if end == End::Delivered { Ok(()) } else { Err(NotDelivered { end, message }.into()) }
}

async fn read(args: &Args, cluster: &Cluster) -> anyhow::Result<Vec<ConfigMapSet>> {
    let api = cluster.api_or_all::<ConfigMapSet>(args.all_namespaces);
    let Some(name) = &args.set else {
        let has_git = |set: &ConfigMapSet| set.spec.source.git.is_some();
        let sets =
            cluster.list(&api, args.selector.as_deref().unwrap_or_default(), |set| Some(set).filter(has_git)).await?;
        anyhow::ensure!(
            !sets.is_empty(),
            "there is no ConfigMapSet with a git source here; check -n, -l and --context"
        );
        return Ok(sets);
    };
    Ok(vec![cluster.set(name).get().await?])
}

async fn follow(args: &Args, cluster: &Cluster, mut sets: Vec<ConfigMapSet>, ends: &mut Ends, progress: &mut Progress) {
    let (mut lineage, mut changed) = (Lineage::of(&args.commit), Changed::default());
    let goal = if args.stable { Goal::Stable } else { Goal::OnAllPods };
    loop {
        let (awaited, unknown) = match args.all {
            true => changed.among(&sets, &mut lineage).await,
            false => (sets.iter().collect(), None),
        };
        // A set that has been deleted is no longer awaited.
        ends.retain(|_, (end, _)| *end != End::TimedOut);
        let mut waiting = Vec::new();
        for set in awaited.into_iter().filter(|set| !ends.contains_key(&Key::of(&set.metadata))).collect::<Vec<_>>() {
            match set::look(set, &mut lineage, goal).await {
                Ok(end) => drop(ends.insert(Key::of(&set.metadata), end)),
                Err(why) => waiting.push((set, why)),
            }
        }
        let has_failed =
            |set: &&ConfigMapSet| ends.get(&Key::of(&set.metadata)).is_some_and(|(end, _)| *end != End::Delivered);
        let failed: Vec<_> = sets.iter().filter(has_failed).collect();
        waiting.retain(|(set, why)| {
            let held = set::held_by(set, failed.iter().copied()).filter(|_| why.version.is_none());
            ends.insert(Key::of(&set.metadata), held.clone().unwrap_or((End::TimedOut, why.message.clone())));
            held.is_none()
        });
        match (waiting.first(), unknown) {
            (None, None) => return,
            (None, Some(why)) => progress.show(None, &why),
            (Some((set, it)), _) if args.all => {
                progress.show(it.version.as_deref(), &format!("{}: {}", Key::of(&set.metadata), it.message))
            }
            (Some((_, waiting)), _) => progress.show(waiting.version.as_deref(), &waiting.message),
        }
        // An API server that restarts during a long wait is no reason to fail a pipeline.
        let pause = POLL + Duration::from_millis(5) * u32::try_from(sets.len()).unwrap_or(0);
        sets = loop {
            sleep(pause).await;
            match read(args, cluster).await {
                Ok(sets) => break sets,
                Err(error) => progress.show(None, &error.to_string()),
            }
        };
    }
}
