//! Where a notifier posts and with which credentials, from its Secret and its repository.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use url::Url;

use super::queue::Item;
use crate::api::{ConfigNotifier, ConfigRepositorySpec, LocalRef, NotifierType};
use crate::controller::index::{Credential, Credentials, Repositories};
use crate::controller::outbound::Endpoint;
use crate::controller::ownership::Owners;
use crate::controller::reconcile::repository::Repository;
use crate::git::{self, repository_page};
use crate::k8s::{Key, Listener, Registry};
use crate::notification::{Answer, Login, Pace, Post, StatusApi, Undelivered, message_post};
use crate::revision::{fingerprint, one_line};

/// A host counts by token, so the notifiers that have the same one share a pace.
#[derive(Default)]
pub struct Paces(Mutex<HashMap<String, Weak<Mutex<Pace>>>>);

impl Paces {
    fn of(&self, key: String) -> Arc<Mutex<Pace>> {
        let mut all = self.0.lock();
        all.retain(|_, pace| pace.strong_count() > 0);
        let pace = all.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(key, Arc::downgrade(&pace));
        pace
    }
}

pub struct Connector {
    pub repositories: Arc<Repositories>,
    pub running: Arc<Registry<Repository>>,
    pub credentials: Arc<Credentials>,
    pub allowed_hosts: Vec<String>,
    pub paces: Arc<Paces>,
    pub owners: Owners,
}

type Secret = Result<Option<Arc<Credential>>, String>;

/// All that a target is made from.
#[derive(PartialEq)]
pub struct Inputs {
    generation: Option<i64>,
    secret: Secret,
    repository: Option<(ConfigRepositorySpec, Secret)>,
}

pub struct Target {
    kind: NotifierType,
    endpoint: Endpoint,
    destination: Destination,
    /// What the Secret holds, and no status or log may.
    secrets: Vec<String>,
    pace: Arc<Mutex<Pace>>,
}

enum Destination {
    /// With no login, the repository's GitHub App is asked for one.
    Statuses(StatusApi, Option<Login>),
    Messages {
        token: Option<String>,
    },
}

impl Target {
    pub fn pause(&self, pause: Duration) {
        self.pace.lock().pause(pause, Instant::now());
    }
}

