//! Which sets may select a pod, so that admission and each change of a pod do not look at every set.

use std::collections::{BTreeSet, HashMap};

use parking_lot::RwLock;

use crate::api::{Labels, Selector};
use crate::k8s::Key;

/// A namespace, and a label with its value. A selector that requires no such label is under `None`.
type IndexKey = (String, Option<(String, String)>);

/// Each set's name, under one label that all its pods have.
#[derive(Default)]
pub struct Selectors(RwLock<HashMap<IndexKey, BTreeSet<String>>>);

fn index_keys(namespace: &str, labels: &Labels) -> impl Iterator<Item = IndexKey> {
    let labels = labels.iter().map(|(key, value)| Some((key.clone(), value.clone())));
    labels.chain([None]).map(|label| (namespace.to_owned(), label))
}

impl Selectors {
    pub fn replace(&self, set: &Key, before: Option<&Selector>, after: Option<&Selector>) {
        if before == after {
            return;
        }
        let mut index = self.0.write();
        for index_key in before.into_iter().flat_map(|before| index_keys(&set.namespace, &before.match_labels)) {
            if index.get_mut(&index_key).is_some_and(|names| names.remove(&set.name) && names.is_empty()) {
                index.remove(&index_key);
            }
        }
        // The rarest label, since all of a team's sets may share another.
        let rank = |index_key: &IndexKey| (index_key.1.is_none(), index.get(index_key).map_or(0, BTreeSet::len));
        if let Some(index_key) =
            after.and_then(|after| index_keys(&set.namespace, &after.match_labels).min_by_key(rank))
        {
            index.entry(index_key).or_default().insert(set.name.clone());
        }
    }

    /// The names of all sets that select these labels, and perhaps of others.
    pub fn candidates(&self, namespace: &str, labels: &Labels) -> BTreeSet<String> {
        let index = self.0.read();
        index_keys(namespace, labels).filter_map(|index_key| index.get(&index_key)).flatten().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_pod_finds_its_sets_and_not_their_neighbours() {
        let selectors = Selectors::default();
        let of_team =
            |name: &str| from_value::<Selector>(json!({"matchLabels": {"a-team": "shop", "name": name}})).unwrap();
        let by_expression = from_value(json!({"matchExpressions": [{"key": "name", "operator": "Exists"}]})).unwrap();
        let found = |namespace: &str, labels: Value| {
            Vec::from_iter(selectors.candidates(namespace, &from_value(labels).unwrap()))
        };
        let key = |name: &str| Key::new("shop", name);
        for name in ["api", "cart", "web"] {
            selectors.replace(&key(name), None, Some(&of_team(name)));
        }
        selectors.replace(&key("every"), None, Some(&by_expression));

        assert_eq!(found("shop", json!({"a-team": "shop", "name": "web"})), ["api", "every", "web"]);
        assert_eq!(found("other", json!({"a-team": "shop", "name": "web"})), [""; 0]);

        selectors.replace(&key("web"), Some(&of_team("web")), Some(&of_team("www")));
        assert_eq!(found("shop", json!({"name": "web"})), ["every"]);
        assert_eq!(found("shop", json!({"name": "www"})), ["every", "web"]);

        for (name, selector) in
            [("api", of_team("api")), ("cart", of_team("cart")), ("web", of_team("www")), ("every", by_expression)]
        {
            selectors.replace(&key(name), Some(&selector), None);
        }
        assert!(selectors.0.read().is_empty());
    }
}
