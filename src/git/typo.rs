//! Suggestions for a misspelled name.

/// The name that `wanted` is most likely a typo of.
pub fn closest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |name: &str| strsim::osa_distance(&wanted.to_lowercase(), &name.to_lowercase());
    let near = names.filter(|name| name.len().abs_diff(wanted.len()) <= 2).map(|name| (distance(name), name));
    near.min().filter(|(distance, _)| *distance <= (wanted.len() / 3).min(2)).map(|(_, name)| name)
}