fn hide(secrets: &[String], text: &str) -> String {
    one_line(&secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***")), 300)
}

/// An address in a Secret is a secret in each of its parts.
fn parts_of(address: &Url) -> Vec<String> {
    let host = address.host_str().unwrap_or_default();
    let with_port = format!("{host}:{}", address.port_or_known_default().unwrap_or_default());
    let values = address.query().into_iter().flat_map(|query| query.split(['&', '=']));
    let pieces = address.path().split('/').chain(values).filter(|piece| piece.len() >= 8);
    let whole = [address.as_str(), &with_port, host, address.username(), address.password().unwrap_or_default()];
    whole.into_iter().chain(pieces).filter(|part| !part.is_empty()).map(str::to_owned).collect()
}

impl Connector {
    /// The listener is woken when they change.
    pub fn inputs(&self, notifier: &ConfigNotifier, listener: &mut Listener) -> Inputs {
        let key = Key::of(&notifier.metadata);
        let repository = notifier.spec.repository.as_ref().filter(|_| notifier.spec.kind.posts_statuses());
        repository.iter().for_each(|name| listener.add(&self.repositories.changed, key.sibling(name)));
        let mut read = |secret: &Option<LocalRef>| -> Secret {
            let key = secret.as_ref().map(|secret| key.sibling(&secret.name));
            key.iter().for_each(|key| listener.add(self.credentials.changed(), key.clone()));
            key.map(|key| self.credentials.get(&key)).transpose()
        };
        let repository = repository.and_then(|name| self.repositories.get(&key.sibling(name)));
        Inputs {
            generation: notifier.metadata.generation,
            secret: read(&notifier.spec.secret_ref),
            repository: repository.map(|it| (it.spec.clone(), read(&it.spec.secret_ref))),
        }
    }

    pub fn connect(&self, notifier: &ConfigNotifier, inputs: &Inputs) -> Result<Target, String> {
        let (kind, secret) = (notifier.spec.kind, inputs.secret.clone()?);
        let line = |key: &str| {
            let value = secret.as_ref().map(|secret| secret.line(key)).transpose()?.flatten();
            Ok::<_, String>(value.filter(|value| !value.is_empty()).map(str::to_owned))
        };
        let parse = |text: String| {
            let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            url.ok_or("the Secret's address must be an https or http URL")
        };
        let (address, token) = (line("address")?.map(parse).transpose()?, line("token")?);
        let mut secrets: Vec<String> = address.iter().flat_map(parts_of).chain(token.clone()).collect();
        let mut ca = secret.as_ref().and_then(|secret| secret.values.get("ca.crt").cloned());
        let mut app = None;
        let (url, destination) = if kind.posts_statuses() {
            let name = notifier.spec.repository.as_deref().unwrap_or_default();
            let (repository, its_secret) = inputs
                .repository
                .as_ref()
                .ok_or_else(|| format!("ConfigRepository {name:?} does not exist; create it"))?;
            let own_page = repository_page(&repository.url).and_then(|page| Url::parse(&page).ok());
            let page = address.as_ref().or(own_page.as_ref());
            let page = page.ok_or("the repository's URL shows no web address; put its page in the Secret's address")?;
            let its = its_secret.iter().flatten().find_map(|it| git::Credentials::from_secret(&it.values).ok());
            let its = its.filter(|_| own_page.as_ref().is_some_and(|own| own.origin() == page.origin()));
            app = its.as_ref().and_then(git::Credentials::github_app_fingerprint);
            ca = ca.or_else(|| Some(its.as_ref()?.ca()?.into()));
            let login = match token {
                Some(token) => Some(Login::Token(line("username")?, token.trim_start_matches("Bearer ").into())),
                None => login_of(kind, its.as_ref())?,
            };
            secrets.extend(login.iter().map(|(Login::Token(_, token) | Login::Bearer(token))| token.clone()));
            let api = StatusApi::new(kind, page)?;
            (api.url.clone(), Destination::Statuses(api, login))
        } else {
            (
                address.ok_or("the Secret needs the key address, with the URL to post to")?.into(),
                Destination::Messages { token },
            )
        };
        let endpoint = Endpoint::new(&url, &self.allowed_hosts, ca.as_deref()).map_err(|why| hide(&secrets, &why))?;
        let pace = self.paces.of(match &destination {
            Destination::Statuses(_, Some(Login::Token(_, token) | Login::Bearer(token))) => {
                fingerprint(&(endpoint.host(), token))
            }
            Destination::Statuses(_, None) => fingerprint(&(endpoint.host(), app)),
            Destination::Messages { .. } => fingerprint(&url),
        });
        Ok(Target { kind, endpoint, destination, secrets, pace })
    }

    /// The first of `items` that the host's limits have room for, or else the shortest wait. Replicas cannot see each
    /// other's posts, so all that own a notifier of this type share those limits.
    pub fn take_turn(&self, target: &Target, items: Vec<Item>) -> Result<Item, Duration> {
        let alike = self.owners.notifiers.all().into_iter().filter(|it| it.spec.kind == target.kind);
        let namespaces: HashSet<String> = alike.filter_map(|it| it.metadata.namespace.clone()).collect();
        let owner = |namespace: &String| Some(self.owners.of(namespace).member()?.identity.clone());
        let replicas: HashSet<String> = namespaces.iter().filter_map(owner).collect();
        let mut shortest = Duration::MAX;
        for item in items {
            match target.pace.lock().take(target.kind, replicas.len(), item.is_final(), Instant::now()) {
                Ok(()) => return Ok(item),
                Err(wait) => shortest = shortest.min(wait),
            }
        }
        Err(shortest)
    }

    pub async fn send(&self, notifier: &ConfigNotifier, target: &Target, item: &Item) -> Result<(), Undelivered> {
        let Target { kind, endpoint, .. } = target;
        let Post { url, headers, body } = match (&target.destination, item) {
            (Destination::Statuses(api, Some(login)), Item::Status(status)) => {
                api.post(&notifier.context(), status, login)
            }
            (Destination::Statuses(api, None), Item::Status(status)) => {
                api.post(&notifier.context(), status, &self.app_login(notifier).await?)
            }
            (Destination::Messages { token }, Item::Message(message)) => {
                message_post(*kind, endpoint.url.as_str(), token.as_deref(), message)
            }
            _ => return Err(Undelivered::Invalid("it was queued for another type of notifier".into())),
        };
        let logins = headers.iter().filter_map(|(_, value)| Some(value.split_once(' ')?.1.to_owned()));
        let secrets: Vec<String> = logins.chain(target.secrets.iter().cloned()).collect();
        let always = [("Content-Type", "application/json".into()), ("User-Agent", "cmset".into())];
        let request = endpoint.client.post(url).body(body);
        let request =
            headers.into_iter().chain(always).fold(request, |request, (name, value)| request.header(name, value));
        let response = endpoint.send(request).await.map_err(|why| Undelivered::Failed(hide(&secrets, &why)))?;
        let header = |name: &str| response.headers.get(name)?.to_str().ok();
        let answer = Answer { status: response.status, header: &header, body: &response.body };
        answer.judge(*kind, Timestamp::now(), &|words| hide(&secrets, words))
    }

    async fn app_login(&self, notifier: &ConfigNotifier) -> Result<Login, Undelivered> {
        let key = Key::of(&notifier.metadata).sibling(notifier.spec.repository.as_deref().unwrap_or_default());
        let repository = self.running.get(&key).ok_or_else(|| Undelivered::Failed("the repository is gone".into()))?;
        repository.app_token().await.map(Login::Bearer).map_err(|error| Undelivered::CredentialsRefused(error.message))
    }
}

/// From the repository's credentials, which go to no other host than its own.
fn login_of(kind: NotifierType, credentials: Option<&git::Credentials>) -> Result<Option<Login>, String> {
    let token =
        |its: &git::Credentials| its.login().map(|(user, token)| Login::Token(user.map(Into::into), token.into()));
    match credentials {
        Some(its) if its.github_app_fingerprint().is_some() && kind == NotifierType::Github => Ok(None),
        Some(its) if let Some(login) = its.bearer_token().map(|it| Login::Bearer(it.into())).or(token(its)) => {
            Ok(Some(login))
        }
        _ => Err("the repository has no token for this address; name a Secret with the key token in secretRef".into()),
    }
}
