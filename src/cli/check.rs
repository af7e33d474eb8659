//! `cmset check`: builds and validates a set's files in a clone, as the controller would.

use std::path::PathBuf;

use anyhow::{anyhow, ensure};

use super::manifest::{self, note};
use super::sync::{read_identities, read_signers};
use super::terminal::{print, printable};
use super::validation::{Validation, spec_flaws};
use crate::api::SourceError;
use crate::git::{Checkout, Linked, Recipe};
use crate::revision::{Limits, Manifest};

#[derive(clap::Args)]
pub struct Args {
    /// A manifest with one or more ConfigMapSets, or - for standard input. Their ConfigRepository, if it is there, sets
    /// --submodules and --lfs
    #[arg(short, long, value_name = "SET.yaml")]
    filename: PathBuf,
    /// Check this commit, branch or tag instead of the working tree
    #[arg(long)]
    commit: Option<String>,
    /// An age identity file, to validate age and SOPS files too; may repeat
    #[arg(long, value_name = "FILE")]
    identity: Vec<PathBuf>,
    #[command(flatten)]
    linked: Linked,
    /// Require that one of the public keys in this file has signed --commit; may repeat
    #[arg(long, value_name = "FILE", requires = "commit")]
    signers: Vec<PathBuf>,
    #[command(flatten)]
    limits: Limits,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> anyhow::Result<()> {
    let objects = manifest::read_objects(&args.filename)?;
    let sets = manifest::sets_among(&objects, &args.filename)?;
    let identities = read_identities(&args.identity)?;
    let checkout = Checkout::find()?;
    if let Some((commit, signers)) = args.commit.as_ref().zip(read_signers(&args.signers)?) {
        checkout.verify(commit, &signers).map_err(|error| anyhow!("{}: {error}", error.reason))?;
    }
    let mut validation = Validation::new(identities, args.limits)?;
    let (tree, mut failures) = (checkout.tree(args.commit.as_deref()), Vec::new());
    for (name, spec) in &sets {
        let repository = manifest::repository_among(&objects, spec);
        if !repository["verify"].is_null() && args.signers.is_empty() {
            note(name, "its repository requires signatures, which are not checked without --signers");
        }
        failures.extend(spec_flaws(spec).map(|flaw| format!("{name}: {flaw}")));
        let recipe = Recipe::of(spec, manifest::linked(repository, args.linked));
        let check = async {
            let built = checkout.build(&tree.clone()?, &recipe, &args.limits)?;
            validation.run(spec, &built, |text| note(name, &text)).await?;
            Ok::<_, SourceError>(Manifest::of(&built.files))
        };
        match check.await {
            Ok(manifest) if sets.len() == 1 => print(&format!("{}\n", manifest.digest()))?,
            Ok(manifest) => print(&format!("{} {}\n", manifest.digest(), printable(name)))?,
            Err(error) => failures.push(format!("{name}: {}: {error}", error.reason)),
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\nerror: "));
    Ok(())
}
