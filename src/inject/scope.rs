//! Which pods a set selects, and the webhooks that make the API server send only those.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::api::{ConfigMapSet, Labels, Operator, Selector, keys};

const SYSTEM_NAMESPACE: &str = "kube-system";
/// Well below the API server's limit of 100,000 characters for one expression.
const EXPRESSION_BYTES: usize = 30_000;
const CLAUSE_BYTES: usize = 1_000;
const OR: &str = " || ";
/// What stands before and after the subject of a look-up.
const LOOK_UP: &str = "((request.namespace";
const IN: &str = ") in ";

/// Whether `set` serves a pod of its namespace with these labels.
pub fn selects(set: &ConfigMapSet, labels: &Labels) -> bool {
    let admitted = match labels.get(keys::INJECT).map(String::as_str) {
        Some("true") => true,
        Some("false") => false,
        _ => set.metadata.namespace.as_deref() != Some(SYSTEM_NAMESPACE),
    };
    admitted && set.spec.selector.matches(labels)
}

/// The `webhooks` of the MutatingWebhookConfiguration. Selectors become CEL, so that many sets share one entry and
/// one copy of the CA: an entry for each would outgrow an API object at about a thousand sets.
pub fn webhooks<'a>(
    sets: impl Iterator<Item = &'a ConfigMapSet>,
    namespace: &str,
    service: &str,
    ca: &[u8],
    token: &str,
) -> Vec<Value> {
    let webhook = |name: &str, object_selector: Value| {
        json!({
            "name": format!("{name}.pods.cmset.dev"),
            "admissionReviewVersions": ["v1"],
            "clientConfig": {
                "service": {"namespace": namespace, "name": service, "path": "/inject", "port": 443},
                "caBundle": ByteString(ca.to_vec()),
            },
            // A running pod's volumes are fixed, so there is nothing to do on an update.
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"], "scope": "Namespaced"}],
            // A pod without its config is worse than a pod that is late.
            "failurePolicy": "Fail",
            "matchPolicy": "Equivalent",
            // A later webhook may add the labels that a set selects.
            "reinvocationPolicy": "IfNeeded",
            // A refusal is noted in the set's status.
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 10,
            "namespaceSelector": {},
            "objectSelector": object_selector,
        })
    };
    let mut expressions: Vec<String> = Vec::new();
    for clause in clauses(sets) {
        match expressions.last_mut() {
            Some(last) if last.len() + clause.len() < EXPRESSION_BYTES => *last += &format!("{OR}{clause}"),
            _ => expressions.push(clause),
        }
    }
    let selected = expressions.into_iter().enumerate().map(|(index, expression)| {
        let mut entry = webhook(&format!("selected-{index}"), none_of(keys::INJECT, &["true", "false"]));
        entry["namespaceSelector"] = none_of("kubernetes.io/metadata.name", &[SYSTEM_NAMESPACE]);
        entry["matchConditions"] = json!([{"name": "selected-by-a-set", "expression": expression}]);
        entry
    });
    let mut actions = webhook("actions", json!({}));
    json_patch::merge(&mut actions, &on_actions(token));
    let required = webhook("required", json!({"matchLabels": {keys::INJECT: "true"}}));
    [required].into_iter().chain(selected).chain([actions]).collect()
}

/// How the webhook that notes who steers a set, or freezes a namespace, differs from those for pods.
fn on_actions(token: &str) -> Value {
    let [request, freeze] = [keys::REQUEST, keys::FREEZE].map(|key| format!("metadata.?annotations[?{}]", json!(key)));
    let changed = [&request, &freeze, "?spec.?source.?git.?ref.?commit"]
        .map(|it| format!("object.{it}.orValue('') != oldObject.{it}.orValue('')"));
    json!({
        "name": "actions.sets.cmset.dev",
        "clientConfig": {"service": {"path": format!("/actions/{token}")}},
        "rules": [
            {"apiGroups": ["cmset.dev"], "apiVersions": ["v1alpha1"], "operations": ["UPDATE"], "resources": ["configmapsets"], "scope": "Namespaced"},
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["namespaces"], "scope": "Cluster"},
        ],
        "matchConditions": [{"name": "holds-an-action", "expression": changed.join(" || ")}],
        // Going back must not depend on it.
        "failurePolicy": "Ignore",
        "timeoutSeconds": 2,
        "reinvocationPolicy": "Never",
        "sideEffects": "None",
    })
}

fn none_of(key: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": values}]})
}

