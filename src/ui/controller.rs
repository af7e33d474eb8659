//! Whether the controller runs and who owns each namespace, for as long as a page looks.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use kube::{Client, ResourceExt};
use tokio::sync::watch;

use crate::api::ConfigMapSet;
use crate::liveness::{self, Liveness, Service};

const INTERVAL: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct Controller {
    namespace: watch::Sender<Option<String>>,
    /// Those of the sets that the page has seen.
    shown: watch::Sender<BTreeSet<String>>,
    /// By namespace; absent until the first look.
    services: watch::Sender<Option<BTreeMap<String, Service>>>,
}

impl Controller {
    /// Any set's status says where its Lease is.
    pub fn learn_from(&self, set: &ConfigMapSet) {
        self.shown.send_modify(|shown| shown.extend(set.namespace()));
        let named = set.status.as_ref().and_then(|status| status.controller_namespace.as_ref());
        self.namespace.send_if_modified(|known| known.is_none() && std::mem::replace(known, named.cloned()) != *known);
    }

    pub fn service(&self, namespace: &str) -> Service {
        self.services.borrow().as_ref().and_then(|services| services.get(namespace).cloned()).unwrap_or_default()
    }

    pub fn is_down(&self, namespace: &str) -> bool {
        self.service(namespace).liveness == Liveness::Down
    }

    /// Until the first look, a page must not show a set as healthy.
    pub fn is_awaited(&self) -> bool {
        self.namespace.borrow().is_some() && self.services.borrow().is_none()
    }

    pub async fn follow(&self, client: &Client) -> Result<Infallible, String> {
        let known = self.namespace.subscribe().wait_for(Option::is_some).await.map(|known| known.clone());
        let namespace = known.ok().flatten().unwrap_or_default();
        loop {
            let shown = self.shown.borrow().clone();
            self.services.send_replace(Some(liveness::look(client, Some(&namespace), shown).await));
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
