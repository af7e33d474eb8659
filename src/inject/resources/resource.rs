//! CPU and memory, and how their amounts are read and written.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::api::{Amounts, Measure};

pub(super) const MI: u64 = 1 << 20;

/// Amounts of CPU are in thousandths, and of memory in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Resource {
    Cpu,
    Memory,
}

pub(super) type List = BTreeMap<String, Quantity>;

impl Resource {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    pub(super) fn amount(self, measure: &Measure) -> Option<u64> {
        match self {
            Self::Cpu => measure.thousandths(),
            Self::Memory => measure.whole(),
        }
    }

    pub(super) fn in_list(self, list: Option<&List>) -> Option<u64> {
        self.amount(&Measure(list?.get(self.name())?.clone()))
    }

    pub(super) fn in_amounts(self, amounts: &Amounts) -> Option<u64> {
        self.amount(if self == Self::Cpu { &amounts.cpu } else { &amounts.memory }.as_ref()?)
    }

    pub(super) fn format(self, amount: u64) -> String {
        match self {
            Self::Cpu if amount.is_multiple_of(1000) => (amount / 1000).to_string(),
            Self::Cpu => format!("{amount}m"),
            Self::Memory if amount > 0 && amount.is_multiple_of(MI) => format!("{}Mi", amount / MI),
            Self::Memory => amount.to_string(),
        }
    }
}
