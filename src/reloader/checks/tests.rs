//! Probes of a real server on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::body::Body;
use axum::http::StatusCode;
use axum::routing::get;
use serde_json::{Value, json};

use super::*;

struct Pod {
    port: u16,
    /// How often the page of metrics was read. It counts 10 requests and 3 errors for each time.
    scrapes: Arc<AtomicU64>,
    desired_states: watch::Sender<Option<DesiredState>>,
    readings: watch::Sender<Readings>,
}

impl Pod {
    async fn start() -> Self {
        let scrapes = Arc::new(AtomicU64::new(0));
        let counter = scrapes.clone();
        let metrics = async move || {
            let scrapes = counter.fetch_add(1, Ordering::SeqCst);
            format!("requests {}\nerrors {}\n", 1000 + 10 * scrapes, 1 + 3 * scrapes)
        };
        let endless = async || Body::from_stream(futures::stream::repeat(Ok::<_, String>([b'x'; 1 << 16].as_slice())));
        let stalling = async || {
            let start = futures::stream::iter([Ok::<_, String>("requests 1\nerrors 0\n")]);
            Body::from_stream(futures::StreamExt::chain(start, futures::stream::pending()))
        };
        let routes = axum::Router::new()
            .route("/metrics", get(metrics))
            .route("/endless", get(endless))
            .route("/stalling", get(stalling))
            .route("/broken", get(async || (StatusCode::INTERNAL_SERVER_ERROR, "secret")));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(axum::serve(listener, routes).into_future());
        let (desired_states, readings) = (watch::Sender::default(), watch::Sender::default());
        tokio::spawn(follow(desired_states.subscribe(), readings.clone()));
        Self { port, scrapes, desired_states, readings }
    }

    /// Each probe's id is its kind and its path.
    fn ask(&self, ids: &[&str], is_due: bool) -> Checks {
        let probe = |id: &&str| {
            let (kind, path) = id.split_once(' ').unwrap();
            let timeout = if path == "/stalling" { "100ms" } else { "60s" };
            let call = json!({"scheme": "HTTP", "port": self.port, "method": "GET", "path": path, "headers": [], "timeout": timeout, "deadline": "1s"});
            let mut action =
                json!({"type": kind, "call": call, "count": "errors", "outOf": "requests", "optional": false});
            json_patch::merge(&mut action, &call);
            (id.to_string(), json!({"interval": "20ms", "action": action}))
        };
        let checks = json!({"isDue": is_due, "probes": Value::from_iter(ids.iter().map(probe))});
        let assignment = json!({"revision": "web-000000000001", "at": "2026-01-01T00:00:00Z"});
        let desired: DesiredState =
            serde_json::from_value(json!({"assignment": assignment, "checks": checks})).unwrap();
        self.desired_states.send_replace(Some(desired.clone()));
        desired.checks
    }

    async fn reading(&self, id: &str, is_awaited: impl Fn(&Reading) -> bool) -> Reading {
        self.readings.subscribe().wait_for(|all| all.get(id).is_some_and(&is_awaited)).await.unwrap()[id].clone()
    }
}

#[tokio::test]
async fn only_what_is_counted_after_the_load_counts_and_only_while_a_trial_asks() {
    let (pod, id) = (Pod::start().await, "scrape /metrics");
    let checks = pod.ask(&[id, "http /broken"], false);
    Before::measure(&checks).await.report(&checks, &pod.readings);
    let before = Reading { before: Some(Counts { count: 1.0, out_of: 1000.0 }), ..Reading::default() };
    assert_eq!((pod.reading(id, |_| true).await, pod.scrapes.load(Ordering::SeqCst)), (before, 1));

    pod.ask(&[id, "http /broken"], true);
    assert_eq!(pod.reading(id, |it| it.counts.out_of >= 20.0).await.counts.ratio(), Some(0.3));
    let called = pod.reading("http /broken", |it| it.in_a_row >= 3).await;
    assert_eq!(called.failure.as_deref(), Some("GET /broken answered 500 Internal Server Error"));
    assert_eq!((called.before.and_then(Counts::ratio), called.counts.ratio()), (Some(1.0), Some(1.0)));

    // Another probe keeps the time.
    pod.ask(&["http /other"], true);
    pod.reading("http /other", |it| it.in_a_row >= 2).await;
    let scrapes = pod.scrapes.load(Ordering::SeqCst);
    pod.reading("http /other", |it| it.in_a_row >= 6).await;
    assert_eq!((pod.scrapes.load(Ordering::SeqCst), pod.readings.borrow().len()), (scrapes, 1));
}

#[tokio::test]
async fn a_page_that_is_endless_late_or_refused_is_an_error_and_counts_nothing() {
    let pod = Pod::start().await;
    let faults = [
        ("scrape /endless", "more than 16 MiB"),
        ("scrape /stalling", "no whole answer in 100ms"),
        ("scrape /broken", "answered 500"),
        ("http /endless", "more than 16 MiB"),
        ("later /metrics", "too old"),
    ];
    for (id, fault) in faults {
        pod.ask(&[id], true);
        let reading = pod.reading(id, |_| true).await;
        assert!(reading.error.as_ref().is_some_and(|it| it.contains(fault) && !it.contains("secret")), "{reading:?}");
        assert_eq!((reading.counts, reading.in_a_row), (Counts::default(), 0));
    }
}
