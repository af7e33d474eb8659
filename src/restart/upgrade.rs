//! A new image for a running reloader: a restart whose failure puts the old image back.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::model::{Step, Subject};
use super::record::{FailedUpgrade, Phase, Record, Upgrade, later};

/// The image is on the node already, so this is only for a restart and a connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);
const RECHECK: Duration = Duration::from_secs(5);

/// The record to write together with the new `image` of `container`.
pub fn begin_upgrade(pod: &Subject<'_>, container: &str, image: &str, attempt: &str, now: Timestamp) -> Option<Record> {
    let running = pod.containers.get(container).filter(|_| !pod.record.is_under_way())?;
    let upgrade = Upgrade {
        container: container.into(),
        attempt: attempt.into(),
        from: running.image.clone(),
        upgraded_before: pod.record.upgraded_to.clone(),
        since: now,
        was_ready: pod.ready,
    };
    let mut record = Record {
        failed_upgrade: None,
        upgraded_to: Some(image.into()),
        ..pod.record.in_phase(Some(Phase::Upgrading(upgrade)))
    };
    record.note_end(container, &running.run);
    Some(record)
}

/// The record to write when the API server has refused the new image or resources.
pub fn refused_upgrade(record: &Record, attempt: &str, reason: String) -> Record {
    Record { failed_upgrade: Some(FailedUpgrade { attempt: attempt.into(), reason }), ..record.clone() }
}

pub(super) fn step(pod: &Subject<'_>, upgrade: &Upgrade, now: Timestamp) -> Step {
    let name = &upgrade.container;
    let returning = upgrade.was_ready.then(|| Phase::Returning { containers: [name.clone()].into() });
    let Some(container) = pod.containers.get(name) else {
        return Step::Record { record: pod.record.in_phase(None), in_service: true };
    };
    // A policy has turned the new string into the one that runs, so there is nothing to restart.
    if container.image == upgrade.from && container.running_since.is_some() && pod.record.ended(name, &container.run) {
        return Step::Record { record: pod.record.in_phase(None), in_service: true };
    }
    let crash = pod.record.crash(name, container).filter(|_| !pod.record.ended(name, &container.run));
    let reason = match crash {
        Some(crash) => crash.detail.clone(),
        None if container.pulling => "the image cannot be pulled".into(),
        None if container.running_since.is_some()
            && !pod.record.ended(name, &container.run)
            && pod.connected == Some(true) =>
        {
            return Step::Record { record: pod.record.in_phase(returning), in_service: true };
        }
        None if pod.connected.is_some() && now >= later(upgrade.since, CONNECT_TIMEOUT) => {
            format!("it did not connect in {}s", CONNECT_TIMEOUT.as_secs())
        }
        None => return Step::Wait(Some(later(now, RECHECK))),
    };
    let failure = FailedUpgrade {
        attempt: upgrade.attempt.clone(),
        reason: format!("the new reloader failed, and the old one was put back: {reason}"),
    };
    let mut record = Record {
        failed_upgrade: Some(failure),
        upgraded_to: upgrade.upgraded_before.clone(),
        ..pod.record.in_phase(returning)
    };
    record.note_end(name, &container.run);
    Step::Retag { record, images: BTreeMap::from([(name.clone(), upgrade.from.clone())]) }
}
