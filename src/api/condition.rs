//! Typed access to Kubernetes conditions, whose fields are strings.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::Reason;

/// The conditions of cmset's objects. All but `SourceReady` and `Advanced` mean what they do in kstatus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    Ready,
    SourceReady,
    Reconciling,
    Stalled,
    Advanced,
}

impl ConditionType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "Ready",
            Self::SourceReady => "SourceReady",
            Self::Reconciling => "Reconciling",
            Self::Stalled => "Stalled",
            Self::Advanced => "Advanced",
        }
    }

    pub fn find(self, conditions: &[Condition]) -> Option<&Condition> {
        conditions.iter().find(|condition| condition.type_ == self.as_str())
    }
}

impl AsRef<str> for ConditionType {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for ConditionType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl ConditionStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl AsRef<str> for ConditionStatus {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for ConditionStatus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// Reads a condition's fields. A string that this release does not know is no error.
pub trait ConditionExt {
    fn reason(&self) -> Reason;

    fn status(&self) -> ConditionStatus;

    fn is_true(&self) -> bool {
        self.status() == ConditionStatus::True
    }

    fn is_false(&self) -> bool {
        self.status() == ConditionStatus::False
    }
}

impl ConditionExt for Condition {
    fn reason(&self) -> Reason {
        Reason::parse(&self.reason)
    }

    fn status(&self) -> ConditionStatus {
        let mut known = [ConditionStatus::True, ConditionStatus::False].into_iter();
        known.find(|status| status.as_str() == self.status).unwrap_or(ConditionStatus::Unknown)
    }
}
