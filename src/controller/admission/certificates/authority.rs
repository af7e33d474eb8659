//! The CA as its Secret stores it, and its rotation: a new root is trusted well before it signs, and the old one
//! well after.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context as _;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;

use crate::controller::settings::Rotation;
use crate::protocol::crypto;

/// For nodes whose clocks are behind.
const BACKDATING: time::Duration = time::Duration::days(1);

/// No `Debug`: it holds a private key.
#[derive(Clone, PartialEq)]
struct Root {
    certificate: String,
    key: String,
    expires: Timestamp,
}

#[derive(Clone, PartialEq)]
pub struct Authority {
    signing: Root,
    next: Option<Root>,
    /// The certificate of the root before.
    previous: Option<String>,
}

pub enum Step {
    To(Box<Authority>),
    NotBefore(Timestamp),
}

/// Not rcgen's default, P-384: its handshakes cost many times as much, and a new owner has one with every pod.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

fn params(common_name: &str, expires: Timestamp) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = time::OffsetDateTime::now_utc() - BACKDATING;
    params.not_after = time::OffsetDateTime::from_unix_timestamp(expires.as_second())?;
    Ok(params)
}

impl Root {
    /// The name tells two roots apart.
    fn params(expires: Timestamp) -> anyhow::Result<CertificateParams> {
        let mut params = params(&format!("cmset CA until {expires}"), expires)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(params)
    }

    fn generate(lifetime: Duration, now: Timestamp) -> anyhow::Result<Self> {
        let (key, expires) = (new_key()?, now.checked_add(lifetime)?);
        Ok(Self { certificate: Self::params(expires)?.self_signed(&key)?.pem(), key: key.serialize_pem(), expires })
    }

    fn read(values: &BTreeMap<String, Vec<u8>>, name: &str) -> Option<Self> {
        let text = |suffix: &str| String::from_utf8(values.get(&format!("{name}.{suffix}"))?.clone()).ok();
        Some(Self { certificate: text("crt")?, key: text("key")?, expires: text("expires")?.parse().ok()? })
    }

    fn values(&self, name: &str) -> [(String, String); 3] {
        let parts =
            [("crt", self.certificate.clone()), ("key", self.key.clone()), ("expires", self.expires.to_string())];
        parts.map(|(suffix, value)| (format!("{name}.{suffix}"), value))
    }
}

impl Authority {
    pub fn generate(rotation: Rotation, now: Timestamp) -> anyhow::Result<Self> {
        Ok(Self { signing: Root::generate(rotation.ca_lifetime.0, now)?, next: None, previous: None })
    }

    pub fn read(values: &BTreeMap<String, Vec<u8>>) -> anyhow::Result<Self> {
        Ok(Self {
            signing: Root::read(values, "ca").context("it is damaged; delete it, and the controller makes another")?,
            next: Root::read(values, "next"),
            previous: values.get("previous.crt").map(|pem| String::from_utf8_lossy(pem).into_owned()),
        })
    }

    pub fn values(&self) -> BTreeMap<String, String> {
        let next = self.next.iter().flat_map(|next| next.values("next"));
        let previous = self.previous.iter().map(|pem| ("previous.crt".to_owned(), pem.clone()));
        self.signing.values("ca").into_iter().chain(next).chain(previous).collect()
    }

    /// Every root to trust, as PEM.
    pub fn bundle(&self) -> String {
        let roots =
            [Some(&self.signing.certificate), self.next.as_ref().map(|next| &next.certificate), self.previous.as_ref()];
        roots.into_iter().flatten().map(String::as_str).collect()
    }

    pub fn root(&self) -> &str {
        &self.signing.certificate
    }

    pub fn key(&self) -> &str {
        &self.signing.key
    }

    pub fn expires(&self) -> Timestamp {
        self.signing.expires
    }

