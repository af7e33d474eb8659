//! Brings one set to its desired state: download, swap, reload, and going back when the app refuses.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::backoff::Backoff;
use super::checkpoint::{Checkpoint, StoredRevision};
use super::connection::SetChannels;
use super::download::{Download, Fetch, Refusal, read_blob};
use super::folders::Folders;
use super::memory_budget::MemoryBudget;
use super::{checks, http, signal, variables};
use crate::api::RevisionName;
use crate::protocol::{DesiredState, Listing, MAX_ERROR_CHARS, MountPoints, Part, Readings, ReloadAction, SetReport};
use crate::revision::{FileHash, Manifest, one_line};
use crate::volume::{Volume, write_atomically};

/// How long the outgoing folder stays, for readers that are inside it.
const READER_GRACE: Duration = Duration::from_secs(10);
/// How long a newer assignment waits for variables that have been asked for, so that their files follow them.
const VARIABLES_GRACE: Duration = Duration::from_secs(3);

pub struct SetSyncer {
    folders: Folders,
    volume: Volume,
    memory_budget: MemoryBudget,
    state: Checkpoint,
    desired_states: watch::Receiver<Option<DesiredState>>,
    set_reports: watch::Sender<SetReport>,
    readings: watch::Sender<Readings>,
    before: checks::Before,
    fetches: mpsc::Sender<Fetch>,
    prune_at: Option<Instant>,
    /// The last swap before the checkpoint was lost. The app may not have been told of it.
    lost_swap: Option<Timestamp>,
    /// A newer assignment may not interrupt the present one before this time.
    busy_until: watch::Sender<Instant>,
}

/// Whether two desired states differ only in what needs no swap and no reload.
fn same_work(a: &DesiredState, b: &DesiredState) -> bool {
    (&a.assignment.revision, a.assignment.at, a.decrypted, &a.sops, &a.action)
        == (&b.assignment.revision, b.assignment.at, b.decrypted, &b.sops, &b.action)
}

/// Whether handling it leaves enough free memory behind to be worth returning.
fn is_large(manifest: &Manifest) -> bool {
    manifest.0.len() > 100 || manifest.size() > 100 << 10
}

impl SetSyncer {
    pub fn open(
        folders: Folders,
        mount_points: MountPoints,
        memory_budget: MemoryBudget,
        fetches: mpsc::Sender<Fetch>,
    ) -> anyhow::Result<(Self, SetChannels)> {
        std::fs::create_dir_all(folders.blobs())?;
        let volume = Volume::open(&folders.mount)?.with_mount_points(&folders.set, mount_points);
        let found = Checkpoint::read(&folders);
        let mut state = found.as_ref().ok().cloned().flatten().unwrap_or_default();
        let mut lost_swap = None;
        if state.set_report.report.active.is_none() && folders.ready().exists() {
            // The app goes on with the files that it has, and the mount tells which they are.
            let digits = volume.current_digits().unwrap_or_default();
            state.set_report.report.active = format!("{}-{digits}", folders.set).parse().ok();
            let written = |path: PathBuf| Timestamp::try_from(path.symlink_metadata().ok()?.modified().ok()?).ok();
            lost_swap = written(volume.data_link()).filter(|swap| Some(*swap) > written(folders.ready()));
            state.reload_pending = lost_swap.is_some();
        }
        if let Err(error) = found {
            tracing::warn!(set = folders.set, %error, "cannot use the checkpoint");
            state.set_report.report.error = Some(format!("cannot use the checkpoint: {error}"));
        }
        memory_budget.note(&folders.set, &state);
        let (desired_sender, desired_states) = watch::channel(state.desired.clone());
        let (set_reports, report_receiver) = watch::channel(state.set_report.clone());
        let readings = watch::Sender::default();
        let channels = SetChannels {
            folders: folders.clone(),
            desired_states: desired_sender,
            set_reports: report_receiver,
            readings: readings.subscribe(),
        };
        Ok((
            Self {
                folders,
                volume,
                memory_budget,
                state,
                desired_states,
                set_reports,
                readings,
                before: checks::Before::default(),
                fetches,
                prune_at: None,
                lost_swap,
                busy_until: watch::Sender::new(Instant::now()),
            },
            channels,
        ))
    }

