//! Makes one revision: read, decrypt, validate, and only then store.

use std::collections::HashMap;
use std::sync::Arc;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::blame::{NeedsHistory, Tip};
use super::config_map::Snapshot;
use super::failure::{Failure, SOON};
use super::reservation::Reservation;
use super::stored::Stored;
use super::validators::Validators;
use crate::api::{
    Change, CommitId, ConfigMapSet, ConfigRevision, Reason, RevisionName, SourceError, SourceReason, Validator, keys,
};
use crate::controller::delivery::{Candidate, Content, Contents};
use crate::controller::index::{Credentials, Revisions};
use crate::controller::metrics::Metrics;
use crate::controller::settings::Settings;
use crate::git::{Built, ReadSet, Worker};
use crate::k8s::{Events, FairSemaphore, Key, Permit, WithTimeout, error_message, is_over_quota};
use crate::revision::decrypt::{Decrypted, Encrypted};
use crate::revision::{Limits, Manifest, check_max_size, fingerprint, format_size, validate, variables};
use crate::store::{Packed, Parts, Store, StoredChunk};

/// What even the smallest revision counts as while its validators run.
const LEAST_VALIDATOR_BYTES: u64 = 1 << 20;
/// For the requests and answers of a revision that is being stored.
const WRITING_BYTES: usize = 16 << 20;

