//! The streams that keep a page up to date, as server-sent events.
//!
//! Each has its own watches, which last only while the page looks. A stream is right or it ends: at the first
//! failure it says why, and the page starts another.

mod page;
mod set;
mod sets;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use kube::api::ListParams;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::sleep;

use self::page::send;
use self::set::follow_set;
use self::sets::follow_sets;
use super::Cluster;
use super::controller::Controller;
use crate::api::ConfigMapSet;
use crate::k8s::WithTimeout;

const PROBE_INTERVAL: Duration = Duration::from_secs(5);

pub enum Subject {
    Sets,
    Set { namespace: String, name: String },
}

pub fn stream(cluster: Arc<Cluster>, subject: Subject, slot: OwnedSemaphorePermit) -> Response {
    let (page, mut events) = mpsc::channel(1);
    tokio::spawn(async move {
        let controller = Controller::default();
        let follow = async {
            send(&page, Event::default().event("cluster"), json!(cluster.name)).await;
            match &subject {
                Subject::Sets => follow_sets(&cluster, &controller, &page).await,
                Subject::Set { namespace, name } => follow_set(&cluster, &controller, namespace, name, &page).await,
            }
        };
        let namespace = match &subject {
            Subject::Sets => cluster.namespace.as_deref(),
            Subject::Set { namespace, .. } => Some(namespace.as_str()),
        };
        let Err(complaint) = tokio::select! {
            () = page.closed() => return,
            outcome = follow => outcome,
            outcome = controller.follow(&cluster.client) => outcome,
            outcome = probe(&cluster, namespace) => outcome,
        };
        drop((page.send(trouble(&complaint)).await, slot));
    });
    Sse::new(futures::stream::poll_fn(move |context| events.poll_recv(context).map(|it| it.map(Ok::<_, Infallible>))))
        .into_response()
}

/// A stream that only says why there is none. A page cannot read the body of an HTTP error.
pub fn refusal(complaint: &str) -> Response {
    Sse::new(futures::stream::iter([Ok::<_, Infallible>(trouble(complaint))])).into_response()
}

fn trouble(complaint: &str) -> Event {
    Event::default().event("trouble").data(json!(complaint).to_string())
}

/// A watch that says nothing looks the same whether nothing changes or the network has gone.
async fn probe(cluster: &Cluster, namespace: Option<&str>) -> Result<Infallible, String> {
    let (sets, one) = (cluster.api::<ConfigMapSet>(namespace), ListParams::default().limit(1));
    loop {
        sleep(PROBE_INTERVAL).await;
        sets.list_metadata(&one).with_timeout().await.map_err(&cluster.explain)?;
    }
}
