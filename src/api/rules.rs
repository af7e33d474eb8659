//! Holds an object to its CRD's schema and rules, as the API server will.

use std::sync::LazyLock;

use kube::CustomResourceExt;
use kube_cel::{CompiledSchema, ErrorKind, Validator, apply_defaults, compile_schema};
use serde_json::Value;

use super::{ConfigMapSet, ConfigNotifier, ConfigRepository};

struct Rules {
    schema: Value,
    constraints: Option<jsonschema::Validator>,
    expressions: CompiledSchema,
}

impl Rules {
    fn of<K: CustomResourceExt>() -> Self {
        let crd = serde_json::to_value(K::crd()).unwrap_or_default();
        let schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
        let constraints = jsonschema::draft4::options().should_validate_formats(false).build(&schema).ok();
        Self { constraints, expressions: compile_schema(&schema), schema }
    }
}

static SET: LazyLock<Rules> = LazyLock::new(Rules::of::<ConfigMapSet>);
static REPOSITORY: LazyLock<Rules> = LazyLock::new(Rules::of::<ConfigRepository>);
static NOTIFIER: LazyLock<Rules> = LazyLock::new(Rules::of::<ConfigNotifier>);

/// Why the API server would refuse to create it. No value is shown, since a URL may hold a password.
pub fn broken_rules(object: &Value) -> Vec<String> {
    let rules: &Rules = match object["kind"].as_str() {
        Some("ConfigMapSet") => &SET,
        Some("ConfigRepository") => &REPOSITORY,
        Some("ConfigNotifier") => &NOTIFIER,
        _ => return Vec::new(),
    };
    let object = apply_defaults(&rules.schema, &without_nulls(object));
    let constraints = rules.constraints.iter().flat_map(|it| it.iter_errors(&object));
    let mut broken: Vec<String> = constraints
        .map(|error| {
            format!("{}: {}", error.instance_path().as_str().trim_start_matches('/').replace('/', "."), error.masked())
        })
        .collect();
    // A rule that cannot be evaluated here is left to the API server.
    let expressions = Validator::new().validate_compiled(&rules.expressions, &object, None).err();
    let failed = expressions.into_iter().flat_map(|errors| errors.into_vec());
    broken.extend(failed.filter(|error| error.kind == ErrorKind::ValidationFailure).map(|error| error.to_string()));
    broken
}

/// As the API server drops them.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let filled = fields.iter().filter(|(_, value)| !value.is_null());
            filled.map(|(name, value)| (name.clone(), without_nulls(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[test]
    fn every_rule_compiles_and_no_example_breaks_one() {
        fn compiles(schema: &CompiledSchema) -> bool {
            !schema.has_errors() && schema.properties.values().chain(schema.items.as_deref()).all(compiles)
        }
        assert!([&SET, &REPOSITORY, &NOTIFIER].iter().all(|it| it.constraints.is_some() && compiles(&it.expressions)));
        let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap().flatten();
        let texts = examples.filter_map(|example| std::fs::read_to_string(example.path().join("manifests.yaml")).ok());
        let mut sets = 0;
        for text in texts {
            for object in serde_yaml::Deserializer::from_str(&text).map(|it| Value::deserialize(it).unwrap()) {
                assert_eq!(broken_rules(&object), [""; 0], "{object}");
                sets += usize::from(object["kind"] == "ConfigMapSet");
            }
        }
        assert!(sets > 3);
    }
}
