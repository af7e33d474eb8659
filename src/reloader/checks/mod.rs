//! Makes the probes that a trial asks for, and keeps their sums. They are not in the checkpoint: a reloader that starts
//! again counts from nothing.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::http::{self, describe};
use crate::analysis::{Counters, MAX_PAGE_BYTES, Page};
use crate::protocol::{Checks, Counts, DesiredState, HttpCall, Probe, ProbeAction, Reading, Readings};

const ACCEPT: &str = "text/plain;version=0.0.4,application/openmetrics-text;version=1.0.0;q=0.5,*/*;q=0.1";

/// Of a swap, by the probes before it.
const LONGEST_DELAY: Duration = Duration::from_secs(2);

type DesiredStates = watch::Receiver<Option<DesiredState>>;

/// What one probe found.
enum Outcome {
    Page(Page),
    Answered,
    Failed(String),
    /// It says nothing about the app.
    Error(String),
}

/// Runs a task for each probe of the desired state. Returns when the connection's task has ended.
pub async fn follow(mut desired_states: DesiredStates, readings: watch::Sender<Readings>) {
    let mut tasks = BTreeMap::new();
    loop {
        let desired = desired_states.borrow_and_update().as_ref().map(|desired| desired.checks.clone());
        let probes = desired.unwrap_or_default().probes;
        tasks.retain(|id, _| probes.contains_key(id));
        readings.send_if_modified(|all| all.extract_if(.., |id, _| !probes.contains_key(id)).count() > 0);
        for id in probes.into_keys() {
            let start = |id: &String| tokio::spawn(repeat(id.clone(), desired_states.clone(), readings.clone()));
            tasks.entry(id).or_insert_with_key(|id| AbortOnDropHandle::new(start(id)));
        }
        if desired_states.changed().await.is_err() {
            return;
        }
    }
}

/// How the app did just before it last left a known good revision.
#[derive(Default)]
pub struct Before(Vec<(ProbeAction, Option<Counts>)>);

impl Before {
    pub async fn measure(checks: &Checks) -> Self {
        let once = async |probe: &Probe| {
            let has_use = !matches!(probe.action, ProbeAction::Scrape { out_of: None, .. });
            let outcome = if has_use { timeout(LONGEST_DELAY, make(&probe.action)).await.ok() } else { None };
            let counts = match outcome {
                Some(Outcome::Page(page)) => Counters::totals(page).ok(),
                Some(Outcome::Answered) => Some(Counts { count: 0.0, out_of: 1.0 }),
                Some(Outcome::Failed(_)) => Some(Counts { count: 1.0, out_of: 1.0 }),
                Some(Outcome::Error(_)) | None => None,
            };
            (probe.action.clone(), counts)
        };
        Self(join_all(checks.probes.values().map(once)).await)
    }

    pub fn report(&self, checks: &Checks, readings: &watch::Sender<Readings>) {
        for (id, probe) in &checks.probes {
            let before = self.0.iter().find(|(action, _)| *action == probe.action).and_then(|(_, counts)| *counts);
            readings.send_modify(|all| all.entry(id.clone()).or_default().before = before);
        }
    }
}

fn due<'a>(desired: &'a Option<DesiredState>, id: &str) -> Option<&'a Probe> {
    desired.as_ref().filter(|desired| desired.checks.is_due)?.checks.probes.get(id)
}

async fn repeat(id: String, mut desired_states: DesiredStates, readings: watch::Sender<Readings>) {
    let (mut counters, mut counted_at) = (Counters::default(), Instant::now());
    loop {
        let waited = desired_states.wait_for(|desired| due(desired, &id).is_some()).await;
        let Some(probe) = waited.ok().and_then(|desired| due(&desired, &id).cloned()) else { return };
        let began = Instant::now();
        let outcome = make(&probe.action).await;
        // The app may have been restarted meanwhile, by cmset itself.
        if due(&desired_states.borrow(), &id).is_none() {
            continue;
        }
        readings.send_modify(|all| {
            let reading = all.entry(id.clone()).or_default();
            reading.error = None;
            match outcome {
                Outcome::Page(page) => match counters.gain(page, (began - counted_at).as_secs_f64()) {
                    Ok(gain) => (reading.counts, counted_at) = (reading.counts + gain, began),
                    Err(error) => reading.error = Some(error),
                },
                Outcome::Answered => add_call(reading, None),
                Outcome::Failed(failure) => add_call(reading, Some(failure)),
                Outcome::Error(error) => (reading.error, reading.in_a_row) = (Some(error), 0),
            }
            reading.is_unmatched = counters.is_unmatched();
        });
        sleep_until(began + probe.interval.0).await;
    }
}

fn add_call(reading: &mut Reading, failure: Option<String>) {
    let is_alike = reading.failure.is_some() == failure.is_some();
    reading.in_a_row = if is_alike { reading.in_a_row.saturating_add(1) } else { 1 };
    reading.counts = reading.counts + Counts { count: f64::from(failure.is_some()), out_of: 1.0 };
    reading.failure = failure;
}

async fn make(action: &ProbeAction) -> Outcome {
    match action {
        ProbeAction::Http(call) => {
            let mut bytes = 0;
            let discard = |piece: &[u8]| {
                bytes += piece.len();
                let too_long = || format!("the answer has more than {} MiB; call a smaller page", MAX_PAGE_BYTES >> 20);
                (bytes <= MAX_PAGE_BYTES).then_some(()).ok_or_else(too_long)
            };
            get(call, discard).await
        }
        ProbeAction::Scrape { call, count, out_of, optional } => {
            let mut page = match Page::new(count, out_of.as_deref(), *optional) {
                Ok(page) => page,
                Err(error) => return Outcome::Error(error),
            };
            let mut call = call.clone();
            if !call.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("accept")) {
                call.headers.push(("accept".into(), ACCEPT.into()));
            }
            match get(&call, |piece| page.read(piece)).await {
                Outcome::Failed(cause) | Outcome::Error(cause) => Outcome::Error(cause),
                _ => Outcome::Page(page),
            }
        }
        ProbeAction::Blocked { reason } => Outcome::Error(reason.clone()),
        ProbeAction::Unknown => Outcome::Error("its reloader is too old for this check; upgrade it".into()),
    }
}

/// Hands the body of a success to `read`. No outcome quotes a body, which may be a user's data.
async fn get(call: &HttpCall, mut read: impl FnMut(&[u8]) -> Result<(), String>) -> Outcome {
    let target = describe(call);
    let request = match http::request(call) {
        Ok(request) => request,
        Err(error) => return Outcome::Error(format!("{target} is not a valid request: {error}")),
    };
    let exchange = async {
        let mut response = http::send(call, request).await?;
        if !response.status.is_success() {
            return Ok(Outcome::Failed(format!("{target} answered {}", response.status)));
        }
        while let Some(piece) = response.next_piece().await? {
            if let Err(error) = read(&piece) {
                return Ok(Outcome::Error(format!("{target}: {error}")));
            }
        }
        anyhow::Ok(Outcome::Answered)
    };
    match timeout(call.timeout.0, exchange).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(error)) => Outcome::Failed(format!("{target} on port {} failed: {error:#}", call.port)),
        Err(_) => Outcome::Failed(format!("{target} gave no whole answer in {}", call.timeout)),
    }
}
