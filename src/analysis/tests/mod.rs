mod pages;
mod simulation;
mod verdicts;

use serde_json::{Value, json};

use crate::api::Check;

/// A check named `errors` with these fields; a `scrape` of a share unless they say otherwise.
fn check(fields: Value) -> Check {
    let mut check = json!({"name": "errors"});
    if fields["http"].is_null() && fields["prometheus"].is_null() {
        check["scrape"] = json!({"port": 80, "count": "errors", "outOf": "requests"});
    }
    json_patch::merge(&mut check, &fields);
    serde_json::from_value(check).unwrap()
}
