//! Label selectors, with the bounds and rules that Kubernetes' own type lacks in a custom resource.

use std::collections::BTreeMap;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Labels = BTreeMap<String, String>;

pub(super) const LABEL_KEY: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const LABEL_VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

/// Selects pods by their labels. Every part must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new(
    "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)"
).message("must not be empty; give matchLabels or matchExpressions"))]
#[serde(rename_all = "camelCase")]
pub struct Selector {
    /// Labels that a pod must have, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 16,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE}
    ))]
    pub match_labels: Labels,
    /// Further requirements on labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub match_expressions: Vec<Requirement>,
}

/// Selects sets by their labels. An empty one selects all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct SetSelector {
    /// Labels that a set must have, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub match_labels: Labels,
    /// Further requirements on labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)")
    .message("In and NotIn need values; Exists and DoesNotExist take none"))]
pub struct Requirement {
    /// The label's key.
    #[schemars(length(max = 317), pattern(LABEL_KEY))]
    pub key: String,
    /// How the label relates to `values`.
    pub operator: Operator,
    /// The values for `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 63), pattern(LABEL_VALUE)))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    /// An empty selector matches nothing, should one ever get past the API server.
    pub fn matches(&self, labels: &Labels) -> bool {
        !(self.match_labels.is_empty() && self.match_expressions.is_empty())
            && all_match(&self.match_labels, &self.match_expressions, labels)
    }
}

impl SetSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        all_match(&self.match_labels, &self.match_expressions, labels)
    }
}

fn all_match(wanted: &Labels, requirements: &[Requirement], labels: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
        && requirements.iter().all(|requirement| requirement.matches(labels))
}

/// As `kubectl get -l` takes it.
impl std::fmt::Display for Selector {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions = self.match_expressions.iter().map(|Requirement { key, operator, values }| match operator {
            Operator::In => format!("{key} in ({})", values.join(",")),
            Operator::NotIn => format!("{key} notin ({})", values.join(",")),
            Operator::Exists => key.clone(),
            Operator::DoesNotExist => format!("!{key}"),
        });
        out.write_str(&labels.chain(expressions).collect::<Vec<_>>().join(","))
    }
}

impl Requirement {
    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_operator_reads_as_in_kubernetes() {
        let labels: Labels = from_value(json!({"app": "web"})).unwrap();
        for (key, operator, values, expected) in [
            ("app", "In", vec!["api", "web"], true),
            ("tier", "In", vec!["web"], false),
            ("app", "NotIn", vec!["web"], false),
            ("tier", "NotIn", vec!["web"], true),
            ("app", "Exists", vec![], true),
            ("app", "DoesNotExist", vec![], false),
            ("tier", "DoesNotExist", vec![], true),
        ] {
            let selector: Selector =
                from_value(json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]}))
                    .unwrap();
            assert_eq!(selector.matches(&labels), expected, "{key} {operator}");
        }
        assert!(!Selector::default().matches(&labels));
    }
}
