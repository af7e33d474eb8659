//! `cmset check`: builds and validates a set's files in a clone, as the controller would.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};

use super::manifest::{self, note};
use super::sync::read_signers;
use crate::api::{ConfigMapSetSpec, Reason, SourceError};
use crate::git::{Checkout, Linked, Recipe, Worker};
use crate::revision::{Limits, Manifest, Selection, check_max_size, decrypt, validate};
use crate::rollout::rollout_flaw;

#[derive(clap::Args)]
pub struct Args {
    /// A manifest with one or more ConfigMapSets, or - for standard input. Their ConfigRepository, if it is there, sets
    /// --submodules and --lfs
    #[arg(short, long, value_name = "SET.yaml")]
    filename: PathBuf,
    /// Check this commit, branch or tag instead of the working tree
    #[arg(long)]
    commit: Option<String>,
    /// An age identity file, to validate encrypted files too; may repeat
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
    let read_identity = |path| std::fs::read(path).with_context(|| format!("cannot read --identity {path:?}"));
    let identities = args.identity.iter().map(read_identity).collect::<anyhow::Result<Vec<_>>>()?;
    let checkout = Checkout::find()?;
    if let Some((commit, signers)) = args.commit.as_ref().zip(read_signers(&args.signers)?) {
        checkout.verify(commit, &signers).map_err(|error| anyhow!("{}: {error}", error.reason))?;
    }
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut worker = Worker::new(scratch.path().to_owned(), args.limits);
    let mut failures = Vec::new();
    for (name, spec) in &sets {
        let repository = manifest::repository_among(&objects, spec);
        if !repository["verify"].is_null() && args.signers.is_empty() {
            note(name, "its repository requires signatures, which are not checked without --signers");
        }
        let flaw = rollout_flaw(&spec.rollout);
        failures.extend(flaw.map(|flaw| format!("{name}: {}: in spec.rollout, {flaw}", Reason::InvalidRollout)));
        let linked = Linked {
            submodules: args.linked.submodules || repository["submodules"] == true,
            lfs: args.linked.lfs || repository["lfs"] == true,
        };
        match check((name, spec), (&checkout, linked), &mut worker, &identities, args).await {
            Ok(manifest) if sets.len() == 1 => writeln!(io::stdout(), "{}", manifest.digest())?,
            Ok(manifest) => writeln!(io::stdout(), "{} {name}", manifest.digest())?,
            Err(error) => failures.push(format!("{name}: {}: {error}", error.reason)),
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\nerror: "));
    Ok(())
}

async fn check(
    (name, spec): (&str, &ConfigMapSetSpec),
    (checkout, linked): (&Checkout, Linked),
    worker: &mut Worker,
    identities: &[Vec<u8>],
    args: &Args,
) -> Result<Manifest, SourceError> {
    let schemas: Vec<_> = spec.validate.iter().filter_map(|validator| validator.schema.clone()).collect();
    let recipe = Recipe { selection: Selection::of(&spec.source), schemas, linked };
    let built = checkout.build(args.commit.as_deref(), &recipe, &args.limits)?;
    let manifest = Manifest::of(&built.files);

    let (mut files, mut secret_paths) = (built.files, BTreeSet::new());
    if spec.decryption.is_some() && identities.is_empty() {
        for (path, _) in files.extract_if(.., |path, _| decrypt::plain_path(path).is_some()) {
            note(name, &format!("{path:?} is encrypted, and is not checked without --identity"));
        }
    } else if spec.decryption.is_some() {
        decrypt::Decrypted { files, secret_paths } = decrypt::files(&files, identities, &args.limits)?;
    }
    check_max_size(&spec.source, &files)?;
    for validator in &spec.validate {
        if let Some(command) = &validator.command {
            note(name, &format!("the command {command:?} runs only in the cluster"));
        } else if validate::selected(validator, &files)?.next().is_none() {
            note(name, &format!("no file matches the validator {:?}", validator.files.as_deref().unwrap_or_default()));
        }
    }
    worker.validate(&spec.validate, &files, &built.schemas, &secret_paths).await.map(|()| manifest)
}
