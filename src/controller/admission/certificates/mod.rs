//! The controller's own CA, kept in a Secret, and the certificate that each replica issues itself from it.

mod authority;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use self::authority::{Authority, Step};
use super::actions::Signer;
use crate::api::keys;
use crate::controller::index::Credential;
use crate::controller::settings::Rotation;
use crate::k8s::{Cache, Guarded, Key, Notifier, WithTimeout, has_code, named, until};
use crate::protocol::crypto;

const SECRET: &str = "cmset-ca";
const RETRY: Duration = Duration::from_secs(2);

pub struct Issued {
    /// Without its values.
    secret: Secret,
    authority: Authority,
    serving: Arc<CertifiedKey>,
}

#[derive(Clone, Default)]
pub struct Certificates {
    issued: watch::Sender<Option<Arc<Issued>>>,
    pub changed: Notifier,
}

impl std::fmt::Debug for Certificates {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Certificates")
    }
}

impl Certificates {
    pub async fn issued(&self) {
        drop(self.issued.subscribe().wait_for(Option::is_some).await);
    }

    pub fn current(&self) -> Option<Arc<Issued>> {
        self.issued.borrow().clone()
    }

    pub fn signer(&self) -> Option<Signer> {
        self.current()?.signer()
    }

    pub fn acceptor(&self) -> Result<TlsAcceptor, rustls::Error> {
        let builder = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(self.clone()));
        // Neither reloaders nor the API server resume a session.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current().map(|issued| issued.serving.clone())
    }
}

impl Issued {
    fn new(secret: &Secret, host: &str) -> anyhow::Result<Self> {
        let authority = Authority::read(&Credential::from(secret.clone()).values)?;
        Ok(Self {
            secret: Secret { data: None, ..secret.clone() },
            serving: Arc::new(authority.issue(host)?),
            authority,
        })
    }

    /// Every root to trust, as PEM.
    pub fn bundle(&self) -> String {
        self.authority.bundle()
    }

    /// The one that signs, as PEM.
    pub fn root(&self) -> &str {
        self.authority.root()
    }

    /// Every replica has the CA's key and nobody else, so it serves as the key of a MAC.
    pub fn signer(&self) -> Option<Signer> {
        Signer::new(self.authority.key().as_bytes())
    }

    pub fn expires(&self) -> Timestamp {
        self.authority.expires()
    }

    /// Takes a rotation's next step if it is due, and returns when to ask again. `published` is since when this
    /// bundle has been everywhere, if it is.
    pub async fn rotate(&self, client: &Client, rotation: Rotation, published: Option<Timestamp>) -> Duration {
        let attempt = async {
            let mut secret = self.secret.clone();
            let requested = secret.annotations_mut().remove(keys::ROTATE).is_some();
            match self.authority.next_step(rotation, requested, published, Timestamp::now())? {
                Step::NotBefore(due) => return anyhow::Ok(until(due)),
                Step::To(next) => secret.string_data = Some(next.values()),
            }
            Api::namespaced(client.clone(), &secret.namespace().unwrap_or_default())
                .replace(SECRET, &PostParams::default(), &secret)
                .with_timeout()
                .await?;
            tracing::info!("took a step in rotating the CA");
            Ok(RETRY)
        };
        attempt.await.unwrap_or_else(|error| {
            tracing::warn!("cannot rotate the CA: {error:#}");
            RETRY
        })
    }
}

/// Issues this replica's certificate from the CA's Secret.
pub struct Issuer {
    pub client: Client,
    pub certificates: Certificates,
    pub namespace: String,
    pub host: String,
    pub rotation: Rotation,
}

impl Issuer {
    /// Follows the Secret, and makes one whenever there is none. The first replica to create it wins.
    pub async fn run(self) {
        let key = Key::new(&self.namespace, SECRET);
        let secrets = Cache::<Secret>::default();
        let changes = secrets.changes(None);
        let keep = async {
            secrets.filled().await;
            loop {
                let outcome = match secrets.get(&key) {
                    Some(secret) => Issued::new(&secret, &self.host).map(|issued| {
                        self.certificates.issued.send_replace(Some(Arc::new(issued)));
                        self.certificates.changed.notify_all();
                    }),
                    None => self.create().await,
                };
                if let Err(error) = outcome {
                    tracing::error!("cannot use Secret {key}: {error:#}");
                    drop(tokio::time::timeout(RETRY, changes.take()).await);
                } else {
                    changes.take().await;
                }
            }
        };
        let api = Api::<Guarded<Secret>>::namespaced(self.client.clone(), &self.namespace);
        tokio::join!(secrets.follow(api, named(SECRET), |_, _, _| {}), keep);
    }

    async fn create(&self) -> anyhow::Result<()> {
        let secret = Secret {
            metadata: ObjectMeta { name: Some(SECRET.into()), ..ObjectMeta::default() },
            string_data: Some(Authority::generate(self.rotation, Timestamp::now())?.values()),
            ..Secret::default()
        };
        let api = Api::namespaced(self.client.clone(), &self.namespace);
        match api.create(&PostParams::default(), &secret).with_timeout().await {
            Err(error) if !has_code(&error, 409) => Err(error.into()),
            _ => Ok(()),
        }
    }
}
