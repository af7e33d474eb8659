//! What the server answers. Every route is a GET.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::{Cluster, diff, guard, live};
use crate::api::{RevisionName, is_object_name};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const ASSETS: [(&str, &str, &str); 15] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/base.css", STYLE, include_str!("assets/base.css")),
    ("/views.css", STYLE, include_str!("assets/views.css")),
    ("/changes.js", SCRIPT, include_str!("assets/changes.js")),
    ("/checks.js", SCRIPT, include_str!("assets/checks.js")),
    ("/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/history.js", SCRIPT, include_str!("assets/history.js")),
    ("/live.js", SCRIPT, include_str!("assets/live.js")),
    ("/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/palette.js", SCRIPT, include_str!("assets/palette.js")),
    ("/pods.js", SCRIPT, include_str!("assets/pods.js")),
    ("/promotion.js", SCRIPT, include_str!("assets/promotion.js")),
    ("/set.js", SCRIPT, include_str!("assets/set.js")),
    ("/sets.js", SCRIPT, include_str!("assets/sets.js")),
];
/// Each stream holds up to ten watches of the API server.
const MAX_STREAMS: usize = 32;
/// Each diff holds two revisions in memory.
const MAX_DIFFS: usize = 2;

#[derive(Clone)]
struct Server {
    cluster: Arc<Cluster>,
    streams: Arc<Semaphore>,
    diffs: Arc<Semaphore>,
}

pub async fn serve(listener: TcpListener, cluster: Cluster) -> std::io::Result<()> {
    let mut routes = Router::new()
        .route("/api/sets", get(async |server: State<Server>| server.stream(live::Subject::Sets)))
        .route("/api/sets/{namespace}/{name}", get(set))
        .route("/api/diff/{namespace}/{from}/{to}", get(compare));
    for (path, kind, content) in ASSETS {
        routes = routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], content)));
    }
    let server = Server {
        cluster: Arc::new(cluster),
        streams: Arc::new(Semaphore::new(MAX_STREAMS)),
        diffs: Arc::new(Semaphore::new(MAX_DIFFS)),
    };
    axum::serve(listener, routes.layer(middleware::from_fn(guard::guard)).with_state(server)).await
}

impl Server {
    fn stream(&self, subject: live::Subject) -> Response {
        match self.streams.clone().try_acquire_owned() {
            Ok(slot) => live::stream(self.cluster.clone(), subject, slot),
            Err(_) => live::refusal(&format!("{MAX_STREAMS} pages are open already; close one")),
        }
    }
}

async fn set(server: State<Server>, Path((namespace, name)): Path<(String, String)>) -> Response {
    match check_name(&namespace).and_then(|()| check_name(&name)) {
        Ok(()) => server.stream(live::Subject::Set { namespace, name }),
        Err(complaint) => live::refusal(&complaint),
    }
}

async fn compare(
    server: State<Server>,
    Path((namespace, from, to)): Path<(String, String, String)>,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let bad = |complaint| (StatusCode::BAD_REQUEST, complaint);
    let revision = |name: &str| check_name(name).and_then(|()| name.parse::<RevisionName>()).map_err(bad);
    check_name(&namespace).map_err(bad)?;
    let from = (from != "none").then(|| revision(&from)).transpose()?;
    let to = revision(&to)?;
    let _permit = server.diffs.acquire().await;
    diff::between(&server.cluster, &namespace, from.as_ref(), &to).await.map(Json)
}

fn check_name(name: &str) -> Result<(), String> {
    is_object_name(name).then_some(()).ok_or_else(|| format!("the address is wrong: {name:?} is not a Kubernetes name"))
}
