//! How git hosts prove that a hook is theirs. Each signs the body as it is sent, except that Gitea and Forgejo
//! sign the JSON inside a form.

use axum::http::HeaderMap;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::form::Payload;

/// Headers with the hex HMAC-SHA256 of the body, and the prefix of each: GitHub, Bitbucket, Gitea, Forgejo.
const HMAC_HEADERS: [(&str, &str); 4] = [
    ("x-hub-signature-256", "sha256="),
    ("x-hub-signature", "sha256="),
    ("x-gitea-signature", ""),
    ("x-forgejo-signature", ""),
];
/// Headers with the secret as it is: GitLab's, and one for hosts that send any fixed header, such as Azure DevOps.
const TOKEN_HEADERS: [&str; 2] = ["x-gitlab-token", "x-cmset-token"];
/// GitLab's signing token follows Standard Webhooks: this prefix, and the key in base64.
const SIGNING_PREFIX: &[u8] = b"whsec_";
const FORM_TYPE: &str = "application/x-www-form-urlencoded";

/// A MAC under way, and the signatures that claim to be its result.
type Claimed = (Hmac<Sha256>, Vec<Vec<u8>>);

pub struct Verifier {
    /// Of the body as it is sent.
    macs: Vec<Claimed>,
    /// Of the decoded payload, if the body is a form.
    form: Option<(Payload, Claimed)>,
    has_token: bool,
}

impl Verifier {
    pub fn new(secret: &[u8], headers: &HeaderMap) -> Self {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let mut macs = Vec::new();

        let claims =
            HMAC_HEADERS.iter().filter_map(|(name, prefix)| hex::decode(header(name)?.strip_prefix(prefix)?).ok());
        macs.extend(Hmac::new_from_slice(secret).ok().map(|mac| (mac, claims.collect())));
        let media_type = header("content-type").and_then(|value| value.split(';').next()).unwrap_or_default();
        let is_form = media_type.trim().eq_ignore_ascii_case(FORM_TYPE);
        let form = macs.first().filter(|_| is_form).cloned().map(|claimed| (Payload::START, claimed));

        if let [Some(id), Some(time), Some(signatures)] =
            ["webhook-id", "webhook-timestamp", "webhook-signature"].map(header)
        {
            let key = secret.strip_prefix(SIGNING_PREFIX).and_then(|key| STANDARD.decode(key).ok());
            let claims =
                signatures.split(' ').filter_map(|signature| STANDARD.decode(signature.strip_prefix("v1,")?).ok());
            let mac = Hmac::new_from_slice(key.as_deref().unwrap_or(secret)).ok();
            macs.extend(mac.map(|mac| (mac.chain_update(format!("{id}.{time}.")), claims.collect())));
        }

        // Comparing hashes hides the secret's length too.
        let is_secret =
            |token: &[u8]| -> bool { Sha256::digest(token).as_slice().ct_eq(Sha256::digest(secret).as_slice()).into() };
        let sent = TOKEN_HEADERS.iter().filter_map(|name| Some(headers.get(*name)?.as_bytes().to_vec()));
        let tokens = sent.chain(header("authorization").and_then(password));
        Self { macs, form, has_token: tokens.fold(false, |any, token| any | is_secret(&token)) }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.macs.iter_mut().for_each(|(mac, _)| mac.update(bytes));
        if let Some((payload, (mac, _))) = &mut self.form {
            mac.update(&payload.decode(bytes));
        }
    }

    pub fn is_authentic(&self) -> bool {
        let form = self.form.iter().filter(|(payload, _)| payload.is_whole()).map(|(_, claimed)| claimed);
        let verdicts = self
            .macs
            .iter()
            .chain(form)
            .flat_map(|(mac, claims)| claims.iter().map(|claim| mac.clone().verify_slice(claim).is_ok()));
        verdicts.fold(self.has_token, |any, verdict| any | verdict)
    }
}

