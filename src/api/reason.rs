//! The reasons of conditions and events.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Defines `SourceReason`. A variant is spelled in objects as it is here.
macro_rules! source_reasons {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The reason of a false `SourceReady` condition, and of its event.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum SourceReason {
            $($(#[$doc])* $name,)*
        }

        impl SourceReason {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            fn parse(text: &str) -> Option<Self> {
                [$(Self::$name),*].into_iter().find(|reason| reason.as_str() == text)
            }
        }
    };
}

/// Defines `Reason`. A variant is spelled in objects as it is here.
macro_rules! reasons {
    ($($name:ident,)*) => {
        /// The reason of a condition or an event.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($name,)*
            Source(SourceReason),
            /// One that another release wrote. Its text is kept, so that it can be shown and written back.
            Other(String),
        }

        impl Reason {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    Self::Source(reason) => reason.as_str(),
                    Self::Other(text) => text,
                }
            }

            pub fn parse(text: &str) -> Self {
                match text {
                    $(stringify!($name) => Self::$name,)*
                    _ => SourceReason::parse(text).map_or_else(|| Self::Other(text.into()), Self::Source),
                }
            }
        }
    };
}

source_reasons! {
    RepositoryNotFound,
    FetchFailed,
    AuthenticationFailed,
    RefNotFound,
    PathNotFound,
    ConfigMapNotFound,
    EmptySource,
    InvalidContent,
    ValidationFailed,
    /// A validator's pod was not admitted, scheduled or started, which says nothing about the commit.
    ValidatorNotRun,
    /// The commit lacks a signature by one of the signers, or those cannot be read.
    VerificationFailed,
    DecryptionFailed,
    TooLarge,
    /// The API server did not take the revision, which says nothing about the commit.
    StorageFailed,
}

reasons! {
    // A set's source.
    Resolving,
    Resolved,
    Suspended,
    // A set that is Ready.
    RolledOut,
    OnTrial,
    NoPodsSelected,
    NoPodsInjected,
    // A set that is waiting.
    InjectionPending,
    Progressing,
    StepPause,
    AwaitingPromotion,
    AwaitingAnalysis,
    Paused,
    Frozen,
    OutsideWindow,
    PodsWaiting,
    PodsNotReady,
    PodsNotReporting,
    // A set that is stalled.
    PodsRefused,
    RolledBack,
    RolloutHalted,
    FailingAfterChange,
    ProgressDeadlineExceeded,
    AnalysisInconclusive,
    InvalidRollout,
    // A set's `Advanced`, which may also have a reason from above.
    Advanced,
    NotStable,
    NotRun,
    Pinned,
    Waiting,
    Pushing,
    AwaitingOtherSets,
    NotWritable,
    Diverged,
    PushRefused,
    PushFailed,
    // A notifier.
    Configured,
    Delivered,
    InvalidNotifier,
    CredentialsRefused,
    RateLimited,
    DeliveryFailed,
    // A set's events.
    NewTarget,
    StepPassed,
    Stable,
    Promoted,
    Rejected,
    Retrying,
    RequestIgnored,
    HistoryNotWritten,
    ValidatorQueued,
    StillEncrypted,
    NoOwner,
    // A repository, which may also be `Suspended` or `Retrying`.
    Fetched,
    UnknownKey,
    // A reloader class.
    Pulling,
    Upgrading,
    OnRecreate,
    UpToDate,
    PullFailed,
    UpgradeFailed,
    // The webhook configuration's event.
    WebhooksNotWritten,
    // A pod's events.
    Restarting,
    RestartDelayed,
    RestartSkipped,
    Replacing,
    EvictionBlocked,
    NoFiles,
    ReloaderError,
    // A pod's readiness gate.
    InService,
    Draining,
    // What the CLI and the dashboard show in place of a status.
    ControllerDown,
    NotObserved,
    Unreadable,
}

impl Reason {
    /// Whether people have stopped the rollout, for now or until a set time.
    pub fn is_paused(&self) -> bool {
        matches!(self, Self::Paused | Self::Frozen | Self::OutsideWindow)
    }

    /// Whether a branch was due to advance, and could not.
    pub fn is_failed_push(&self) -> bool {
        matches!(self, Self::NotWritable | Self::Diverged | Self::PushRefused | Self::PushFailed)
    }
}

impl From<SourceReason> for Reason {
    fn from(reason: SourceReason) -> Self {
        Self::Source(reason)
    }
}

impl AsRef<str> for Reason {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

impl AsRef<str> for SourceReason {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for SourceReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_written_as_it_was_read_even_if_unknown() {
        for (text, reason) in [
            ("RolledBack", Reason::RolledBack),
            ("FetchFailed", Reason::Source(SourceReason::FetchFailed)),
            ("FromALaterRelease", Reason::Other("FromALaterRelease".into())),
        ] {
            assert_eq!(reason.to_string(), text);
            assert_eq!(Reason::parse(text), reason);
        }
    }
}
