//! `cmset promote`, `cmset retry` and `cmset rollback`: each writes a request and waits for the controller's answer.

use anyhow::{Context, anyhow, bail};
use kube::ResourceExt;
use serde_json::json;

use super::cluster::SetClient;
use super::flags::ChangeArgs;
use super::names;
use super::terminal::warn;
use crate::api::{Action, ConfigMapSet, ConfigMapSetStatus, Freeze, Request, VersionStatus, keys};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    change: ChangeArgs,
    /// One of the set's `versions` [default: the main one]
    #[arg(long, value_name = "NAME")]
    version: Option<String>,
}

#[derive(clap::Args)]
pub struct PromoteArgs {
    #[command(flatten)]
    args: Args,
    /// Pass all remaining steps
    #[arg(long)]
    full: bool,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    #[command(flatten)]
    args: Args,
    /// A revision's name or 12 digits, or a commit in the set's history [default: the last known good]
    #[arg(long, value_name = "REVISION")]
    to: Option<String>,
    /// Freeze the set too, so that no later commit moves a pod until `cmset thaw`
    #[arg(long)]
    freeze: bool,
}

pub fn promote(PromoteArgs { args, full }: &PromoteArgs) -> anyhow::Result<()> {
    args.send(Action::Promote, None, async |_, status, request| {
        let version = args.version(status)?;
        let is_judged = status.checks_on_trial(&version).next().is_some();
        let VersionStatus { current_step, progress, .. } = version;
        if current_step.is_none() && !is_judged {
            let held = status.versions.iter().find(|version| version.current_step.is_some());
            let hint = held.map(|version| format!("; did you mean --version {}?", version.name)).unwrap_or_default();
            bail!("nothing to promote: {} is at no step{hint}", request.revision);
        }
        // Naming the step and the stage keeps two people who promote at once from passing two.
        let (step, stage) = if *full { (None, None) } else { (current_step, progress.stage) };
        Ok(Request { step, stage, full: *full, ..request })
    })
}

pub fn retry(args: &Args) -> anyhow::Result<()> {
    args.send(Action::Retry, None, async |_, status, request| match status.rejection(&request.revision) {
        Some(_) => Ok(request),
        None => bail!("nothing to retry: the target, {}, is not rejected", request.revision),
    })
}

pub fn rollback(RollbackArgs { args, to, freeze }: &RollbackArgs) -> anyhow::Result<()> {
    let reason = args.change.reason.clone().unwrap_or_else(|| "after a rollback".into());
    args.send(Action::Rollback, freeze.then_some(Freeze { reason, until: None }), async |client, status, request| {
        match to {
            Some(to) => Ok(Request { to: Some(names::revision(to, client, status).await?), ..request }),
            None => Ok(request),
        }
    })
}

impl Args {
    /// The chosen version.
    fn version(&self, status: &ConfigMapSetStatus) -> anyhow::Result<VersionStatus> {
        let (set, name) = (&self.change.target.set, self.version.as_deref().unwrap_or_default());
        match status.all_versions().into_iter().find(|version| version.name == name) {
            Some(version) => Ok(version),
            None if status.versions.is_empty() => bail!("{set} has no versions; leave --version out"),
            None => {
                let names: Vec<_> = status.versions.iter().map(|version| &version.name).collect();
                bail!("{set} has no version {name:?}; its versions are {names:?}");
            }
        }
    }

    /// A `freeze` goes in the same write, so that no commit gets between the two.
    fn send(
        &self,
        action: Action,
        freeze: Option<Freeze>,
        complete: impl AsyncFnOnce(&SetClient, &ConfigMapSetStatus, Request) -> anyhow::Result<Request>,
    ) -> anyhow::Result<()> {
        self.change.target.run(async |client| {
            let set = client.get().await?;
            let status = set.status.clone().unwrap_or_default();
            let waiting = set.annotations().get(keys::REQUEST).and_then(|text| text.parse::<Request>().ok());
            let waiting = waiting.filter(|it| {
                status.last_handled_request.as_ref() != Some(&it.nonce) && !status.earlier_requests.contains(&it.nonce)
            });
            let name = &client.name;
            let target = self.version(&status)?.target_revision;
            let revision =
                target.with_context(|| format!("{name} has no target yet; `cmset status {name}` says why"))?;
            let nonce = format!("{:016x}", fastrand::u64(..));
            let request = complete(
                client,
                &status,
                Request {
                    action,
                    revision,
                    step: None,
                    stage: None,
                    full: false,
                    to: None,
                    reason: self.change.reason.clone(),
                    nonce,
                },
            )
            .await?;
            if let Some(Request { action, .. }) = waiting {
                warn(&format!(
                    "this replaces a {} that the controller has not answered",
                    format!("{action:?}").to_lowercase()
                ));
            }
            let frozen = freeze
                .as_ref()
                .map(|_| format!("; {name} is frozen until `cmset thaw {name} -n {}`", client.namespace));
            let frozen = frozen.unwrap_or_default();
            let message = self.deliver(client, &request, freeze.as_ref(), &frozen).await?;
            self.change.target.report(&(message + &frozen), json!({"request": request}))
        })
    }

    /// `frozen` ends a refusal, which leaves the freeze in place.
    async fn deliver(
        &self,
        client: &SetClient,
        request: &Request,
        freeze: Option<&Freeze>,
        frozen: &str,
    ) -> anyhow::Result<String> {
        let SetClient { name, namespace, .. } = client;
        let text = serde_json::to_string(request)?;
        let mut annotations = json!({keys::REQUEST: text});
        if let Some(freeze) = freeze {
            annotations[keys::FREEZE] = serde_json::to_string(freeze)?.into();
        }
        client.merge(json!({"metadata": {"annotations": annotations}})).await?;
        let answer = |set: &ConfigMapSet| {
            let status = set.status.as_ref()?;
            if status.last_handled_request.as_ref() == Some(&request.nonce) {
                let result = status.last_request_result.clone()?;
                return Some(if result.accepted { Ok(result.message) } else { Err(result.message) });
            }
            let replaced = set.annotations().get(keys::REQUEST) != Some(&text);
            replaced.then(|| Err(format!("another request replaced this one; see `kubectl describe cms {name}`")))
        };
        let answer = client.wait(self.change.timeout, answer).await?.with_context(|| {
            format!(
                "the controller has not answered in {}; is it running? It will still act on the request, unless you \
                 withdraw it with `kubectl annotate cms {name} -n {namespace} {}-`",
                self.change.timeout,
                keys::REQUEST
            )
        })?;
        answer.map_err(|refusal| anyhow!("{refusal}{frozen}"))
    }
}
