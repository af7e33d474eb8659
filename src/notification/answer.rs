//! What a host's answer means for the delivery.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::api::{NotifierType, Reason};

/// GitHub asks for this much where it names no time.
const DEFAULT_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub struct Answer<'a> {
    pub status: u16,
    pub header: &'a dyn Fn(&str) -> Option<&'a str>,
    pub body: &'a [u8],
}

/// Why a host did not take a post. Each has the cause in words.
#[derive(Debug, PartialEq)]
pub enum Undelivered {
    /// The host is down, or gave an answer that is not understood.
    Failed(String),
    CredentialsRefused(String),
    /// Of the address, or only of this commit.
    NotFound(String),
    /// The host will never take this one.
    Invalid(String),
    RateLimited(Duration, String),
}

impl Undelivered {
    pub fn explain(&self) -> (Reason, &str) {
        match self {
            Self::Failed(why) | Self::NotFound(why) | Self::Invalid(why) => (Reason::DeliveryFailed, why),
            Self::CredentialsRefused(why) => (Reason::CredentialsRefused, why),
            Self::RateLimited(_, why) => (Reason::RateLimited, why),
        }
    }
}

impl Answer<'_> {
    /// `quote` makes the host's own words safe to show.
    pub fn judge(&self, kind: NotifierType, now: Timestamp, quote: &dyn Fn(&str) -> String) -> Result<(), Undelivered> {
        let words = self.words();
        let said = if words.is_empty() { String::new() } else { format!("; it says: {}", quote(&words)) };
        let why = |cure: &str| format!("the host answered HTTP {}{cure}{said}", self.status);
        let number = |name: &str| (self.header)(name).and_then(|text| text.trim().parse::<u64>().ok());
        let reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
        let reset = reset.map(|time| time.saturating_sub(now.as_second().unsigned_abs()) + 1);
        let pause =
            number("retry-after").or(reset).map(|seconds| Duration::from_secs(seconds.max(1)).min(LONGEST_PAUSE));
        let is_limited = match self.status {
            429 => true,
            403 => pause.is_some() || words.contains("rate limit"),
            _ => self.status >= 500 && pause.is_some(),
        };
        Err(match self.status {
            // Azure DevOps answers a wrong token with its login page.
            203 | 302 if kind == NotifierType::Azure => Undelivered::CredentialsRefused(why("; check the token")),
            200..300 => return Ok(()),
            // The status is running already.
            400 if kind == NotifierType::Gitlab && words.contains("Cannot transition status") => return Ok(()),
            _ if is_limited => {
                let pause = pause.unwrap_or(DEFAULT_PAUSE);
                Undelivered::RateLimited(pause, why(", and asks for a pause"))
            }
            401 | 403 if kind.posts_statuses() => {
                Undelivered::CredentialsRefused(why("; give a token that may write commit statuses"))
            }
            401 | 403 => Undelivered::CredentialsRefused(why("; check the Secret")),
            404 | 410 => Undelivered::NotFound(why("; check the address, and that the token may see it")),
            300..400 => Undelivered::Failed(why("; no redirect is followed, so give the address that it leads to")),
            400 | 413 | 422 => Undelivered::Invalid(why(", so this one was given up")),
            _ => Undelivered::Failed(why("")),
        })
    }

    /// The `message` of a JSON answer, or the one word that Slack answers with. No other text is shown to tenants.
    fn words(&self) -> String {
        let json: Value = serde_json::from_slice(self.body).unwrap_or_default();
        let message = [&json["message"], &json["error"]["message"], &json["errors"][0]["message"]];
        let is_word = self.body.iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'_');
        let word = || str::from_utf8(self.body).ok().filter(|_| is_word);
        message.into_iter().find_map(Value::as_str).or_else(word).unwrap_or_default().to_owned()
    }
}
