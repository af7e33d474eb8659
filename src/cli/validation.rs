//! Judges a set's files in a clone, as the controller would.

use anyhow::Context;
use tempfile::TempDir;

use crate::api::{ConfigMapSetSpec, Reason, SourceError};
use crate::git::{Built, Worker};
use crate::revision::decrypt::{Decrypted, Encrypted, plain_path};
use crate::revision::{Limits, check_max_size, validate, variables};
use crate::rollout::rollout_flaw;

pub struct Validation {
    worker: Worker,
    identities: Vec<Vec<u8>>,
    limits: Limits,
    _scratch: TempDir,
}

/// What is wrong with the spec itself.
pub fn spec_flaws(spec: &ConfigMapSetSpec) -> impl Iterator<Item = String> {
    let rollout =
        rollout_flaw(&spec.rollout).map(|flaw| format!("{}: in spec.rollout, {flaw}", Reason::InvalidRollout));
    let env = !spec.env.is_empty() && !spec.load.strategy.starts_afresh();
    let env = env.then(|| "env needs load.strategy RestartAppContainers, RecreatePod or OnCreate".into());
    rollout.into_iter().chain(env)
}

impl Validation {
    pub fn new(identities: Vec<Vec<u8>>, limits: Limits) -> anyhow::Result<Self> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        Ok(Self { worker: Worker::new(scratch.path().to_owned(), limits), identities, limits, _scratch: scratch })
    }

    /// `note` is told what was not checked, and what looks like a mistake.
    pub async fn run(
        &mut self,
        spec: &ConfigMapSetSpec,
        built: &Built,
        mut note: impl FnMut(String),
    ) -> Result<(), SourceError> {
        let encrypted = Encrypted::new(spec.sops_globs())?;
        encrypted.check(&built.files)?;
        encrypted.warning(&built.files).into_iter().for_each(&mut note);
        let mut env: Vec<_> = spec.env.iter().collect();
        let delivered = match spec.decryption {
            None => Decrypted::none_of(built.files.clone()),
            Some(_) if self.identities.is_empty() => {
                for (path, _) in built.files.iter().filter(|(path, file)| encrypted.includes(path, file)) {
                    note(format!("{path:?} is encrypted, and is not checked without --identity"));
                    env.retain(|entry| entry.file != plain_path(path).unwrap_or(path));
                }
                encrypted.leave_out(&built.files)
            }
            Some(_) => encrypted.decrypt(&built.files, &self.identities, &self.limits)?,
        };
        check_max_size(&spec.source, &delivered.files)?;
        variables::check(env, &delivered, &built.origins)?;
        for validator in &spec.validate {
            if let Some(command) = &validator.command {
                note(format!("the command {command:?} runs only in the cluster"));
            } else if validate::selected(validator, &delivered.files)?
                .chain(validate::selected(validator, &built.files)?)
                .next()
                .is_none()
            {
                note(format!("no file matches the validator {:?}", validator.files.as_deref().unwrap_or_default()));
            }
        }
        self.worker.validate(&spec.validate, &delivered, built).await
    }
}
