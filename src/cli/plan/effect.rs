//! What happens to a set's running pods.

use serde::Serialize;

use crate::api::{ConfigMapSetSpec, Strategy};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    None,
    /// The files change, and the app is not told.
    Swap,
    Reload,
    Restart,
    Replace,
    NewPodsOnly,
    /// The set is new.
    Create,
    Delete,
}

impl Effect {
    pub fn of_new_files(strategy: Strategy) -> Self {
        match strategy {
            Strategy::None => Self::Swap,
            Strategy::Http | Strategy::Signal => Self::Reload,
            Strategy::RestartAppContainers | Strategy::RestartReloaderContainer => Self::Restart,
            Strategy::RecreatePod => Self::Replace,
            Strategy::OnCreate => Self::NewPodsOnly,
        }
    }

    /// `pods` is a noun, such as `3 pods`.
    pub fn describe(self, pods: &str) -> String {
        match self {
            Self::None => format!("{pods} will not change"),
            Self::Swap => format!("{pods} will get the files, with no reload or restart"),
            Self::Reload => format!("{pods} will reload"),
            Self::Restart => format!("{pods} will restart in place"),
            Self::Replace => format!("{pods} will be replaced"),
            Self::NewPodsOnly => format!("{pods} will not change; new ones get the files"),
            Self::Create => "the set is new; pods get its files when they are created".into(),
            Self::Delete => format!("the set is deleted; {pods} will keep the last files"),
        }
    }
}

/// Whether pods that were injected for `old` no longer fit the set.
pub fn outdates_pods(old: &ConfigMapSetSpec, new: &ConfigMapSetSpec) -> bool {
    let shape = |spec: &'_ ConfigMapSetSpec| (spec.containers.clone(), spec.replace_volume.clone(), spec.env.clone());
    shape(old) != shape(new)
        || (old.load.drain.is_none() && new.load.drain.is_some())
        || (old.load.signal.is_none() && new.load.signal.is_some())
}
