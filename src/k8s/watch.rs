//! Lists objects and then watches them, for ever. After a failure it resumes where it was, if the API server still
//! can. kube's watcher does that too, but gives no sign of when it has caught up.

use std::fmt::Debug;
use std::time::Duration;

use futures::TryStreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::error::Elapsed;
use tokio::time::{sleep, timeout};

use super::calls::{WithTimeout, error_message, has_code};

pub const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// The API server's own limit for a request.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const WATCH_SECONDS: u32 = 290;
/// The API server sends a bookmark two seconds before a watch ends, after all that came before.
const CATCH_UP_SECONDS: u32 = 4;
/// Without bookmarks, a busy watch never shows that it has caught up. Then the objects are listed.
const CATCH_UP_ROUNDS: u32 = 3;
/// How long past its own timeout a watch may stay silent.
const SLACK: Duration = Duration::from_secs(5);

pub enum Event<K> {
    ListBegun,
    Listed(K),
    ListDone,
    Applied(K),
    Deleted(K),
    /// Changes are being missed, until `ListDone` or `CaughtUp`.
    Failed,
    CaughtUp,
}

struct Watch<K, Tell> {
    api: Api<K>,
    config: Config,
    tell: Tell,
    /// Up to where every change has been told; absent if the objects must be listed.
    version: Option<String>,
    /// While it is behind after a failure: how many watches it has made to catch up.
    behind: Option<u32>,
}

fn silent(_: Elapsed) -> kube::Error {
    kube::Error::Service("the API server is silent".into())
}

pub async fn watch<K>(api: Api<K>, config: Config, tell: impl FnMut(Event<K>))
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let (mut watch, mut pause) = (Watch { api, config, tell, version: None, behind: None }, FIRST_PAUSE);
    loop {
        let before = watch.version.clone();
        let outcome = match &before {
            Some(version) if watch.behind != Some(CATCH_UP_ROUNDS) => watch.watch_from(version).await,
            _ => watch.list().await,
        };
        if before.is_some() && (outcome.is_ok() || watch.version != before) {
            pause = FIRST_PAUSE;
        }
        let Err(error) = outcome else { continue };
        (watch.tell)(Event::Failed);
        watch.behind = Some(0);
        if has_code(&error, 410) {
            tracing::info!(kind = %K::kind(&()), "a watch cannot resume; listing again");
            watch.version = None;
        } else {
            tracing::warn!(kind = %K::kind(&()), error = error_message(&error), "a watch failed");
        }
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

impl<K, Tell> Watch<K, Tell>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    Tell: FnMut(Event<K>),
{
    async fn list(&mut self) -> Result<(), kube::Error> {
        let mut params = ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            limit: self.config.page_size,
            ..ListParams::default()
        };
        self.version = None;
        (self.tell)(Event::ListBegun);
        loop {
            let page = timeout(PAGE_TIMEOUT, self.api.list(&params)).await.map_err(silent)??;
            page.items.into_iter().for_each(|object| (self.tell)(Event::Listed(object)));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                (self.version, self.behind) = (page.metadata.resource_version, None);
                (self.tell)(Event::ListDone);
                return Ok(());
            }
        }
    }

    /// After a restore of etcd it has not, and would keep a watch from that version silent.
    async fn has_server_reached(&self, version: &str) -> Result<bool, kube::Error> {
        // RBAC may allow only the name that is watched.
        let fields = self.config.field_selector.as_deref().unwrap_or("metadata.name=none");
        let page = self.api.list(&ListParams::default().fields(fields).limit(1)).with_timeout().await?;
        Ok(page.metadata.resource_version.and_then(|it| it.parse::<u64>().ok()) >= version.parse().ok())
    }

    async fn watch_from(&mut self, version: &str) -> Result<(), kube::Error> {
        if self.behind == Some(0) && !self.has_server_reached(version).await? {
            return self.list().await;
        }
        let seconds =
            if self.behind.is_some() { CATCH_UP_SECONDS } else { self.config.timeout.unwrap_or(WATCH_SECONDS) };
        let params = WatchParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            timeout: Some(seconds),
            ..WatchParams::default()
        };
        let longest_silence = Duration::from_secs(seconds.into()) + SLACK;
        let events = timeout(longest_silence, self.api.watch(&params, version)).await.map_err(silent)??;
        let (mut events, began) = (std::pin::pin!(events), std::time::Instant::now());
        while let Some(event) = timeout(longest_silence, events.try_next()).await.map_err(silent)?? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    self.version = object.resource_version();
                    (self.tell)(Event::Applied(object));
                }
                WatchEvent::Deleted(object) => {
                    self.version = object.resource_version();
                    (self.tell)(Event::Deleted(object));
                }
                WatchEvent::Bookmark(bookmark) => {
                    self.version = Some(bookmark.metadata.resource_version);
                    self.catch_up();
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            }
        }
        // kube ends the stream with no error when the connection breaks off.
        if began.elapsed() < Duration::from_secs(seconds.into()) / 2 {
            return Err(kube::Error::Service("it ended early".into()));
        }
        if self.version.as_deref() == Some(version) {
            self.catch_up();
        }
        self.behind = self.behind.map(|rounds| rounds + 1);
        Ok(())
    }

    fn catch_up(&mut self) {
        if self.behind.take().is_some() {
            (self.tell)(Event::CaughtUp);
        }
    }
}