    /// Returns when the connection's task has ended.
    pub async fn run(self) {
        tokio::join!(checks::follow(self.desired_states.clone(), self.readings.clone()), self.sync());
    }

    async fn sync(mut self) {
        let (mut newer, busy_until) = (self.desired_states.clone(), self.busy_until.subscribe());
        let mut is_settled = true;
        loop {
            let Ok(Some(desired)) = self.desired_states.wait_for(Option::is_some).await.map(|desired| desired.clone())
            else {
                return;
            };
            self.accept(&desired);
            // What was downloaded for an overtaken assignment, or ahead in vain, must make room.
            if !std::mem::take(&mut is_settled) || self.state.holds_unused() {
                self.drop_unused();
            }
            let overtaken = async {
                drop(newer.wait_for(|next| next.as_ref().is_some_and(|next| !same_work(next, &desired))).await);
                let until = *busy_until.borrow();
                if until > Instant::now() {
                    tokio::time::sleep_until(until).await;
                }
            };
            tokio::select! {
                () = self.activate_until_done(&desired) => {}
                () = overtaken => continue,
            }
            let Some(latest) = newer.borrow_and_update().clone().filter(|latest| same_work(latest, &desired)) else {
                continue;
            };
            self.accept(&latest);
            self.settle(&latest);
            is_settled = true;
            tokio::select! {
                () = self.look_ahead(&latest) => {}
                _ = newer.changed() => continue,
            }
            tokio::select! {
                changed = newer.changed() => if changed.is_err() { return },
                () = self.state.variables.lost(&self.folders) => {}
            }
        }
    }

    fn accept(&mut self, desired: &DesiredState) {
        let set_report = &mut self.state.set_report;
        if !self.state.desired.as_ref().is_some_and(|last| same_work(last, desired)) {
            set_report.report.error = None;
            set_report.report.refused = false;
        }
        set_report.report.assigned = Some(desired.assignment.clone());
        set_report.decrypted = desired.decrypted;
        set_report.sops.clone_from(&desired.sops);
        self.state.desired = Some(desired.clone());
    }

    /// Checkpoints, and then reports. A full volume must not keep the controller from hearing of it.
    fn save_and_report(&mut self) {
        if let Err(error) = self.state.write(&self.folders) {
            tracing::warn!(set = self.folders.set, %error, "cannot write the checkpoint");
        }
        let set_report = &self.state.set_report;
        self.set_reports.send_if_modified(|last| std::mem::replace(last, set_report.clone()) != *set_report);
    }

    fn fail(&mut self, message: &str) {
        let message = one_line(message, MAX_ERROR_CHARS);
        tracing::warn!(set = self.folders.set, "{message}");
        self.folders.explain_wait(&message);
        self.state.set_report.report.error = Some(message);
        self.save_and_report();
    }

    async fn activate_until_done(&mut self, desired: &DesiredState) {
        let mut backoff = Backoff::default();
        while !self.state.set_report.report.refused {
            match self.activate(desired).await {
                Ok(()) => return,
                Err(error) => self.fail(&format!("cannot put {} in place: {error:#}", desired.assignment.revision)),
            }
            // Variables that arrive meanwhile need their files at once.
            tokio::select! {
                () = backoff.wait() => {}
                () = self.state.variables.shown(&self.folders) => self.state.variables.finish(),
            }
        }
    }

