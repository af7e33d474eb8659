//! What a reloader is asked to measure during a trial, and what it has measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::{Duration, Scheme};

/// As many as a set may have.
pub const MAX_CHECKS: usize = 8;

/// A request to the app on localhost. No `Debug`: its headers may be secrets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HttpCall {
    pub scheme: Scheme,
    pub port: u16,
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub timeout: Duration,
    /// For a reload: how long to retry an app that does not answer or is busy.
    pub deadline: Duration,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Checks {
    /// By an id that changes with the check, the revision and the attempt. A reading lasts as long as its id is here.
    pub probes: BTreeMap<String, Probe>,
    /// The app has loaded the revision and is Ready. Otherwise a probe is made only just before the swap.
    pub is_due: bool,
}

impl Checks {
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty()
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub interval: Duration,
    pub action: ProbeAction,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ProbeAction {
    Http(HttpCall),
    Scrape {
        call: HttpCall,
        count: String,
        out_of: Option<String>,
        optional: bool,
    },
    /// The request cannot be made.
    Blocked {
        reason: String,
    },
    #[serde(other)]
    Unknown,
}

/// By the probe's id.
pub type Readings = BTreeMap<String, Reading>;

/// What one probe has found since the app loaded the revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reading {
    /// For a call, the failures out of all calls.
    pub counts: Counts,
    /// Just before the swap: that one call, or the counters as the app had them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Counts>,
    /// No series has matched `count` so far.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_unmatched: bool,
    /// How many calls in a row have ended as the last did.
    pub in_a_row: u32,
    /// How the last call failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Why the last probe says nothing about the app.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// So many events, out of so many others or in so many seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Counts {
    pub count: f64,
    pub out_of: f64,
}

impl Counts {
    /// Counters beyond this are no counts of anything, and sums of such stay finite.
    const MOST: f64 = 1e24;

    pub fn ratio(self) -> Option<f64> {
        (self.out_of > 0.0).then(|| self.count / self.out_of)
    }

    pub fn is_plausible(self) -> bool {
        [self.count, self.out_of].iter().all(|number| (0.0..Self::MOST).contains(number))
    }
}

impl std::ops::Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, out_of: self.out_of + other.out_of }
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), std::ops::Add::add)
    }
}
