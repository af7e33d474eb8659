//! The text of a query, and of Prometheus' answer to it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::revision::one_line;

const PODS: [&str; 2] = ["${pods}", "$pods"];
const WINDOW: [&str; 2] = ["${window}", "$window"];
const MAX_ERROR: usize = 300;

pub fn compares_pods(query: &str) -> bool {
    PODS.iter().any(|variable| query.contains(variable))
}

/// A slip with the variables, which would only ever give no result.
pub fn query_flaw(query: &str) -> Option<&'static str> {
    let bare: String = query.split_whitespace().collect();
    if PODS.iter().any(|variable| ['"', '\'', '`'].iter().any(|quote| bare.contains(&format!("={quote}{variable}")))) {
        return Some(r#"$pods is a regex, so write pod=~"$pods""#);
    }
    let rest = fill_query(query, &[], Duration::ZERO);
    let is_name =
        |text: &str| text.trim_start_matches('{').starts_with(|it: char| it.is_ascii_alphabetic() || it == '_');
    // A regex's named groups are written the same way.
    (rest.split('$').skip(1).any(is_name) && !query.contains("(?P<"))
        .then_some("a query may use only $pods and $window")
}

/// Puts in `$pods` and `$window`.
pub fn fill_query(query: &str, pods: &[String], window: Duration) -> String {
    // These two mean the same in each of PromQL's three kinds of quotes, which a backslash does not.
    let escape = |letter: char| match letter {
        '.' => "[.]".to_owned(),
        '-' | '0'..='9' | 'a'..='z' => letter.to_string(),
        _ => "[^-.0-9a-z]".to_owned(),
    };
    let names: Vec<String> = pods.iter().map(|name| name.chars().map(escape).collect()).collect();
    let (pods, window) = (format!("(?:{})", names.join("|")), format!("{}s", window.as_secs().max(1)));
    let values = WINDOW.iter().map(|variable| (variable, &window)).chain(PODS.iter().map(|variable| (variable, &pods)));
    values.fold(query.to_owned(), |query, (variable, value)| query.replace(variable, value))
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Body {
    Success { data: Data },
    Error { error: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    result_type: String,
    #[serde(default)]
    result: Value,
}

/// The one number in an answer of `/api/v1/query`; `None` if it has no series, or NaN. Of any other server's answer
/// only the status is told, so that a check cannot be used to read pages.
pub fn read_answer(status: u16, body: &[u8]) -> Result<Option<f64>, String> {
    let Data { result_type, result } = match serde_json::from_slice(body) {
        Ok(Body::Success { data }) => data,
        Ok(Body::Error { error }) => {
            return Err(format!("Prometheus refuses the query: {}", one_line(&error, MAX_ERROR)));
        }
        Err(_) if matches!(status, 401 | 403) => return Err(format!("Prometheus answers {status}; check secretRef")),
        Err(_) => return Err(format!("the server answers {status}, and not as Prometheus does; check the url")),
    };
    let sample = match (result_type.as_str(), result.as_array().map_or(&[][..], Vec::as_slice)) {
        ("scalar", _) => &result,
        ("vector", []) => return Ok(None),
        ("vector", [series]) => &series["value"],
        ("vector", _) => return Err("the query gives several results; make them one, as with sum(…) or max(…)".into()),
        _ => return Err("the query gives a range or a string; make it one number, as with sum(rate(…))".into()),
    };
    match sample[1].as_str().and_then(|text| text.parse::<f64>().ok()) {
        Some(number) => Ok(Some(number).filter(|number| !number.is_nan())),
        None => Err("the query's result is no number; for a native histogram, use histogram_quantile(…)".into()),
    }
}
