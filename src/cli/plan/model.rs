//! A plan, which is also its JSON.

use serde::Serialize;

use super::effect::Effect;
use crate::api::RevisionName;
use crate::revision::diff::FileDiff;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// The sha of the commit that the change is merged into.
    pub base: String,
    /// Those that it touches, the refused ones first.
    pub sets: Vec<SetPlan>,
    pub untouched_sets: usize,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SetPlan {
    pub namespace: Option<String>,
    pub name: String,
    /// Tells it from every other set of the plan.
    #[serde(skip)]
    pub label: String,
    /// Why it would be refused; empty if it passes.
    pub errors: Vec<String>,
    pub effect: Effect,
    /// Absent with no cluster, or if that lacks the set.
    pub pods: Option<i32>,
    pub from: Option<RevisionName>,
    pub to: Option<RevisionName>,
    /// As pods see them.
    pub files: Vec<FileDiff>,
    /// The change of its spec.
    pub manifest: Option<FileDiff>,
    /// The change of its ConfigRepository's spec.
    pub repository: Option<FileDiff>,
    pub notes: Vec<String>,
}

pub fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl Plan {
    pub fn headline(&self) -> String {
        let (touched, all) = (self.sets.len(), counted(self.sets.len() + self.untouched_sets, "set"));
        match self.sets.iter().filter(|set| set.is_refused()).count() {
            0 if touched == 0 => format!("This change touches none of {all}."),
            0 => format!("This change touches {touched} of {all}, and none would be refused."),
            refused => format!("This change touches {touched} of {all}, and {refused} would be refused."),
        }
    }
}

impl SetPlan {
    pub fn is_refused(&self) -> bool {
        !self.errors.is_empty()
    }

    pub fn verdict(&self) -> &'static str {
        if self.is_refused() { "refused" } else { "passes" }
    }

    /// Such as `3 pods will reload`.
    pub fn consequence(&self) -> String {
        let pods = self.pods.and_then(|pods| usize::try_from(pods).ok());
        self.effect.describe(&pods.map_or("pods".into(), |pods| counted(pods, "pod")))
    }

    pub fn diffs(&self) -> impl Iterator<Item = &FileDiff> {
        self.manifest.iter().chain(&self.repository).chain(&self.files)
    }
}
