//! Checks a pod's service account token against the API server's public keys. No I/O.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents,
    UnparsedPublicKey,
};
use serde::Deserialize;

use crate::k8s::Key;
use crate::protocol::AUDIENCE;

/// The pod that a token is bound to.
#[derive(Clone, Debug, PartialEq)]
pub struct BoundPod {
    pub key: Key,
    pub uid: String,
}

/// What `/openid/v1/jwks` answers.
#[derive(Default, Deserialize)]
pub struct PublicKeys {
    keys: Vec<PublicKey>,
}

/// The key decides the algorithm, and a token's header is not read.
#[derive(Deserialize)]
#[serde(tag = "alg")]
enum PublicKey {
    RS256 {
        n: String,
        e: String,
    },
    ES256 {
        x: String,
        y: String,
    },
    ES384 {
        x: String,
        y: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Claims {
    aud: Vec<String>,
    nbf: i64,
    exp: i64,
    #[serde(rename = "kubernetes.io")]
    kubernetes: Binding,
}

#[derive(Deserialize)]
struct Binding {
    namespace: String,
    pod: Reference,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    uid: String,
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text).ok()
}

impl PublicKey {
    fn verify(&self, message: &[u8], signature: &[u8]) -> Option<()> {
        const UNCOMPRESSED: u8 = 4;
        let (algorithm, x, y) = match self {
            Self::RS256 { n, e } => {
                let key = RsaPublicKeyComponents { n: decode(n)?, e: decode(e)? };
                return key.verify(&RSA_PKCS1_2048_8192_SHA256, message, signature).ok();
            }
            Self::ES256 { x, y } => (&ECDSA_P256_SHA256_FIXED, x, y),
            Self::ES384 { x, y } => (&ECDSA_P384_SHA384_FIXED, x, y),
            Self::Other => return None,
        };
        UnparsedPublicKey::new(algorithm, [vec![UNCOMPRESSED], decode(x)?, decode(y)?].concat())
            .verify(message, signature)
            .ok()
    }
}

impl PublicKeys {
    /// `None` if these keys and this clock do not prove it. The pod may be gone all the same.
    pub fn bound_pod(&self, token: &str, now: Timestamp) -> Option<BoundPod> {
        let (signed, signature) = token.rsplit_once('.')?;
        let signature = decode(signature)?;
        self.keys.iter().find_map(|key| key.verify(signed.as_bytes(), &signature))?;
        let Claims { aud, nbf, exp, kubernetes } = serde_json::from_slice(&decode(signed.split_once('.')?.1)?).ok()?;
        let is_valid = aud.iter().any(|audience| audience == AUDIENCE) && (nbf..exp).contains(&now.as_second());
        is_valid
            .then(|| BoundPod { key: Key::new(&kubernetes.namespace, &kubernetes.pod.name), uid: kubernetes.pod.uid })
    }
}

#[cfg(test)]
mod tests {
    use ring::rand::SystemRandom;
    use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as SIGNING, EcdsaKeyPair, KeyPair};
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::controller::samples::{key, object};

    fn encode(bytes: impl AsRef<[u8]>) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    fn new_key() -> EcdsaKeyPair {
        let random = SystemRandom::new();
        EcdsaKeyPair::from_pkcs8(&SIGNING, EcdsaKeyPair::generate_pkcs8(&SIGNING, &random).unwrap().as_ref(), &random)
            .unwrap()
    }

    fn token(key: &EcdsaKeyPair, changes: Value) -> String {
        let binding = json!({"namespace": "shop", "pod": {"name": "web-0", "uid": "1"}});
        let claims: Value =
            object(json!({"aud": [AUDIENCE], "nbf": 100, "exp": 200, "kubernetes.io": binding}), changes);
        let signed = format!("{}.{}", encode(r#"{"alg":"ES256"}"#), encode(claims.to_string()));
        format!("{signed}.{}", encode(key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }

    #[test]
    fn only_a_current_token_of_this_audience_signed_by_the_api_server_names_a_pod() {
        let own = new_key();
        let (x, y) = own.public_key().as_ref()[1..].split_at(32);
        let keys = json!({"keys": [{"alg": "ES512"}, {"alg": "ES256", "x": encode(x), "y": encode(y)}]});
        let keys: PublicKeys = from_value(keys).unwrap();
        let named = |token: &str| keys.bound_pod(token, Timestamp::from_second(150).unwrap());
        let good = token(&own, json!({}));
        assert_eq!(named(&good), Some(BoundPod { key: key("web-0"), uid: "1".into() }));

        let of_another = token(&own, json!({"kubernetes.io": {"namespace": "bank"}}));
        let (claims, signature) = (of_another.rsplit_once('.').unwrap().0, good.rsplit_once('.').unwrap().1);
        for bad in [
            token(&new_key(), json!({})),
            format!("{claims}.{signature}"),
            format!("{claims}."),
            token(&own, json!({"exp": 150})),
            token(&own, json!({"exp": null})),
            token(&own, json!({"nbf": 151})),
            token(&own, json!({"aud": ["https://kubernetes.default.svc"]})),
            token(&own, json!({"kubernetes.io": {"pod": null}})),
            "..".into(),
        ] {
            assert_eq!(named(&bad), None, "{bad}");
        }
    }
}
