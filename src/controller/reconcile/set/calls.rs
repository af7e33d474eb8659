//! What reloaders do to their apps, with the values of the Secrets that it takes.

use crate::api::{Check, ConfigMapSet, Header, HttpLoad, Scrape, Strategy};
use crate::controller::index::Credentials;
use crate::k8s::Key;
use crate::protocol::{HttpCall, Probe, ProbeAction, ReloadAction};

/// The names of the Secrets that the set's reload call and its probes read.
pub fn secrets(set: &ConfigMapSet) -> impl Iterator<Item = String> {
    let requests =
        set.spec.load.http.clone().into_iter().chain(set.spec.rollout.analysis.iter().filter_map(Check::request));
    requests.flat_map(|http| http.headers).filter_map(|header| Some(header.value_from?.secret_key_ref.name))
}

/// For each of the set's checks; absent for those that the controller makes.
pub fn probes(credentials: &Credentials, set: &ConfigMapSet) -> Vec<Option<Probe>> {
    let probe = |check: &Check| {
        let action = match (http_call(credentials, set, &check.request()?), check.scrape.clone()) {
            (Err(reason), _) => ProbeAction::Blocked { reason },
            (Ok(call), Some(Scrape { count, out_of, optional, .. })) => {
                ProbeAction::Scrape { call, count, out_of, optional }
            }
            (Ok(call), None) => ProbeAction::Http(call),
        };
        Some(Probe { interval: check.interval, action })
    };
    set.spec.rollout.analysis.iter().map(probe).collect()
}

pub fn reload_action(credentials: &Credentials, set: &ConfigMapSet) -> ReloadAction {
    let load = &set.spec.load;
    match (load.strategy, &load.http, &load.signal) {
        (Strategy::Http, Some(http), _) => {
            http_call(credentials, set, http).map_or_else(|reason| ReloadAction::Blocked { reason }, ReloadAction::Http)
        }
        (Strategy::Signal, _, Some(signal)) => {
            ReloadAction::Signal { process: signal.process.clone(), signal: signal.name }
        }
        (strategy, ..) if strategy.restarts_in_place() => ReloadAction::Restart,
        _ => ReloadAction::None,
    }
}

fn http_call(credentials: &Credentials, set: &ConfigMapSet, http: &HttpLoad) -> Result<HttpCall, String> {
    let value = |header: &Header| {
        let Some(from) = &header.value_from else { return Ok(header.value.clone().unwrap_or_default()) };
        let reference = &from.secret_key_ref;
        let secret = credentials.get(&Key::of(&set.metadata).sibling(&reference.name))?;
        let usable = secret.line(&reference.key).ok().flatten().map(str::to_owned);
        usable.ok_or_else(|| {
            format!("Secret {:?} needs one line of text under the key {:?}", reference.name, reference.key)
        })
    };
    let header = |header: &Header| match value(header) {
        Ok(value) => Ok((header.name.clone(), value)),
        Err(reason) => Err::<_, String>(format!("header {}: {reason}", header.name)),
    };
    Ok(HttpCall {
        scheme: http.scheme,
        port: u16::try_from(http.port).map_err(|_| format!("{} is not a port", http.port))?,
        method: http.method.clone(),
        path: http.path.clone(),
        headers: http.headers.iter().map(header).collect::<Result<_, _>>()?,
        timeout: http.timeout,
        deadline: set.spec.rollout.progress_deadline,
    })
}
