//! `cmset check`: builds and validates a set's files in a clone, as the controller would.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};

use super::manifest::{self, note};
use super::sync::{read_identities, read_signers};
use crate::api::{ConfigMapSetSpec, Reason, SourceError};
use crate::git::{Checkout, Linked, Recipe, Worker};
use crate::revision::decrypt::{Decrypted, Encrypted, plain_path};
use crate::revision::{Limits, Manifest, Selection, check_max_size, validate, variables};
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
        if !spec.env.is_empty() && !spec.load.strategy.starts_afresh() {
            failures.push(format!("{name}: env needs load.strategy RestartAppContainers, RecreatePod or OnCreate"));
        }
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

    let encrypted = Encrypted::new(spec.sops_globs())?;
    encrypted.check(&built.files)?;
    encrypted.warning(&built.files).inspect(|warning| note(name, warning));
    let mut env: Vec<_> = spec.env.iter().collect();
    let delivered = match spec.decryption {
        None => Decrypted::none_of(built.files.clone()),
        Some(_) if identities.is_empty() => {
            for (path, _) in built.files.iter().filter(|(path, file)| encrypted.includes(path, file)) {
                note(name, &format!("{path:?} is encrypted, and is not checked without --identity"));
                env.retain(|entry| entry.file != plain_path(path).unwrap_or(path));
            }
            encrypted.leave_out(&built.files)
        }
        Some(_) => encrypted.decrypt(&built.files, identities, &args.limits)?,
    };
    check_max_size(&spec.source, &delivered.files)?;
    variables::check(env, &delivered, &built.origins)?;
    for validator in &spec.validate {
        if let Some(command) = &validator.command {
            note(name, &format!("the command {command:?} runs only in the cluster"));
        } else if validate::selected(validator, &delivered.files)?
            .chain(validate::selected(validator, &built.files)?)
            .next()
            .is_none()
        {
            note(name, &format!("no file matches the validator {:?}", validator.files.as_deref().unwrap_or_default()));
        }
    }
    worker.validate(&spec.validate, &delivered, &built).await.map(|()| manifest)
}
