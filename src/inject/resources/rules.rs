//! The LimitRanges and quotas that a pod is admitted under.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{LimitRange, ResourceQuota};

use crate::api::Resources;

/// What a namespace allows its pods.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub limit_ranges: Vec<Arc<LimitRange>>,
    pub quotas: Vec<Arc<ResourceQuota>>,
}

/// Whether the pod's own resources are in its quotas' usage yet.
#[derive(Clone, Copy)]
pub enum Admission<'a> {
    New,
    /// With its reloader's present resources.
    Running(&'a Resources),
}