/// Of Basic authentication, whoever the user is.
fn password(authorization: &str) -> Option<Vec<u8>> {
    let (_, login) = authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    STANDARD.decode(login.trim()).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(secret: &str, headers: &[(&'static str, &str)], body: &str) -> bool {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let verdicts = [1, 2, 3, 1000].map(|size| {
            let mut verifier = Verifier::new(secret.as_bytes(), &headers);
            body.as_bytes().chunks(size).for_each(|chunk| verifier.update(chunk));
            verifier.is_authentic()
        });
        assert_eq!(verdicts, [verdicts[0]; 4], "the verdict depends on where chunks end");
        verdicts[0]
    }

    // printf 'payload=%%7B%%7D' | openssl dgst -sha256 -hmac s3cret
    const MAC: &str = "b7171c5ffb73c8d79ff2fac93db3b7ec3c39cea7737b329851bc163303313104";
    const BODY: &str = "payload=%7B%7D";

    // printf %s "$JSON" | openssl dgst -sha256 -hmac s3cret
    const JSON_MAC: &str = "1aef686787d58b67644b3deb61a35728c6df44ca5abe9c7ed73d19e328b2d68c";
    const JSON: &str = r#"{"a": "1+é 100%"}"#;
    const JSON_AS_FORM: &str = "payload=%7B%22a%22%3A+%221%2B%C3%A9+100%25%22%7D";
    const FORM: (&str, &str) = ("content-type", FORM_TYPE);

    #[test]
    fn each_hosts_signature_holds_only_for_its_secret_and_body() {
        let prefixed = format!("sha256={JSON_MAC}");
        for header in [
            ("x-hub-signature-256", prefixed.as_str()),
            ("x-hub-signature", &prefixed),
            ("x-gitea-signature", JSON_MAC),
            ("x-forgejo-signature", JSON_MAC),
        ] {
            assert!(accepts("s3cret", &[header], JSON), "{header:?}");
            assert!(!accepts("other", &[header], JSON) && !accepts("s3cret", &[header], "{}"), "{header:?}");
        }
    }

    #[test]
    fn github_signs_a_form_as_it_is_sent() {
        assert!(accepts("s3cret", &[FORM, ("x-hub-signature-256", &format!("sha256={MAC}"))], BODY));
    }

    #[test]
    fn gitea_and_forgejo_sign_the_json_inside_a_form() {
        for signature in [("x-gitea-signature", JSON_MAC), ("x-forgejo-signature", JSON_MAC)] {
            let with_charset = ("content-type", "Application/X-WWW-Form-Urlencoded; charset=utf-8");
            assert!(accepts("s3cret", &[FORM, signature], JSON_AS_FORM));
            assert!(accepts("s3cret", &[with_charset, signature], JSON_AS_FORM));
            assert!(!accepts("other", &[FORM, signature], JSON_AS_FORM));
            assert!(!accepts("s3cret", &[signature], JSON_AS_FORM));
            assert!(!accepts("s3cret", &[FORM, signature], &JSON_AS_FORM.replace("payload", "paylaod")));
            for tail in ["%", "%7", "%zz", "%é", "&a=b"] {
                assert!(!accepts("s3cret", &[FORM, signature], &format!("{JSON_AS_FORM}{tail}")), "{tail}");
            }
        }
    }

    #[test]
    fn gitlabs_secret_token_and_signing_token_both_work() {
        assert!(accepts("s3cret", &[("x-gitlab-token", "s3cret")], BODY));
        assert!(!accepts("s3cret", &[("x-gitlab-token", "s3cre")], BODY));
        // printf 'id.1.payload=%%7B%%7D' | openssl dgst -sha256 -hmac s3cret -binary | base64
        let signed = |time| {
            [
                ("webhook-id", "id"),
                ("webhook-timestamp", time),
                ("webhook-signature", "v1,AAAA v1,ULEGeWXJ7Kgt3tM6ZFY52bsaRW8mP35f/D/iRi9LLNc="),
            ]
        };
        assert!(accepts("whsec_czNjcmV0", &signed("1"), BODY));
        assert!(!accepts("whsec_czNjcmV0", &signed("2"), BODY));
    }

    #[test]
    fn azure_devops_sends_the_secret_as_a_password_or_in_a_header() {
        let basic = |login: &str| format!("Basic {}", STANDARD.encode(login));
        for (login, is_accepted) in [("ado:s3:cret", true), (":s3:cret", true), ("ado:s3", false), ("s3:cret", false)] {
            assert_eq!(accepts("s3:cret", &[("authorization", &basic(login))], BODY), is_accepted, "{login}");
        }
        assert!(accepts("s3cret", &[("x-cmset-token", "s3cret")], BODY));
        assert!(!accepts("s3cret", &[("x-cmset-token", "")], BODY));
    }

    #[test]
    fn no_signature_and_a_cut_one_are_refused() {
        for headers in [
            &[][..],
            &[("x-gitea-signature", "")],
            &[("x-gitea-signature", &MAC[..32])],
            &[("x-hub-signature", "sha1=00")],
        ] {
            assert!(!accepts("s3cret", headers, BODY), "{headers:?}");
        }
    }
}
