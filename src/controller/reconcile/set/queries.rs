//! Asks Prometheus what a set's plans want to know. No plan waits for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::RequestBuilder;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::analysis::{Answer, IN_A_ROW, fill_query, read_answer};
use crate::api::Prometheus;
use crate::controller::index::{Credential, Credentials};
use crate::controller::metrics::Metrics;
use crate::controller::outbound::Endpoint;
use crate::k8s::{FairSemaphore, Key};
use crate::rollout::{Answers, Query, QueryBaseline};

/// A longer window only makes the query dearer.
const LONGEST_WINDOW: Duration = Duration::from_secs(3600);

pub struct Querier {
    pub credentials: Arc<Credentials>,
    pub allowed_hosts: Vec<String>,
    pub permits: Arc<FairSemaphore>,
    pub metrics: Arc<Metrics>,
}

/// One set's queries, each repeated by a task of its own.
#[derive(Default)]
pub struct Queries {
    tasks: BTreeMap<String, (watch::Sender<Query>, AbortOnDropHandle<()>)>,
    pub answers: watch::Sender<Answers>,
}

impl Queries {
    pub fn update(&mut self, querier: &Arc<Querier>, set: &Key, wanted: BTreeMap<String, Query>) {
        self.tasks.retain(|id, _| wanted.contains_key(id));
        self.answers.send_if_modified(|answers| {
            answers.retain(|id, _| wanted.contains_key(id));
            false
        });
        for (id, query) in wanted {
            if let Some((latest, _)) = self.tasks.get(&id) {
                latest.send_replace(query);
                continue;
            }
            let (sender, latest) = watch::channel(query);
            let task = tokio::spawn(querier.clone().repeat(set.clone(), id.clone(), latest, self.answers.clone()));
            self.tasks.insert(id, (sender, AbortOnDropHandle::new(task)));
        }
    }
}

/// A server, and the Secret that it was set up with.
struct Server {
    endpoint: Endpoint,
    secret: Option<Arc<Credential>>,
}

impl Querier {
    async fn repeat(
        self: Arc<Self>,
        set: Key,
        id: String,
        latest: watch::Receiver<Query>,
        answers: watch::Sender<Answers>,
    ) {
        let mut server = None;
        loop {
            let permit = self.permits.take(&set.namespace).await;
            let (query, began) = (latest.borrow().clone(), Instant::now());
            let answer = match self.connect(&set, &query.prometheus, server.take()) {
                Ok(connected) => server.insert(connected).answer(&query).await,
                Err(error) => Answer { value: Err(error), baseline: None },
            };
            drop(permit);
            self.metrics.queried(answer.value.is_ok());
            answers.send_modify(|all| {
                let own = all.entry(id.clone()).or_default();
                own.push(answer);
                own.drain(..own.len().saturating_sub(IN_A_ROW));
            });
            sleep_until(began + query.interval.0).await;
        }
    }

    fn connect(&self, set: &Key, prometheus: &Prometheus, last: Option<Server>) -> Result<Server, String> {
        let secret =
            prometheus.secret_ref.as_ref().map(|it| self.credentials.get(&set.sibling(&it.name))).transpose()?;
        if let Some(last) = last.filter(|last| last.secret == secret) {
            return Ok(last);
        }
        let ca = secret.as_ref().and_then(|secret| secret.values.get("ca.crt"));
        let url = format!("{}/api/v1/query", prometheus.url.trim_end_matches('/').trim_end_matches("/api/v1/query"));
        Ok(Server { endpoint: Endpoint::new(&url, &self.allowed_hosts, ca.map(Vec::as_slice))?, secret })
    }
}

/// The pods to ask about, and for how long all of them have had the revision. Those that got it in the later half of
/// the stage so far are left out, or the window would stay empty while the revision spreads.
fn window(query: &Query, now: Timestamp) -> (Vec<String>, Duration) {
    let middle = query.since.checked_add(now.duration_since(query.since) / 2).unwrap_or(query.since).max(query.since);
    let pods = query.pods.iter().filter(|(_, loaded_at)| *loaded_at <= middle);
    let latest = pods.clone().map(|(_, loaded_at)| *loaded_at).fold(query.since, Ord::max);
    let window = Duration::try_from(now.duration_since(latest)).unwrap_or_default();
    (pods.map(|(name, _)| name.clone()).collect(), window.min(LONGEST_WINDOW))
}

impl Server {
    async fn answer(&self, query: &Query) -> Answer {
        let (pods, window) = window(query, Timestamp::now());
        let ask = |pods: &[String], time: Option<Timestamp>| {
            self.ask(fill_query(&query.prometheus.query, pods, window), time)
        };
        let value = ask(&pods, None).await;
        let baseline = match &query.baseline {
            _ if value.is_err() => None,
            QueryBaseline::None => None,
            QueryBaseline::Pods(on_stable) => Some(ask(on_stable, None).await),
            QueryBaseline::Before(time) => Some(ask(&pods, Some(*time)).await),
        };
        Answer { value, baseline }
    }

    async fn ask(&self, query: String, time: Option<Timestamp>) -> Result<Option<f64>, String> {
        let form: Vec<_> = [("query", query)].into_iter().chain(time.map(|time| ("time", time.to_string()))).collect();
        let request = self.authorize(self.endpoint.client.post(self.endpoint.url.clone()).form(&form))?;
        let response = self.endpoint.send(request).await?;
        read_answer(response.status, &response.body)
    }

    fn authorize(&self, request: RequestBuilder) -> Result<RequestBuilder, String> {
        let Some(secret) = &self.secret else { return Ok(request) };
        match (
            secret.line("token")?.or(secret.line("bearerToken")?),
            secret.line("username")?,
            secret.line("password")?,
        ) {
            (Some(token), None, None) => Ok(request.bearer_auth(token.trim_start_matches("Bearer "))),
            (None, Some(username), password @ Some(_)) => Ok(request.basic_auth(username, password)),
            (None, None, None) if secret.values.contains_key("ca.crt") => Ok(request),
            _ => Err("the Secret needs either token, or username and password, or only ca.crt".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_covers_only_time_in_which_every_named_pod_had_the_revision() {
        let at = |seconds: i64| Timestamp::from_second(seconds).unwrap();
        let query = Query {
            prometheus: Prometheus { url: String::new(), secret_ref: None, query: String::new() },
            interval: crate::api::Duration::from_secs(5),
            pods: [("old", 10), ("a", 100), ("b", 130)].map(|(name, time)| (name.into(), at(time))).into(),
            since: at(100),
            baseline: QueryBaseline::None,
        };
        let asked = |now: i64| {
            let (pods, window) = window(&query, at(now));
            (pods.join(" "), window.as_secs())
        };
        assert_eq!(asked(90), ("old a".into(), 0));
        assert_eq!(asked(140), ("old a".into(), 40));
        assert_eq!(asked(170), ("old a b".into(), 40));
        assert_eq!(asked(9000), ("old a b".into(), 3600));
    }
}
