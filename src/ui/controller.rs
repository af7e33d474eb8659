//! Whether the controller runs, for as long as a page looks.

use std::convert::Infallible;
use std::time::Duration;

use kube::Client;
use tokio::sync::watch;

use crate::api::ConfigMapSet;
use crate::liveness::{self, Liveness};

const INTERVAL: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct Controller {
    namespace: watch::Sender<Option<String>>,
    liveness: watch::Sender<Option<Liveness>>,
}

impl Controller {
    /// Any set's status says where its Lease is.
    pub fn learn_from(&self, set: &ConfigMapSet) {
        let named = set.status.as_ref().and_then(|status| status.controller_namespace.as_ref());
        self.namespace.send_if_modified(|known| known.is_none() && std::mem::replace(known, named.cloned()) != *known);
    }

    pub fn is_down(&self) -> bool {
        *self.liveness.borrow() == Some(Liveness::Down)
    }

    /// Until the first look, a page must not show a set as healthy.
    pub fn is_awaited(&self) -> bool {
        self.namespace.borrow().is_some() && self.liveness.borrow().is_none()
    }

    pub async fn follow(&self, client: &Client) -> Result<Infallible, String> {
        let known = self.namespace.subscribe().wait_for(Option::is_some).await.map(|known| known.clone());
        let namespace = known.ok().flatten().unwrap_or_default();
        loop {
            self.liveness.send_replace(Some(liveness::look(client, &namespace).await));
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
