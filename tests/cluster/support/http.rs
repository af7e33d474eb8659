//! Requests to pods and Services, each on a new connection.

use std::time::Duration;

use super::Repeater;

fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(Duration::from_secs(10))).build().into()
}

/// The body of a 200, without its last newline.
pub fn get(url: &str) -> Result<String, String> {
    let mut response = agent().get(url).call().map_err(|error| error.to_string())?;
    let body = response.body_mut().read_to_string().map_err(|error| error.to_string())?;
    if response.status() == 200 { Ok(body.trim_end().to_owned()) } else { Err(response.status().to_string()) }
}

pub fn post(url: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let request = headers.iter().fold(agent().post(url), |request, (name, value)| request.header(*name, *value));
    let mut response = request.send(body).unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

/// Waits until the URL answers. An attempt from before kube-proxy knew the Service stays on record for two
/// minutes. A later request that got the same source port would follow it, and fail with "No route to host".
pub fn await_service(url: &str) {
    super::eventually(&format!("{url} to answer"), || get(url));
    let service = format!("--reply-src={}", url::Url::parse(url).unwrap().host_str().unwrap());
    super::node::forget_unanswered_connections(&[&service]);
}

/// Steady requests, up to 50 a second.
pub struct Traffic(Repeater<Result<String, String>>);

impl Traffic {
    /// Starts once the URL answers.
    pub fn start(url: String) -> Self {
        await_service(&url);
        Self(Repeater::start(20, move || get(&url).map_err(|error| format!("{}: {error}", jiff::Timestamp::now()))))
    }

    /// No request may have failed, and the traffic must have spanned all of `answers`.
    #[track_caller]
    pub fn assert_unbroken(self, answers: &[&str]) {
        let bodies = self.0.successes("requests");
        for answer in answers {
            assert!(bodies.iter().any(|body| body == answer), "no request was answered with {answer:?}");
        }
    }
}
