//! The times of the week at which pods may move forward.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("self.from != self.to").message("from and to must differ; a whole day is 00:00 to 24:00"))]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens, from Mon to Sun; by default all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 7))]
    pub days: Vec<Day>,
    /// When it opens, such as `"09:00"`.
    #[schemars(length(max = 5), pattern("^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub from: String,
    /// When it closes, up to `"24:00"`. A time before `from` is on the next day.
    #[schemars(length(max = 5), pattern("^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$"))]
    pub to: String,
    /// The IANA time zone whose clocks count, such as `Europe/Berlin`.
    #[serde(default = "default_time_zone")]
    #[schemars(length(max = 64), pattern("^[A-Za-z][-+_/A-Za-z0-9]*$"))]
    pub time_zone: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

fn default_time_zone() -> String {
    "UTC".into()
}