    /// A certificate for `host`, whose key never leaves this process.
    pub fn issue(&self, host: &str) -> anyhow::Result<CertifiedKey> {
        let issuer = Issuer::new(Root::params(self.expires())?, KeyPair::from_pem(&self.signing.key)?);
        let mut params = params("cmset controller", self.expires())?;
        params.subject_alt_names = vec![rcgen::SanType::DnsName(host.try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let chain = vec![params.signed_by(&key, &issuer)?.der().clone()];
        Ok(CertifiedKey::from_der(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()), &crypto())?)
    }

    /// The next step of a rotation. `published` is since when this bundle has been everywhere, if it is.
    pub fn next_step(
        &self,
        rotation: Rotation,
        requested: bool,
        published: Option<Timestamp>,
        now: Timestamp,
    ) -> anyhow::Result<Step> {
        let overlap = rotation.ca_overlap.0;
        // A namespace that cannot be written must not keep the old root until it expires.
        let last_chance = self.expires().checked_sub(overlap)?;
        let settled = published.map(|since| since.checked_add(overlap)).transpose()?;
        let renewal = self.expires().checked_sub(rotation.ca_lifetime.0 / 3)?;
        let due = match (&self.next, &self.previous) {
            (Some(_), _) => settled.map_or(last_chance, |settled| settled.min(last_chance)),
            _ if requested => now,
            (None, Some(_)) => settled.unwrap_or(renewal),
            (None, None) => renewal,
        };
        if now < due {
            return Ok(Step::NotBefore(due));
        }
        Ok(Step::To(Box::new(match self.next.clone() {
            Some(next) => Self { signing: next, next: None, previous: Some(self.signing.certificate.clone()) },
            None if self.previous.is_some() && !requested => Self { previous: None, ..self.clone() },
            None => Self { next: Some(Root::generate(rotation.ca_lifetime.0, now)?), ..self.clone() },
        })))
    }
}

#[cfg(test)]
mod tests {
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, UnixTime};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const ROTATION: Rotation =
        Rotation { ca_lifetime: crate::api::Duration::from_secs(90 * 3600), ca_overlap: crate::api::Duration(HOUR) };

    fn trusts(client: &Authority, server: &Authority) -> bool {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(client.bundle().as_bytes()).flatten());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), crypto()).build().unwrap();
        let leaf = server.issue("cmset.test").unwrap();
        verifier.verify_server_cert(&leaf.cert[0], &[], &"cmset.test".try_into().unwrap(), &[], UnixTime::now()).is_ok()
    }

    /// Waits for the next step; returns it as read back from its Secret, and the hours that it took.
    fn next(authority: &Authority, published: bool, now: &mut Timestamp) -> (Authority, i64) {
        let since = *now;
        loop {
            match authority.next_step(ROTATION, false, published.then_some(since), *now).unwrap() {
                Step::NotBefore(due) => *now = due,
                Step::To(next) => {
                    let values = next.values().into_iter().map(|(key, value)| (key, value.into_bytes())).collect();
                    return (Authority::read(&values).unwrap(), now.duration_since(since).as_hours());
                }
            }
        }
    }

    #[test]
    fn a_client_one_step_behind_or_ahead_always_trusts_the_server() {
        let mut now = Timestamp::now();
        let first = Authority::generate(ROTATION, now).unwrap();
        let mut current = first.clone();
        for expected_hours in [60, 1, 1] {
            let (following, hours) = next(&current, true, &mut now);
            assert_eq!(hours, expected_hours);
            assert!(trusts(&current, &following) && trusts(&following, &current));
            current = following;
        }
        assert!(!trusts(&current, &first) && !trusts(&first, &current));
    }

    #[test]
    fn new_keys_are_p256_and_a_stored_p384_root_still_signs() {
        let mut authority = Authority::generate(ROTATION, Timestamp::now()).unwrap();
        assert_eq!(KeyPair::from_pem(&authority.signing.key).unwrap().algorithm(), &PKCS_ECDSA_P256_SHA256);
        let serving = authority.issue("cmset.test").unwrap().key;
        assert!(serving.choose_scheme(&[rustls::SignatureScheme::ECDSA_NISTP256_SHA256]).is_some());

        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
        authority.signing.certificate = Root::params(authority.expires()).unwrap().self_signed(&key).unwrap().pem();
        authority.signing.key = key.serialize_pem();
        assert!(trusts(&authority, &authority));
    }

    #[test]
    fn an_unpublished_root_signs_only_when_the_old_one_is_about_to_expire() {
        let mut now = Timestamp::now();
        let (announced, _) = next(&Authority::generate(ROTATION, now).unwrap(), true, &mut now);
        assert_eq!(next(&announced, false, &mut now).1, 29);
    }

    #[test]
    fn every_root_is_trusted_ahead_also_while_one_namespace_cannot_be_written() {
        let mut now = Timestamp::now();
        let mut current = Authority::generate(ROTATION, now).unwrap();
        let mut hours_ahead = Vec::new();
        while hours_ahead.len() < 3 {
            let (following, hours) = next(&current, false, &mut now);
            if following.root() != current.root() {
                hours_ahead.push(hours);
            }
            current = following;
        }
        assert_eq!(hours_ahead, [29; 3]);
    }
}