/// The memory that a build may take: its files, their plaintext and its archive. Their size is not known before.
pub fn build_bytes(limits: &Limits) -> u64 {
    limits.max_size.saturating_mul(3).clamp(1 << 20, 1 << 30)
}

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Commit(Tip<'a>),
    ConfigMap(&'a Snapshot),
}

#[derive(Clone)]
pub struct BuiltRevision {
    pub revision: RevisionName,
    /// Absent if there is no commit, or none could be named.
    pub change: Option<Change>,
    /// Absent if the next commit must be built whatever it changes.
    pub read_set: Option<ReadSet>,
}

#[derive(Clone)]
pub enum BuildError {
    Failed(Failure),
    /// Its validators wait for so many bytes. Nothing of it is kept meanwhile.
    Queued(u64),
}

impl From<Failure> for BuildError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

fn internal(error: impl std::fmt::Display) -> SourceError {
    SourceReason::StorageFailed.because(format!("cannot store the revision: {error}"))
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, SourceError> + Send + 'static,
) -> Result<T, SourceError> {
    tokio::task::spawn_blocking(work).await.map_err(internal)?
}

struct Prepared {
    /// The revision as it is stored.
    packed: Packed,
    /// As pods receive it.
    content: Arc<Content>,
    change: Option<Change>,
    read_set: Option<ReadSet>,
    permit: Permit,
}

pub struct Builder {
    pub client: Client,
    pub store: Store,
    pub settings: Arc<Settings>,
    pub revisions: Arc<Revisions>,
    pub credentials: Arc<Credentials>,
    pub contents: Arc<Contents>,
    pub validators: Validators,
    pub builds: Arc<FairSemaphore>,
    pub validator_memory: Arc<FairSemaphore>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
}

impl Builder {
    pub async fn build(
        &self,
        set: &ConfigMapSet,
        origin: Origin<'_>,
        stored: &mut Stored<'_>,
        reservation: &mut Reservation,
    ) -> Result<BuiltRevision, BuildError> {
        let mut made = self.make(set, origin, stored, reservation).await;
        if let (Err(BuildError::Failed(failure)), Origin::Commit(tip)) = (&mut made, origin) {
            tip.blame(set, &mut failure.error).await;
            // A full quota may pass, and no commit is the cause of it.
            let is_the_commits = failure.is_verdict || failure.retry_after.is_none();
            failure.error.culprit.iter_mut().for_each(|culprit| culprit.is_new &= is_the_commits);
        }
        made
    }

    async fn make(
        &self,
        set: &ConfigMapSet,
        origin: Origin<'_>,
        stored: &mut Stored<'_>,
        reservation: &mut Reservation,
    ) -> Result<BuiltRevision, BuildError> {
        self.metrics.builds.inc();
        let Prepared { packed, content, change, read_set, mut permit } =
            self.prepare(set, origin, stored.shareable(set)).await?;
        let revision = RevisionName::new(&set.name_any(), &packed.digest);
        let key = Key::of(&set.metadata).sibling(revision.as_str());

        let commands: Vec<&Validator> =
            set.spec.validate.iter().filter(|validator| validator.command.is_some()).collect();
        let validation = match (&set.spec.env[..], set.spec.sops_globs()) {
            // Revisions that 0.1 stored have this fingerprint.
            ([], []) => fingerprint(&commands),
            more => fingerprint(&(&commands, more)),
        };
        let record = self.revisions.records.get(&key);
        let is_validated =
            record.as_ref().is_some_and(|record| record.annotations().get(keys::VALIDATED) == Some(&validation));
        let candidate = Arc::new(Candidate { revision: revision.clone(), content: content.clone() });
        let must_run = !commands.is_empty() && !is_validated;
        // A command may take minutes, and other builds must go on meanwhile.
        let _permit = if must_run {
            let bytes = (content.size() + packed.stored_size()) as u64;
            let reserved =
                reservation.take(bytes.max(LEAST_VALIDATOR_BYTES)).ok_or_else(|| self.queued(set, &revision, bytes))?;
            drop(permit);
            reserved
        } else {
            // Its size is known now, so other builds need not wait for its writes.
            permit.shrink_to(content.size() + packed.stored_size() + WRITING_BYTES);
            permit
        };
        let passed = must_run && self.validators.run(set, &commands, &candidate).await?;

        if record.is_none() || !stored.is_intact(&revision).await {
            let commit = match origin {
                Origin::Commit(tip) => change.as_ref().map_or(Some(tip.commit), |it| it.commit.as_ref()).cloned(),
                Origin::ConfigMap(_) => None,
            };
            self.check_room(&key, &packed)?;
            if let Some(parts) = self.save(set, packed, commit).await? {
                stored.note_whole(&revision, parts);
            }
        }
        if passed {
            self.mark_validated(&key, &validation).await;
        }
        self.contents.insert(set, &revision, content);
        // Commands that were skipped for want of a pod get their chance with the next commit.
        Ok(BuiltRevision { revision, change, read_set: read_set.filter(|_| !must_run || passed) })
    }

    fn queued(&self, set: &ConfigMapSet, revision: &RevisionName, bytes: u64) -> BuildError {
        let message = format!(
            "{revision} waits for other validators to end, as the controller needs {} for it",
            format_size(bytes)
        );
        self.events.normal(set.object_ref(&()), Reason::ValidatorQueued, &message);
        self.metrics.queued_validators.inc();
        BuildError::Queued(bytes.max(LEAST_VALIDATOR_BYTES))
    }

    async fn reserve(&self, set: &ConfigMapSet) -> Permit {
        self.builds.take_many(&set.namespace().unwrap_or_default(), build_bytes(&self.settings.limits)).await
    }

    async fn save(
        &self,
        set: &ConfigMapSet,
        packed: Packed,
        commit: Option<CommitId>,
    ) -> Result<Option<Parts>, Failure> {
        // What was written in vain is collected, so each attempt writes it all again.
        let pause = SOON.saturating_mul(u32::try_from(1 + (packed.new_size() >> 20)).unwrap_or(u32::MAX));
        self.store.save(set, packed, commit).await.map_err(|error| {
            let reason = if is_over_quota(&error) { SourceReason::TooLarge } else { SourceReason::StorageFailed };
            Failure::transient(SourceError { reason, ..internal(error_message(&error)) }, pause)
        })
    }

    /// Notes the commands that a revision has passed. If this fails, they only run once more.
    async fn mark_validated(&self, revision: &Key, commands: &str) {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {keys::VALIDATED: commands}}}));
        let api = Api::<ConfigRevision>::namespaced(self.client.clone(), &revision.namespace);
        drop(api.patch(&revision.name, &PatchParams::default(), &patch).with_timeout().await);
    }

    async fn prepare(
        &self,
        set: &ConfigMapSet,
        origin: Origin<'_>,
        shareable: HashMap<String, StoredChunk>,
    ) -> Result<Prepared, Failure> {
        let limits = self.settings.limits;
        // The worker comes first: a repository that hangs must not hold a permit that others need.
        let (mut worker, (permit, built, change)) = match origin {
            Origin::Commit(tip) => {
                let _place = tip.repository.build_queue.lock().await;
                let mut worker = tip.repository.worker.lock().await;
                let read = self.read_commit(set, tip, &mut worker).await?;
                (Some(worker), read)
            }
            Origin::ConfigMap(snapshot) => {
                let files = snapshot.files_for(&set.spec)?;
                limits.check(&files)?;
                (None, (self.reserve(set).await, Built { files, ..Built::default() }, None))
            }
        };
        let (identities, spec) = (self.credentials.identities(set)?, set.spec.clone());
        let (built, delivered, warning) = off_thread(move || {
            let encrypted = Encrypted::new(spec.sops_globs())?;
            encrypted.check(&built.files)?;
            let delivered = match identities {
                Some(identities) => encrypted.decrypt(&built.files, &identities, &limits)?,
                None => Decrypted::none_of(built.files.clone()),
            };
            check_max_size(&spec.source, &delivered.files)?;
            variables::check(&spec.env, &delivered, &built.origins)?;
            if spec.source.git.is_none() {
                validate::files(
                    &spec.validate,
                    &delivered.files,
                    &built.schemas,
                    &delivered.secret_paths,
                    &built.origins,
                )?;
            }
            let warning = encrypted.warning(&built.files);
            Ok((built, delivered, warning))
        })
        .await?;
        // A schema can take any time and overflow any stack, so it runs in the worker's process.
        if let Some(worker) = &mut worker
            && set.spec.validate.iter().any(|it| it.files.is_some())
        {
            worker.validate(&set.spec.validate, &delivered, &built).await?;
        }
        if let Some(warning) = warning {
            self.events.warning(set.object_ref(&()), Reason::StillEncrypted, &warning);
        }
        drop(worker);
        let name = set.name_any();
        let packed = off_thread(move || {
            let manifest = Manifest::of(&built.files);
            let packed = Packed::new(&name, &built.files, &manifest, &shareable).map_err(internal)?;
            let manifest = if delivered.secret_paths.is_empty() { manifest } else { Manifest::of(&delivered.files) };
            let content = Content::new(packed.digest.clone(), &delivered.files, manifest);
            Ok(Prepared {
                packed,
                content: Arc::new(content.map_err(internal)?),
                change,
                read_set: built.read_set,
                permit,
            })
        });
        Ok(packed.await?)
    }

    /// It releases its permit while it waits for the git host.
    async fn read_commit(
        &self,
        set: &ConfigMapSet,
        tip: Tip<'_>,
        worker: &mut Worker,
    ) -> Result<(Permit, Built, Option<Change>), Failure> {
        let recipe = tip.recipe(set);
        let permit = self.reserve(set).await;
        let needs = match worker.build(tip.commit, &recipe).await? {
            Ok(built) => match tip.change_at_hand(set, worker).await {
                Ok(change) => return Ok((permit, built, change)),
                Err(NeedsHistory) => None,
            },
            Err(needs) => Some(needs),
        };
        drop(permit);
        if let Some(needs) = needs {
            let downloaded = tip.repository.download(worker, tip.commit, &recipe, &needs).await;
            downloaded.map_err(|error| Failure { is_download: true, ..error.into() })?;
        }
        let change = tip.change(set, worker).await;
        let permit = self.reserve(set).await;
        Ok((permit, worker.build_downloaded(tip.commit, &recipe).await?, change))
    }

    fn check_room(&self, revision: &Key, packed: &Packed) -> Result<(), Failure> {
        let limit = self.settings.max_namespace_size;
        if self.revisions.stored_beside(revision) + packed.stored_size() as u128 <= limit.into() {
            return Ok(());
        }
        let message = format!(
            "the revisions of namespace {} would pass the limit of {} (--max-namespace-size); lower revisionHistoryLimit on its sets",
            revision.namespace,
            format_size(limit)
        );
        Err(Failure::transient(SourceReason::TooLarge.because(message), SOON * 2))
    }
}
