//! A GitHub App's login, against a server that checks it as GitHub's documentation says.

use std::sync::Arc;

use base64::prelude::*;
use jiff::{Timestamp, ToSpan};
use parking_lot::Mutex;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use serde_json::{Value, json};

use crate::support::web::{Authority, Request, Web, basic};
use crate::support::{Sandbox, eventually, run};

#[derive(Default)]
struct Host {
    /// Only the last is good.
    tokens: usize,
    minutes: i64,
}

fn is_the_apps(request: &Request, public_key: &[u8]) -> Option<bool> {
    let (message, signature) = request.header("authorization").strip_prefix("Bearer ")?.rsplit_once('.')?;
    let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, public_key);
    key.verify(message.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(message.split_once('.')?.1).ok()?).ok()?;
    let now = Timestamp::now().as_second();
    Some(
        claims["iss"] == "42" && claims["iat"].as_i64()? <= now && (now..=now + 600).contains(&claims["exp"].as_i64()?),
    )
}

#[test]
fn a_token_is_kept_until_near_its_end_or_its_revocation() {
    let (mut sandbox, authority) = (Sandbox::with_one_file(), Authority::new("Test CA"));
    let script = "cd ..; openssl genrsa -traditional -out app.pem 2048; openssl rsa -in app.pem -RSAPublicKey_out -outform DER -out app.der";
    run(sandbox.command("sh").args(["-ec", script])).success();
    let public_key = std::fs::read(sandbox.path("app.der")).unwrap();
    let host = Arc::new(Mutex::new(Host { minutes: 60, ..Host::default() }));
    let state = host.clone();
    let web = Web::start(&sandbox, Some(authority.certify("127.0.0.1")), move |request| {
        let mut host = state.lock();
        match (request.method.as_str(), request.target.strip_prefix("/api/v3")) {
            (_, None) => (request.header("authorization") != basic(&format!("x-access-token:ghs_{}", host.tokens)))
                .then(|| "401 No".into()),
            _ if is_the_apps(request, &public_key) != Some(true) => {
                Some("401 No\r\n\r\n{\"message\": \"Bad JWT\"}".into())
            }
            ("GET", Some("/repos/repo/installation")) => Some("200 OK\r\n\r\n{\"id\": 7}".into()),
            ("POST", Some("/app/installations/7/access_tokens")) => {
                host.tokens += 1;
                let token = json!({"token": format!("ghs_{}", host.tokens), "expires_at": Timestamp::now() + host.minutes.minutes()});
                Some(format!("201 Created\r\n\r\n{token}"))
            }
            _ => Some("404 No".into()),
        }
    });
    sandbox.url = format!("{}/repo", web.origin);
    let (key, ca) = (sandbox.read("app.pem").replace('\n', "\r\n"), authority.pem());
    let app = |id, more: (&str, &str)| {
        sandbox.credentials(&[("githubAppID", id), ("githubAppPrivateKey", &key), ("ca.crt", &ca), more])
    };
    sandbox.refuses(&app("41", ("githubAppInstallationID", "7")), &["AuthenticationFailed", "GitHub App", "Bad JWT"]);
    sandbox.refuses(&app("42", ("githubAppInstallationID", "8")), &["AuthenticationFailed", "404"]);
    let elsewhere = app("42", ("githubAppBaseURL", "https://localhost:1"));
    sandbox.refuses(
        &[&elsewhere[..], &["--allowed-git-hosts", "127.0.0.1"]].concat(),
        &["localhost", "--allowed-git-hosts"],
    );

    let _sync =
        sandbox.start(&[&app("42\n", ("githubAppInstallationOwner", "team"))[..], &["--interval", "20ms"]].concat());
    let push = |text| {
        sandbox.commit(&[("a", text)]);
        sandbox.wait_for("out/a", text);
        host.lock().tokens
    };
    assert_eq!([push("2"), push("3")], [1, 1]);
    *host.lock() = Host { tokens: 10, minutes: 4 };
    assert!(push("4") > 10);
    eventually("a token near its end is renewed", || host.lock().tokens > 12);
    assert!(!sandbox.read("log").contains("error"), "{}", sandbox.read("log"));
}
