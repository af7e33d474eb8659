//! The reloader's TLS clients.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::kx_group::X25519;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme, WantsVerifier,
};
use tokio_rustls::TlsConnector;

use crate::protocol::crypto;

fn builder(provider: Arc<CryptoProvider>) -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Error> {
    ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()
}

/// For the controller.
pub fn trusting(pem: &[u8]) -> anyhow::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    anyhow::ensure!(!roots.is_empty(), "the CA file holds no certificate");
    // A rustls server picks P-384 if it is offered, which takes longer than all the rest of a reloader's connection.
    let provider = CryptoProvider { kx_groups: vec![X25519], ..Arc::unwrap_or_clone(crypto()) };
    Ok(Arc::new(builder(provider.into())?.with_root_certificates(roots).with_no_client_auth()).into())
}

/// For the app on localhost, whose certificate names its Service and comes from a CA that the reloader does not know.
pub fn for_localhost() -> Result<TlsConnector, Error> {
    let verifier = Arc::new(AnyCertificate(crypto().signature_verification_algorithms));
    Ok(Arc::new(builder(crypto())?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()).into())
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::PrivateKeyDer;
    use rustls::{HandshakeKind, NamedGroup, ServerConfig};
    use tokio_rustls::TlsAcceptor;

    use super::*;

    #[tokio::test]
    async fn the_handshake_with_the_controller_uses_x25519_and_needs_no_retry() {
        let issued = rcgen::generate_simple_self_signed(["cmset.test".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
        let server = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions().unwrap();
        let server = server.with_no_client_auth().with_single_cert(vec![issued.cert.der().clone()], key).unwrap();
        let (near, far) = tokio::io::duplex(1 << 16);
        let connecting =
            trusting(issued.cert.pem().as_bytes()).unwrap().connect("cmset.test".try_into().unwrap(), near);
        let (client, _) = tokio::try_join!(connecting, TlsAcceptor::from(Arc::new(server)).accept(far)).unwrap();
        let connection = client.get_ref().1;
        assert_eq!(connection.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519);
        assert_eq!(connection.handshake_kind(), Some(HandshakeKind::Full));
    }
}
