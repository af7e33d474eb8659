//! `cmset promote`, `cmset retry` and `cmset rollback`: each writes a request and waits for the controller's answer.

use anyhow::{Context, bail};
use kube::ResourceExt;
use serde_json::json;

use super::cluster::Remote;
use super::flags::ChangeArgs;
use super::names;
use super::terminal::warn;
use crate::api::{Action, ConfigMapSet, ConfigMapSetStatus, Request, RevisionName, keys};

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
}

pub fn promote(PromoteArgs { args, full }: &PromoteArgs) -> anyhow::Result<()> {
    args.send(Action::Promote, async |_, status, request| {
        let (_, step) = args.position(status)?;
        let step = step.with_context(|| {
            let held = status.versions.iter().find(|version| version.current_step.is_some());
            let hint = held.map(|version| format!("; did you mean --version {}?", version.name)).unwrap_or_default();
            format!("nothing to promote: {} is at no step{hint}", request.revision)
        })?;
        // Naming the step keeps two people who promote at once from passing two.
        Ok(Request { step: (!full).then_some(step), full: *full, ..request })
    })
}

pub fn retry(args: &Args) -> anyhow::Result<()> {
    args.send(Action::Retry, async |_, status, request| match status.rejection(&request.revision) {
        Some(_) => Ok(request),
        None => bail!("nothing to retry: the target, {}, is not rejected", request.revision),
    })
}

pub fn rollback(RollbackArgs { args, to }: &RollbackArgs) -> anyhow::Result<()> {
    args.send(Action::Rollback, async |remote, status, request| match to {
        Some(to) => Ok(Request { to: Some(names::revision(to, remote, status).await?), ..request }),
        None => Ok(request),
    })
}

impl Args {
    /// The chosen version's target and step.
    fn position(&self, status: &ConfigMapSetStatus) -> anyhow::Result<(RevisionName, Option<i32>)> {
        let set = &self.change.target.set;
        let (target, step) = match &self.version {
            None => (&status.target_revision, status.current_step),
            Some(name) => match status.versions.iter().find(|version| version.name == *name) {
                Some(version) => (&version.target_revision, version.current_step),
                None if status.versions.is_empty() => bail!("{set} has no versions; leave --version out"),
                None => {
                    let names: Vec<_> = status.versions.iter().map(|version| &version.name).collect();
                    bail!("{set} has no version {name:?}; its versions are {names:?}");
                }
            },
        };
        let target =
            target.clone().with_context(|| format!("{set} has no target yet; `cmset status {set}` says why"))?;
        Ok((target, step))
    }

    fn send(
        &self,
        action: Action,
        complete: impl AsyncFnOnce(&Remote, &ConfigMapSetStatus, Request) -> anyhow::Result<Request>,
    ) -> anyhow::Result<()> {
        self.change.target.run(async |remote| {
            let set = remote.get().await?;
            let status = set.status.clone().unwrap_or_default();
            let waiting = set.annotations().get(keys::REQUEST).and_then(|text| text.parse::<Request>().ok());
            let waiting = waiting.filter(|it| {
                status.last_handled_request.as_ref() != Some(&it.nonce) && !status.earlier_requests.contains(&it.nonce)
            });
            let (revision, _) = self.position(&status)?;
            let nonce = format!("{:016x}", fastrand::u64(..));
            let request = complete(
                remote,
                &status,
                Request {
                    action,
                    revision,
                    step: None,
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
            let message = self.deliver(remote, &request).await?;
            self.change.target.report(&message, json!({"request": request}))
        })
    }

    async fn deliver(&self, remote: &Remote, request: &Request) -> anyhow::Result<String> {
        let Remote { name, namespace, .. } = remote;
        let text = serde_json::to_string(request)?;
        remote.merge(json!({"metadata": {"annotations": {keys::REQUEST: text}}})).await?;
        let answer = |set: &ConfigMapSet| {
            let status = set.status.as_ref()?;
            if status.last_handled_request.as_ref() == Some(&request.nonce) {
                let result = status.last_request_result.clone()?;
                return Some(if result.accepted { Ok(result.message) } else { Err(result.message) });
            }
            let replaced = set.annotations().get(keys::REQUEST) != Some(&text);
            replaced.then(|| Err(format!("another request replaced this one; see `kubectl describe cms {name}`")))
        };
        let answer = remote.wait(self.change.timeout, answer).await?.with_context(|| {
            format!(
                "the controller has not answered in {}; is it running? It will still act on the request, unless you \
                 withdraw it with `kubectl annotate cms {name} -n {namespace} {}-`",
                self.change.timeout,
                keys::REQUEST
            )
        })?;
        answer.map_err(anyhow::Error::msg)
    }
}
