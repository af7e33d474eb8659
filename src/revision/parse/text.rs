//! One file's text, read as YAML, JSON, JSONC or TOML within a budget.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::flaw::{Flaw, MAX_VALUES};
use super::lines::line_at;
use super::{count, jsonc, yaml};
use crate::api::Format;

pub struct Text<'a> {
    text: Cow<'a, str>,
    format: Format,
}

impl<'a> Text<'a> {
    pub fn decode(bytes: &'a [u8], format: Format) -> Result<Self, Flaw> {
        let text = match bytes {
            // Of these formats, only YAML allows UTF-16.
            [0xff, 0xfe, rest @ ..] if format == Format::Yaml => from_utf16(rest, u16::from_le_bytes)?.into(),
            [0xfe, 0xff, rest @ ..] if format == Format::Yaml => from_utf16(rest, u16::from_be_bytes)?.into(),
            _ => from_utf8(bytes)?.into(),
        };
        Ok(Self { text: if format == Format::Yaml { yaml::quote_lone_dashes(text) } else { text }, format })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// For YAML and JSON this holds no values, so it takes a file of any size.
    pub fn check_syntax(&self) -> Result<(), Flaw> {
        let outcome = match self.format {
            Format::Yaml => yaml::check_syntax(&self.text),
            Format::Json => serde_json::from_str::<IgnoredAny>(&self.text).map(drop).map_err(json_flaw),
            Format::Jsonc | Format::Toml => self.parse().map(drop),
        };
        outcome.map_err(|flaw| self.add_hint(flaw))
    }

    pub fn documents(&self) -> Result<Vec<Value>, Flaw> {
        self.parse().map_err(|flaw| self.add_hint(flaw))
    }

    /// Names the common causes that a parser's own words leave a mystery.
    pub fn add_hint(&self, mut flaw: Flaw) -> Flaw {
        let (Some(number), Some(detail)) = (flaw.line, &mut flaw.detail) else { return flaw };
        let line = |number: usize| number.checked_sub(1).and_then(|at| self.text.lines().nth(at)).unwrap_or_default();
        // YAML takes such a line for text, and stumbles only on the next.
        if let Some(at) = [number, number.saturating_sub(1)].into_iter().find(|at| line(*at).contains('\u{a0}')) {
            detail.push_str(&format!(" (line {at} has a no-break space, which is not a space)"));
        } else if self.format == Format::Json {
            let words = || line(number).split([' ', '\t', ',', ':', '[', ']', '}']);
            if words().any(|word| matches!(word, "NaN" | "Infinity" | "-Infinity")) {
                detail.push_str(" (JSON has no NaN or Infinity)");
            } else if line(number).split_whitespace().any(|word| word.starts_with("//") || word.starts_with("/*")) {
                detail.push_str(" (JSON has no comments; for a file that may, set format: jsonc)");
            }
        }
        flaw
    }

    fn parse(&self) -> Result<Vec<Value>, Flaw> {
        match self.format {
            Format::Yaml => yaml::documents(&self.text),
            Format::Jsonc => Ok(vec![jsonc::value(&self.text)?]),
            _ if count::values(self.text.as_bytes(), self.format, MAX_VALUES) > MAX_VALUES => {
                Err(Flaw::too_many_values(None))
            }
            Format::Json => Ok(vec![serde_json::from_str(&self.text).map_err(json_flaw)?]),
            Format::Toml => match self.text.parse() {
                Ok(table) => Ok(vec![from_toml(toml::Value::Table(table))]),
                Err(error) => {
                    let line = toml::de::Error::span(&error).map(|span| line_at(self.text.as_bytes(), span.start));
                    Err(Flaw::syntax("TOML", line, error.message()))
                }
            },
        }
    }

    /// The line of a field, or of the nearest thing around it.
    pub fn line_of(&self, document: usize, field: &[String]) -> Option<usize> {
        match self.format {
            // JSON reads as YAML, and the JSON parser keeps no positions.
            Format::Yaml | Format::Json => return yaml::line_of(&self.text, document, field),
            Format::Jsonc => return Some(jsonc::tree(&self.text).ok()??.line_of(field)),
            Format::Toml => {}
        }
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (mut value, mut offset) = (&root, 0);
        for step in field {
            let Some(inner) = value.get(step.as_str()).or_else(|| value.get(step.parse::<usize>().ok()?)) else {
                break;
            };
            (value, offset) = (inner.get_ref(), inner.span().start);
        }
        Some(line_at(self.text.as_bytes(), offset))
    }
}

pub fn format_of(path: &str) -> Option<Format> {
    match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "yaml" | "yml" => Some(Format::Yaml),
        "json" => Some(Format::Json),
        "jsonc" => Some(Format::Jsonc),
        "toml" => Some(Format::Toml),
        _ => None,
    }
}

/// Without its byte order mark.
pub fn from_utf8(bytes: &[u8]) -> Result<&str, Flaw> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let flaw = |offset, problem| Flaw::plain(Some(line_at(bytes, offset)), problem);
    let text = str::from_utf8(bytes).map_err(|error| flaw(error.valid_up_to(), "not UTF-8 text; save it as UTF-8"))?;
    // UTF-16 with no byte order mark passes for UTF-8 but for these.
    text.find('\0').map_or(Ok(text), |offset| Err(flaw(offset, "it has a NUL byte; remove that, or save it as UTF-8")))
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Flaw> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok();
    let text = text.filter(|text| odd_byte.is_empty() && !text.contains('\0'));
    text.ok_or_else(|| Flaw::plain(None, "neither UTF-8 nor UTF-16 text; save it as UTF-8"))
}

fn json_flaw(error: serde_json::Error) -> Flaw {
    let message = error.to_string().replace(&format!(" at line {} column", error.line()), " at column");
    Flaw::syntax("JSON", Some(error.line().max(1)), &message)
}

/// JSON has no dates and no infinity, so a schema sees those as strings.
fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        toml::Value::Float(number) => number.to_string().into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, from_toml(value))).collect(),
    }
}
