//! Carries out one ReloaderClass's upgrades, and writes its status.

mod fleet;
mod pulls;

use std::sync::Arc;
use std::time::Duration;

use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use tokio::time::{sleep, sleep_until};

use self::fleet::Fleet;
use super::condition::condition;
use super::{RETRY, ROLL_CALL, Term};
use crate::api::{Halt, ReloaderClass, ReloaderClassStatus, keys};
use crate::controller::notify::Topic;
use crate::k8s::{Key, WithTimeout, error_message, has_code};
use crate::restart::class_upgrade::{self, Input, Plan, Stage};
use crate::revision::fingerprint;

/// Each reconcile looks at every pod of the cluster, so a burst of changes makes one.
const COALESCE: Duration = Duration::from_millis(200);

pub async fn run(term: Arc<Term>, key: Key) {
    let context = &term.context;
    let listener = context.notifications.listen([Topic::Class(key.name.clone()), Topic::Scope]);
    let pods = context.pods.changes();
    sleep_until(term.began + ROLL_CALL).await;
    while let Some(class) = context.classes.get(&key) {
        // A set's budget gains room without word, and pulls time out.
        let is_busy = reconcile(&term, &class).await.unwrap_or_else(|error| {
            if !has_code(&error, 409) {
                tracing::warn!(%error, "cannot reconcile ReloaderClass {}", key.name);
            }
            true
        });
        tokio::select! {
            () = listener.wait_at_most(is_busy.then_some(RETRY)) => {}
            _ = pods.take() => sleep(COALESCE).await,
        }
    }
}

/// Returns whether an upgrade is under way.
async fn reconcile(term: &Term, class: &ReloaderClass) -> Result<bool, kube::Error> {
    let sidecar = term.context.sidecar.of_class(&class.spec);
    let attempt =
        fingerprint(&(class.uid(), class.metadata.generation, &sidecar.image, class.annotations().get(keys::RETRY)));
    let fleet = Fleet::find(term, class, &sidecar, &attempt);
    let pulls = pulls::Pulls::find(term, class, &attempt);
    let input = Input {
        strategy: &class.spec.update_strategy,
        attempt: &attempt,
        halt: class.status.as_ref().and_then(|status| status.halt.as_ref()),
        reloaders: &fleet.reloaders,
        pulls: &pulls.by_node,
    };
    let mut plan = class_upgrade::plan(&input);
    if !term.is_current() {
        return Ok(false);
    }
    let class = &report(term, class, &sidecar.image, fleet.reloaders.len(), &plan).await?;
    let is_busy = matches!(plan.stage, Stage::Pulling | Stage::Upgrading);
    pulls.remove(term, is_busy).await?;

    let act = async {
        for index in &plan.start_pulls {
            pulls::start(term, class, &sidecar, &attempt, &fleet.pods[*index])
                .await
                .map_err(|error| ("PullFailed", error))?;
        }
        fleet.upgrade(term, &plan).await.map_err(|error| ("UpgradeFailed", error))
    };
    match act.await {
        // A quota, a policy or the rules of a resize would refuse again.
        Err((reason, error)) if [400, 403, 422].iter().any(|code| has_code(&error, *code)) => {
            let halt = Halt {
                attempt: attempt.clone(),
                reason: reason.into(),
                message: crate::revision::one_line(&error_message(&error), 600),
            };
            plan = class_upgrade::plan(&Input { halt: Some(&halt), ..input });
            report(term, class, &sidecar.image, fleet.reloaders.len(), &plan).await?;
        }
        outcome => outcome.map_err(|(_, error)| error)?,
    }
    Ok(is_busy)
}

/// Returns the class as it is afterwards.
async fn report(
    term: &Term,
    class: &ReloaderClass,
    image: &str,
    replicas: usize,
    plan: &Plan,
) -> Result<ReloaderClass, kube::Error> {
    let before = class.status.clone().unwrap_or_default();
    let generation = class.metadata.generation.unwrap_or_default();
    let Plan { updated, nodes, pulled, .. } = plan;
    let retry = format!(
        "correct the class, or run: kubectl annotate reloaderclass {} --overwrite {}=$RANDOM",
        class.name_any(),
        keys::RETRY
    );
    let (reason, message) = match (&plan.halt, plan.stage) {
        (Some(halt), _) => (halt.reason.as_str(), format!("{}; {retry}", halt.message)),
        (_, Stage::Pulling) => ("Pulling", format!("{pulled} of {nodes} nodes have pulled {image}")),
        (_, Stage::Upgrading) => ("Upgrading", format!("{updated} of {replicas} reloaders are upgraded")),
        (_, Stage::OnRecreate) => {
            ("OnRecreate", format!("{} reloaders change when their pods are replaced", replicas - updated))
        }
        _ => ("UpToDate", format!("all {replicas} reloaders are up to date")),
    };
    let make = |kind: &str, status: &str| condition(&before.conditions, generation, kind, status, reason, &message);
    let conditions = match plan.stage {
        Stage::Done | Stage::OnRecreate => vec![make("Ready", "True")],
        Stage::Pulling | Stage::Upgrading => vec![make("Ready", "False"), make("Reconciling", "True")],
        Stage::Halted => vec![make("Ready", "False"), make("Stalled", "True")],
    };
    let count = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
    let status = ReloaderClassStatus {
        observed_generation: generation,
        image: if plan.is_proved { Some(image.to_owned()) } else { before.image.clone() },
        replicas: count(replicas),
        updated_replicas: count(*updated),
        nodes: count(*nodes),
        pulled_nodes: count(*pulled),
        halt: plan.halt.clone(),
        conditions,
    };
    if status == before {
        return Ok(class.clone());
    }
    let context = &term.context;
    let api: Api<ReloaderClass> = Api::all(context.client.clone());
    let updated = ReloaderClass { status: Some(status), ..class.clone() };
    let written = api.replace_status(&class.name_any(), &PostParams::default(), &updated).with_timeout().await?;
    context.classes.wrote(written.clone());
    if before.conditions.first().is_none_or(|ready| ready.reason != reason) {
        context.events.emit(class.object_ref(&()), plan.halt.is_some(), reason, &message);
    }
    Ok(written)
}
