//! RFC 7386: maps merge, null deletes, and all else replaces.

use std::collections::{HashMap, HashSet};

use crate::revision::parse::tree::{Member, Node, Shape};

pub type IsNull<S> = fn(&Node<S>) -> bool;

/// Patches the first document with each later one. Each comes with the number of its layer.
pub fn fold<S: Clone>(documents: impl Iterator<Item = (usize, Node<S>)>, is_null: IsNull<S>) -> Option<Node<S>> {
    documents.fold(None, |merged, (layer, mut document)| {
        document.set_layer(layer);
        Some(if merged.is_some() { apply(merged, &document, is_null) } else { document })
    })
}

/// The target's keys keep their places, and new ones follow. Of a key that the patch repeats, the last counts.
fn apply<S: Clone>(target: Option<Node<S>>, patch: &Node<S>, is_null: IsNull<S>) -> Node<S> {
    let Shape::Map(changes) = &patch.shape else { return patch.clone() };
    let (tag, old) = match target {
        // Under another tag, a mapping is another kind of thing.
        Some(Node { tag, shape: Shape::Map(old), .. }) if tag.is_none() || patch.tag.is_none() || tag == patch.tag => {
            (tag, old)
        }
        _ => (None, Vec::new()),
    };
    let by_name: HashMap<&str, &Node<S>> = changes.iter().map(|it| (it.name.as_str(), &it.node)).collect();
    let patched = |name: String, key: String, old: Option<Node<S>>| {
        let node = match by_name.get(name.as_str()) {
            Some(change) if is_null(change) => return None,
            Some(change) => apply(old, change, is_null),
            None => old?,
        };
        Some(Member { name, key, node })
    };
    // Readers take the last of a repeated key, so only that one is patched and kept.
    let mut seen = HashSet::new();
    let mut old: Vec<Member<S>> = old.into_iter().rev().collect();
    old.retain(|member| seen.insert(member.name.clone()) || !by_name.contains_key(member.name.as_str()));
    let kept = old.into_iter().rev().filter_map(|it| patched(it.name, it.key, Some(it.node)));
    let new = changes.iter().filter(|it| seen.insert(it.name.clone()));
    let members = kept.chain(new.filter_map(|it| patched(it.name.clone(), it.key.clone(), None))).collect();
    Node { layer: patch.layer, line: patch.line, tag: patch.tag.clone().or(tag), shape: Shape::Map(members) }
}
