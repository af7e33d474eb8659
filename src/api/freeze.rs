//! The value of the annotation `cmset.dev/freeze`, on a set or a namespace.

use jiff::Timestamp;
use kube::api::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::keys;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Freeze {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl Freeze {
    /// Text that is no JSON object is the reason. An object that cannot be read still freezes, with no end.
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let text = metadata.annotations.as_ref()?.get(keys::FREEZE)?.trim();
        let endless = |reason: String| Self { reason, until: None };
        Some(match text.starts_with('{') {
            true => serde_json::from_str(text).unwrap_or_else(|error| {
                endless(format!(
                    r#"the annotation is not like {{"reason":"…","until":"2026-03-01T09:00:00Z"}}: {error}"#
                ))
            }),
            false => endless(text.into()),
        })
    }

    pub fn holds_at(&self, time: Timestamp) -> bool {
        self.until.is_none_or(|until| time < until)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FreezeStatus {
    /// What has the annotation: set or namespace.
    pub scope: FreezeScope,
    /// Why.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// When the controller first saw it.
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// When it ends; absent if only `cmset thaw` ends it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FreezeScope {
    Set,
    Namespace,
}

impl FreezeScope {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Set => "set",
            Self::Namespace => "namespace",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Freeze {
        let annotations = Some([(keys::FREEZE.to_owned(), text.to_owned())].into());
        Freeze::of(&ObjectMeta { annotations, ..ObjectMeta::default() }).unwrap()
    }

    #[test]
    fn whatever_is_typed_freezes() {
        let until = "2026-03-01T08:00:00Z".parse().ok();
        assert_eq!(
            read(" {\"reason\": \"sale\", \"until\": \"2026-03-01T09:00:00+01:00\"}\r\n"),
            Freeze { reason: "sale".into(), until }
        );
        assert_eq!(read("incident 42"), Freeze { reason: "incident 42".into(), until: None });
        assert_eq!(read(""), Freeze::default());
        for typo in [r#"{"until": "tomorrow"}"#, r#"{"untill": "2020-03-01T09:00:00Z"}"#, "{"] {
            assert!(read(typo).until.is_none() && read(typo).reason.contains("is not like"), "{typo}");
        }
    }
}