    /// An error is worth another attempt. The app's refusal is not one: it is recorded, and ends the work.
    async fn activate(&mut self, desired: &DesiredState) -> anyhow::Result<()> {
        let revision = &desired.assignment.revision;
        let was_active = self.state.set_report.report.active.as_ref() == Some(revision);
        let files_differ = self.hold(revision, desired).await?;
        let env_files = variables::files(&self.folders, &self.listing(revision)?.manifest)?;
        if !env_files.is_empty() {
            // Variables cannot be written for files that then fail to follow.
            self.volume.check(&self.listing(revision)?.manifest)?;
        }
        let (is_first, was_owed) = (!self.folders.ready().exists(), self.state.reload_pending || files_differ);

        if !is_first && (!was_active || files_differ) {
            if let ReloadAction::Blocked { reason } = &desired.action {
                bail!("{reason}");
            }
            // Going back waits for no probe.
            if !was_active && !desired.assignment.known_good && !self.state.reload_pending {
                let report = &self.state.set_report.report;
                // What an unproved revision broke must not excuse the next one.
                if report.active == report.last_known_good {
                    self.before = checks::Before::measure(&desired.checks).await;
                }
                self.before.report(&desired.checks, &self.readings);
            }
            self.state.reload_pending = true;
            self.state.write(&self.folders).context("cannot write the checkpoint")?;
        }
        self.provide_variables(desired, env_files, was_owed).await?;
        self.place(revision)?;
        if self.state.reload_pending {
            self.prune_at = (desired.action != ReloadAction::Restart).then(|| Instant::now() + READER_GRACE);
            let mut is_first_failure = true;
            let is_busy = |failure: &str| {
                if std::mem::take(&mut is_first_failure) {
                    self.fail(&format!("the app has not loaded {revision} yet: {failure}"));
                }
            };
            if let Err(refusal) = run_reload_action(desired, is_busy).await {
                // There is nothing safer to go back to, and no later assignment would ask again.
                if self.state.set_report.report.last_known_good.as_ref() == Some(revision) {
                    bail!("the app did not load it: {refusal}");
                }
                return self.go_back(desired, &refusal).await;
            }
            self.state.reload_pending = false;
            // A container that has started since that swap needs no restart.
            let now = self.lost_swap.take().filter(|_| was_active).unwrap_or_else(Timestamp::now);
            self.state.set_report.report.swapped_at = Some(now);
            if desired.action == ReloadAction::Restart {
                self.state.set_report.restart_for = Some(now);
                self.state.set_report.outgoing = self.state.set_report.report.active.clone().filter(|_| !was_active);
            }
        }
        if !was_active {
            tracing::info!(set = self.folders.set, %revision, "active");
        }
        self.state.set_report.report.active = Some(revision.clone());
        self.state.set_report.report.error = None;
        if is_first {
            self.state.write(&self.folders).context("cannot write the checkpoint")?;
            write_atomically(&self.folders.ready(), b"")?;
        }
        Ok(())
    }

    /// Downloads the revision. Returns true if it was there already with other files, as after decryption is switched.
    async fn hold(&mut self, revision: &RevisionName, desired: &DesiredState) -> anyhow::Result<bool> {
        let (decrypted, sops) = (desired.decrypted, desired.sops.clone());
        let download = Download { fetches: &self.fetches, folders: &self.folders, revision, decrypted };
        let held = &self.state.held;
        if let Some(held) = held.get(revision).filter(|held| held.decrypted == decrypted && held.sops == sops) {
            return download.lacking_files(&held.listing.manifest).await.map(|()| false);
        }
        let listing = download.listing(self.state.active().unwrap_or(&Manifest::default())).await?;
        self.memory_budget.reserve(&self.folders.set, &self.state, &listing.manifest)?;
        download.lacking_files(&listing.manifest).await?;
        let differs = held.get(revision).is_some_and(|before| before.listing != listing);
        self.state.held.insert(revision.clone(), StoredRevision { listing, decrypted, sops });
        Ok(differs)
    }

    /// Returns when the kubelet has the variables of the assigned revision, if the pod takes any.
    ///
    /// The kubelet has a Secret within milliseconds of its write, but may show it much later, as while it stops a
    /// container. So the files are swapped at once. The refresh follows, since it may also start a crashed container.
    async fn provide_variables(
        &mut self,
        desired: &DesiredState,
        files: BTreeMap<String, FileHash>,
        was_owed: bool,
    ) -> anyhow::Result<()> {
        let (revision, before) = (&desired.assignment.revision, self.state.variables.clone());
        let is_overwritten = before.is_overwritten(&self.folders);
        self.state.reload_pending |= is_overwritten;
        let Some(write) = self.state.variables.begin(&self.folders, files) else { return Ok(()) };
        self.state.write(&self.folders).context("cannot write the checkpoint")?;
        self.busy_until.send_replace(Instant::now() + VARIABLES_GRACE);
        let download =
            Download { fetches: &self.fetches, folders: &self.folders, revision, decrypted: desired.decrypted };
        let mut is_written = false;
        let ask = async {
            download.piece(Part::Variables(write)).await?;
            is_written = true;
            self.place(revision)?;
            variables::refresh(&download).await
        };
        let outcome = tokio::select! {
            biased;
            () = self.state.variables.shown(&self.folders) => Ok(()),
            Err(error) = ask => Err(error),
        };
        match &outcome {
            Ok(()) => self.state.variables.finish(),
            // Nothing has changed, so the way back needs neither a write, which might be refused too, nor a restart.
            Err(error) if !is_written && error.is::<Refusal>() => {
                (self.state.variables, self.state.reload_pending) = (before, was_owed || is_overwritten);
            }
            Err(_) => {}
        }
        outcome
    }

