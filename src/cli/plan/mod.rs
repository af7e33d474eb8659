//! `cmset plan`: what merging a change will do to each set and its pods.

mod effect;
mod links;
mod manifests;
mod markdown;
mod model;
mod planner;
mod pods;
mod text;

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};

use self::manifests::Manifests;
use self::planner::Planner;
use super::clone::{commit, deepen_until, git};
use super::cluster::block_on;
use super::flags::{Flags, set_name};
use super::sync::read_identities;
use super::terminal;
use super::validation::Validation;
use crate::git::{Checkout, Linked, repository_of};
use crate::revision::Limits;

#[derive(clap::Args)]
pub struct Args {
    /// A manifest with ConfigMapSets, a folder of them, or - for standard input; may repeat. If git tracks it, its
    /// changes are part of the plan
    #[arg(short, long, value_name = "MANIFESTS", required = true)]
    filename: Vec<PathBuf>,
    /// The branch or commit that the change will be merged into
    #[arg(long, default_value = "origin/HEAD")]
    base: String,
    /// The change, as a commit or a branch [default: the working tree]
    #[arg(long)]
    commit: Option<String>,
    /// For manifests that Helm or Kustomize made: the same, made from --base; may repeat
    #[arg(long, value_name = "MANIFESTS")]
    base_filename: Vec<PathBuf>,
    /// Print for a program, or for a pull request
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// An age identity file, to validate age and SOPS files too; may repeat. Their content is never shown
    #[arg(long, value_name = "FILE")]
    identity: Vec<PathBuf>,
    /// Do not ask any cluster for the sets' pods
    #[arg(long, conflicts_with_all = ["context", "kubeconfig"])]
    no_cluster: bool,
    /// The kubeconfig context to use
    #[arg(long)]
    context: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The namespace of sets whose manifests name none [default: the context's]
    #[arg(short, long, value_parser = set_name)]
    namespace: Option<String>,
    #[command(flatten)]
    linked: Linked,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Markdown,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let planned = block_on(async {
        Checkout::find()?;
        let base = find_base(&args.base, args.commit.as_deref().unwrap_or("HEAD")).await?;
        // It is opened anew, as history may have been fetched.
        let checkout = Checkout::find()?;
        let mut merged = checkout.merged(&base, args.commit.as_deref())?.map_err(|paths| {
            anyhow!("the change conflicts with {0} in {1}; merge {0} into it first", args.base, paths.join(", "))
        })?;
        merged.name = "the change".into();
        let trees = [checkout.tree(Some(&base))?, merged];
        let manifests = Manifests::read(&checkout, &trees, &args.filename, &args.base_filename).await?;
        let validation = Validation::new(read_identities(&args.identity)?, args.limits)?;
        let name =
            git(&["rev-parse", "--verify", "--quiet", "--abbrev-ref", "--end-of-options", &args.base]).text().await;
        let branch = name.as_deref().unwrap_or(&args.base).trim_start_matches("origin/");
        let origin = git(&["remote", "get-url", "origin"]).text().await.ok().and_then(|url| repository_of(&url));
        let mut addresses = manifests.sets.values().flatten().flatten().filter_map(|set| set.address());
        let (origin, linked, limits) = (origin.filter(|own| addresses.any(|it| it == *own)), args.linked, args.limits);
        let planner = Planner { checkout: &checkout, trees, branch, origin, validation, linked, limits };
        let mut plan = planner.plan(base, manifests).await?;
        if !args.no_cluster && !plan.sets.is_empty() {
            pods::count(
                &mut plan,
                &Flags::new(args.namespace.clone(), args.kubeconfig.clone()),
                args.context.as_deref(),
            )
            .await;
        }
        Ok(plan)
    });
    if let (Err(error), Some(Format::Markdown)) = (&planned, args.output) {
        terminal::print(&markdown::failure(error))?;
    }
    let plan = planned?;
    terminal::print(&match args.output {
        Some(Format::Json) => terminal::json(&plan)?,
        Some(Format::Markdown) => markdown::render(&plan),
        None => text::render(&plan),
    })?;
    let refused: Vec<_> = plan.sets.iter().filter(|set| set.is_refused()).map(|set| set.label.as_str()).collect();
    ensure!(refused.is_empty(), "this change would be refused in {}", refused.join(", "));
    Ok(())
}

/// The base's sha, once the clone has enough history to merge into it. A CI job's clone has only the remote's branch.
async fn find_base(name: &str, head: &str) -> anyhow::Result<String> {
    let base = match commit(name).await {
        Ok(base) => base,
        Err(error) => {
            commit(&format!("origin/{name}")).await.map_err(|_| error).context("fetch the base, or give --base")?
        }
    };
    let head = commit(head).await?;
    let common = deepen_until(async || git(&["merge-base", &base, &head]).text().await.ok()).await;
    common.with_context(|| format!("the change and {name} have no commit in common; fetch their whole history"))?;
    Ok(base)
}
