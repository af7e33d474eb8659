//! A GitHub App's login: its key signs a short-lived JWT, which is traded for an installation's token.

use std::path::Path;

use base64::prelude::*;
use jiff::{SignedDuration, Timestamp};
use ring::signature::RSA_PKCS1_SHA256;
use serde_json::{Value, json};

use super::connection::Connection;
use super::curl::Request;
use crate::api::SourceReason::{AuthenticationFailed, FetchFailed};
use crate::api::{Pause, SourceError};
use crate::git::address::Server;
use crate::git::credentials::{GithubApp, refuse};
use crate::git::{Fault, Remote, program};

/// A token is renewed this long before it would end in the middle of the longest fetch.
const MARGIN: SignedDuration = SignedDuration::from_mins(5);
const MAX_ANSWER: u64 = 1 << 20;

/// The last token, kept from one fetch to the next.
#[derive(Default)]
pub struct Tokens(Option<Token>);

struct Token {
    remote: Remote,
    text: String,
    ends: Timestamp,
}

impl Tokens {
    /// The token for GitHub's API, if the remote logs in as an App.
    pub fn of_app(&mut self, remote: &Remote, server: &Server, home: &Path) -> Result<Option<String>, Fault> {
        self.with(remote, server, home, |_| Ok(()))?;
        Ok(self.0.as_ref().filter(|token| token.remote == *remote).map(|token| token.text.clone()))
    }

    /// Does `work` on a connection to the remote's server.
    pub fn with<'a, T>(
        &mut self,
        remote: &'a Remote,
        server: &Server,
        home: &Path,
        mut work: impl FnMut(Connection<'a>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        program::require_git()?;
        let plain = Connection::new(remote, server, home, None);
        plain.check_allowed()?;
        let Some(app) = &remote.credentials.github_app else { return work(plain) };
        let needed_until = Timestamp::now().saturating_add(MARGIN).and_then(|it| it.saturating_add(remote.timeout));
        let kept = self.0.take().filter(|it| it.remote == *remote && needed_until.is_ok_and(|until| until < it.ends));
        if let Some(token) = kept {
            match work(Connection::new(remote, server, home, Some(&token.text))) {
                // It may have been revoked.
                Err(Fault::Source(error)) if error.pause == Some(Pause::Login) => {}
                outcome => return (outcome, self.0 = Some(token)).0,
            }
        }
        let token = self.0.insert(issue(&plain, app).map_err(|fault| match fault {
            Fault::Source(error) => {
                SourceError { message: format!("the GitHub App gets no token: {error}"), ..error }.into()
            }
            other => other,
        })?);
        work(Connection::new(remote, server, home, Some(&token.text)))
    }
}

fn issue(connection: &Connection<'_>, app: &GithubApp) -> Result<Token, Fault> {
    let server = &connection.origin;
    if !server.is_https() && app.base_url.is_none() {
        return Err(refuse("an App logs in over HTTPS only; use the repository's https URL").into());
    }
    // A host that is allowed vouches for its own API.
    let own_api =
        (server.host == "github.com" || server.host.ends_with(".ghe.com")).then(|| format!("api.{}", server.host));
    let usual = own_api.as_ref().map_or_else(|| format!("{}/api/v3", server.root()), |host| format!("https://{host}"));
    let base = app.base_url.as_deref().unwrap_or(&usual).trim_end_matches('/');
    let jwt = sign(app, Timestamp::now())?;
    let mut connection = connection.clone();
    connection.secrets.push(jwt.clone());
    let call = |path: String, body: Option<String>| {
        let headers = [("Authorization", format!("Bearer {jwt}")), ("Accept", "application/vnd.github+json".into())];
        let headers = headers.map(|(name, value)| (name.to_owned(), value)).into();
        let response = connection.request(
            Request { url: format!("{base}{path}"), headers, body, max_size: MAX_ANSWER },
            own_api.as_deref(),
        )?;
        if let status @ (401 | 404) = response.head.status {
            let said: Value = serde_json::from_slice(&response.body).unwrap_or_default();
            let (server, words) = (response.server, connection.quote(said["message"].as_str().unwrap_or("nothing")));
            let message =
                format!("{server} answered HTTP {status}; check the App's ID, installation and key; it says: {words}");
            return Err(SourceError { pause: Some(Pause::Login), ..AuthenticationFailed.because(message) }.into());
        }
        Ok::<Value, Fault>(serde_json::from_slice(&connection.body_of(response)?).unwrap_or_default())
    };
    let installation = match &app.installation {
        Some(id) => id.clone(),
        None => call(
            format!("/repos/{}/installation", server.path().trim_matches('/').trim_end_matches(".git")),
            None,
        )?["id"]
            .as_u64()
            .unwrap_or_default()
            .to_string(),
    };
    let answer = call(format!("/app/installations/{installation}/access_tokens"), Some("{}".into()))?;
    let text = answer["token"].as_str().filter(|token| !token.is_empty());
    let (text, ends) = text
        .zip(answer["expires_at"].as_str().and_then(|time| time.parse().ok()))
        .ok_or_else(|| FetchFailed.because("the answer is not GitHub's; check githubAppBaseURL"))?;
    Ok(Token { remote: connection.remote.clone(), text: text.to_owned(), ends })
}

fn sign(app: &GithubApp, now: Timestamp) -> Result<String, SourceError> {
    // GitHub takes none that lasts over ten minutes, and its clock may be a little behind or ahead.
    let claims = json!({"iss": app.id, "iat": now.as_second() - 60, "exp": now.as_second() + 480});
    let parts =
        [json!({"alg": "RS256", "typ": "JWT"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let (message, key) = (parts.join("."), app.key()?);
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), message.as_bytes(), &mut signature)
        .map_err(|_| refuse("githubAppPrivateKey cannot sign"))?;
    Ok(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