    fn listing(&self, revision: &RevisionName) -> anyhow::Result<&Listing> {
        Ok(&self.state.held.get(revision).context("its files are not at hand")?.listing)
    }

    fn place(&self, revision: &RevisionName) -> anyhow::Result<()> {
        let listing = self.listing(revision)?;
        Ok(self.volume.publish(&listing.digest, &listing.manifest, |_, entry| read_blob(&self.folders, entry))?)
    }

    /// Puts back the last known good, or else what was active, and tells the app again.
    async fn go_back(&mut self, desired: &DesiredState, refusal: &str) -> anyhow::Result<()> {
        let refused = &desired.assignment.revision;
        let report = &self.state.set_report.report;
        let fallback = [&report.last_known_good, &report.active]
            .into_iter()
            .flatten()
            .find(|name| self.state.held.contains_key(name));
        let fallback = fallback.filter(|name| *name != refused).cloned();
        if let Some(fallback) = &fallback {
            self.place(fallback)?;
            self.state.set_report.report.active = Some(fallback.clone());
        }
        self.state.set_report.report.refused = true;
        self.fail(&format!("the app did not load {refused}: {refusal}"));
        // If a newer assignment interrupts this call, or it fails, the reload is still owed.
        if fallback.is_some() {
            match run_reload_action(desired, |_| {}).await {
                Ok(()) => self.state.reload_pending = false,
                Err(refusal) => {
                    tracing::warn!(set = self.folders.set, "after going back: {}", one_line(&refusal, MAX_ERROR_CHARS))
                }
            }
        }
        Ok(())
    }

    fn settle(&mut self, desired: &DesiredState) {
        let report = &mut self.state.set_report.report;
        if desired.assignment.known_good && report.active.as_ref() == Some(&desired.assignment.revision) {
            report.last_known_good.clone_from(&report.active);
        }
        self.drop_unused();
        self.save_and_report();
        if self.state.held.values().any(|held| is_large(&held.listing.manifest)) {
            crate::memory::release_unused();
        }
    }

    fn drop_unused(&mut self) {
        if let Err(error) = self.state.drop_unused(&self.folders) {
            tracing::warn!(set = self.folders.set, %error, "cannot delete unused files");
        }
        self.memory_budget.note(&self.folders.set, &self.state);
    }

    /// The work that can wait: the next revision's download, and the last one's folder.
    async fn look_ahead(&mut self, desired: &DesiredState) {
        if let Some(next) = &desired.assignment.prefetch {
            let mut backoff = Backoff::default();
            while let Err(error) = self.hold(next, desired).await {
                tracing::warn!(set = self.folders.set, "cannot download {next} ahead: {error:#}");
                backoff.wait().await;
            }
            self.save_and_report();
        }
        if let Some(at) = self.prune_at {
            tokio::time::sleep_until(at).await;
            self.prune_at = None;
            if let Err(error) = self.volume.prune() {
                tracing::warn!(set = self.folders.set, %error, "cannot delete the outgoing folder");
            }
        }
    }
}

async fn run_reload_action(desired: &DesiredState, is_busy: impl FnMut(&str)) -> Result<(), String> {
    match &desired.action {
        ReloadAction::None | ReloadAction::Restart => Ok(()),
        ReloadAction::Blocked { reason } => Err(reason.clone()),
        ReloadAction::Http(call) => http::reload(call, desired.decrypted, is_busy).await,
        ReloadAction::Signal { process, signal } => match signal::send(process, *signal) {
            // An app that is down reads its files when it starts, and must not be kept from its cure.
            Err(signal::Failure::NoSuchProcess(_)) if !desired.assignment.was_healthy => Ok(()),
            sent => sent.map_err(|failure| failure.to_string()),
        },
    }
}