/// An error in the expression would refuse every pod of the cluster. So absent labels are allowed for, and text is
/// quoted.
fn label(key: &str) -> String {
    format!("object.metadata.?labels[?{}]", quoted(&json!(key)))
}

/// As JSON, whose escapes CEL shares. No text can then look like the end of a clause, or of a look-up's subject.
fn quoted(value: &Value) -> String {
    value.to_string().replace('|', r"\u007c").replace(')', r"\u0029")
}

/// No label's value is a slash.
fn value_of(key: &str) -> String {
    format!("{}.orValue('/')", label(key))
}

/// The API server evaluates these for every pod of the cluster. So plain selectors with the same keys share one
/// look-up of the namespace and the values, whose cost does not grow with the sets.
fn clauses<'a>(sets: impl Iterator<Item = &'a ConfigMapSet>) -> Vec<String> {
    let mut clauses = Vec::new();
    let mut by_keys: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for set in sets {
        match look_up_of(set) {
            Some((subject, values)) => drop(by_keys.entry(subject).or_default().insert(values)),
            None => clauses.push(clause(set)),
        }
    }
    for (subject, values) in by_keys {
        let longest = values.iter().map(|values| quoted(&json!(values)).len() + ",".len()).max().unwrap_or(1);
        let values: Vec<String> = values.into_iter().collect();
        let look_up = |values: &[String]| format!("{LOOK_UP}{subject}{IN}{})", quoted(&json!(values)));
        clauses.extend(values.chunks(EXPRESSION_BYTES / longest).map(look_up));
    }
    clauses
}

/// For a plain selector: what is looked up, and what is found for the set's pods.
fn look_up_of(set: &ConfigMapSet) -> Option<(String, String)> {
    let Selector { match_labels, match_expressions } = &set.spec.selector;
    let subject: String = match_labels.keys().map(|key| format!(" + ' ' + {}", value_of(key))).collect();
    let values = set.metadata.namespace.iter().chain(match_labels.values()).cloned().collect::<Vec<_>>().join(" ");
    (match_expressions.is_empty() && subject.len() + values.len() <= CLAUSE_BYTES).then_some((subject, values))
}

/// The selectors in the webhooks' expressions, read back. So any replica can tell whether a set's pods are injected.
#[derive(Default)]
pub struct Covered {
    look_ups: HashSet<(String, String)>,
    clauses: HashSet<String>,
}

impl Covered {
    pub fn by<'a>(expressions: impl Iterator<Item = &'a str>) -> Self {
        let mut covered = Self::default();
        for clause in expressions.flat_map(|expression| expression.split(OR)) {
            let look_up = clause.strip_prefix(LOOK_UP).and_then(|rest| rest.strip_suffix(')')?.split_once(IN));
            match look_up.and_then(|(subject, list)| Some((subject, serde_json::from_str::<Vec<String>>(list).ok()?))) {
                Some((subject, list)) => covered.look_ups.extend(list.into_iter().map(|it| (subject.to_owned(), it))),
                None => drop(covered.clauses.insert(clause.to_owned())),
            }
        }
        covered
    }

    pub fn has(&self, set: &ConfigMapSet) -> bool {
        look_up_of(set).map_or_else(|| self.clauses.contains(&clause(set)), |it| self.look_ups.contains(&it))
    }
}

fn clause(set: &ConfigMapSet) -> String {
    let one_of = |key: &str, values: Value| format!("({} in {})", value_of(key), quoted(&values));
    let selector = &set.spec.selector;
    let mut terms =
        vec![format!("request.namespace == {}", json!(set.metadata.namespace.as_deref().unwrap_or_default()))];
    terms.extend(selector.match_labels.iter().map(|(key, value)| one_of(key, json!([value]))));
    terms.extend(selector.match_expressions.iter().map(|requirement| match requirement.operator {
        Operator::In => one_of(&requirement.key, json!(requirement.values)),
        Operator::NotIn => format!("!{}", one_of(&requirement.key, json!(requirement.values))),
        Operator::Exists => format!("{}.hasValue()", label(&requirement.key)),
        Operator::DoesNotExist => format!("!{}.hasValue()", label(&requirement.key)),
    }));
    // Without a term the webhook is sent more pods, and lets them pass. All sets share the configuration's size.
    let mut room = CLAUSE_BYTES;
    terms.retain(|term| room.checked_sub(term.len()).map(|left| room = left).is_some());
    format!("({})", terms.join(" && "))
}
