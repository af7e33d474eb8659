//! Finds the circles in a directed graph.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

type Graph<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

/// The shortest circle through each node that is on one, as `a -> b -> a`.
pub fn find<'a>(edges: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let mut graph = Graph::new();
    for (from, to) in edges.filter(|(from, to)| from != to) {
        graph.entry(from).or_default().insert(to);
    }
    let mut circles = BTreeSet::new();
    for mut circle in graph.keys().filter_map(|start| shortest_circle(&graph, start)) {
        // Each node of a circle finds it, so it is turned to start at the same one.
        let first = (0..circle.len()).min_by_key(|at| circle[*at]).unwrap();
        circle.rotate_left(first);
        circles.insert(format!("{} -> {}", circle.join(" -> "), circle[0]));
    }
    circles.into_iter().collect()
}

fn shortest_circle<'a>(graph: &Graph<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut paths, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(path) = paths.pop_front() {
        for &next in graph.get(path[path.len() - 1]).into_iter().flatten() {
            if next == start {
                return Some(path);
            }
            if seen.insert(next) {
                paths.push_back([&path[..], &[next]].concat());
            }
        }
    }
    None
}

#[test]
fn a_circle_is_named_once_and_without_the_nodes_that_lead_to_it() {
    let edges = [("a", "c"), ("c", "d"), ("d", "b"), ("b", "c"), ("d", "e"), ("e", "e")];
    assert_eq!(find(edges.into_iter()), ["b -> c -> d -> b"]);
}
