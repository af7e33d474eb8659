//! `name{label="value"}`, as a page of metrics names a series and as PromQL selects some.

use std::borrow::Cow;

use regex_lite::{Regex, RegexBuilder};

const NAME_LABEL: &str = "__name__";
const MAX_REGEX_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Equal,
    NotEqual,
    Matches,
    DoesNotMatch,
}

pub struct Label<'a> {
    pub name: Cow<'a, str>,
    pub operator: Operator,
    pub value: Cow<'a, str>,
}

pub struct Series<'a> {
    pub name: Cow<'a, str>,
    pub labels: Vec<Label<'a>>,
}

/// The metric's or label's name at the start of `text`, and the rest.
pub fn split_name(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|letter: char| !letter.is_ascii_alphanumeric() && !"_:".contains(letter)).unwrap_or(text.len()),
    )
}

/// The string at the start of `text`, and the rest.
pub fn split_quoted(text: &str) -> Result<(Cow<'_, str>, &str), &'static str> {
    const UNCLOSED: &str = "a quote is not closed";
    let quote =
        text.chars().next().filter(|first| "\"'`".contains(*first)).ok_or("a value is not in straight quotes")?;
    let text = &text[1..];
    let (plain, rest) = text.split_once(quote).ok_or(UNCLOSED)?;
    if quote == '`' || !plain.contains('\\') {
        return Ok((plain.into(), rest));
    }
    let (mut value, mut letters) = (String::new(), text.chars());
    loop {
        match letters.next().ok_or(UNCLOSED)? {
            '\\' => match letters.next().ok_or(UNCLOSED)? {
                'n' => value.push('\n'),
                letter if letter == '\\' || letter == quote => value.push(letter),
                letter => value.extend(['\\', letter]),
            },
            letter if letter == quote => return Ok((value.into(), letters.as_str())),
            letter => value.push(letter),
        }
    }
}

impl<'a> Series<'a> {
    /// The series at the start of `text`, and the rest. A name that is not plain ASCII stands in quotes in the braces.
    pub fn parse(text: &'a str) -> Result<(Self, &'a str), &'static str> {
        let (name, rest) = split_name(text.trim_start());
        let mut series = Self { name: name.into(), labels: Vec::new() };
        let Some(mut rest) = rest.trim_start().strip_prefix('{') else { return Ok((series, rest)) };
        loop {
            rest = rest.trim_start();
            if let Some(rest) = rest.strip_prefix('}') {
                return Ok((series, rest));
            }
            rest = series.read_label(rest)?.trim_start();
            if !rest.starts_with('}') {
                rest = rest.strip_prefix(',').ok_or("a comma or the closing brace is missing")?;
            }
        }
    }

    fn read_label(&mut self, text: &'a str) -> Result<&'a str, &'static str> {
        const OPERATORS: [(&str, Operator); 4] = [
            ("=~", Operator::Matches),
            ("!~", Operator::DoesNotMatch),
            ("!=", Operator::NotEqual),
            ("=", Operator::Equal),
        ];
        let ((name, rest), is_quoted) = match split_name(text) {
            ("", _) => (split_quoted(text).map_err(|_| "a label's name or the closing brace is missing")?, true),
            (name, rest) => ((name.into(), rest), false),
        };
        let rest = rest.trim_start();
        let found = OPERATORS.iter().find_map(|(sign, operator)| Some((*operator, rest.strip_prefix(sign)?)));
        let Some((operator, rest)) = found else {
            if !is_quoted || !self.name.is_empty() {
                return Err("a label is not followed by =, !=, =~ or !~");
            }
            self.name = name;
            return Ok(rest);
        };
        if rest.starts_with('=') {
            return Err("a label is compared with one =");
        }
        let (value, rest) = split_quoted(rest.trim_start())?;
        if name == NAME_LABEL && operator == Operator::Equal && self.name.is_empty() {
            self.name = value;
        } else {
            self.labels.push(Label { name, operator, value });
        }
        Ok(rest)
    }

    /// A label that is absent is empty.
    pub fn label(&self, name: &str) -> &str {
        self.labels.iter().find(|label| label.name == name).map_or("", |label| &label.value)
    }
}

pub struct SeriesSelector {
    pub name: String,
    pub matchers: Vec<Matcher>,
}

pub struct Matcher {
    pub label: String,
    value: Value,
    is_negated: bool,
}

enum Value {
    Text(String),
    Regex(Regex),
}

impl Matcher {
    fn new(Label { name, operator, value }: Label) -> Result<Self, String> {
        let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build();
        let value = match operator {
            Operator::Equal | Operator::NotEqual => Value::Text(value.into()),
            // As in Prometheus, it must match the whole value. A stray bracket would undo that, so it is tried alone too.
            Operator::Matches | Operator::DoesNotMatch => Value::Regex(
                compile(&value)
                    .and_then(|_| compile(&format!("^(?s:{value})$")))
                    .map_err(|error| format!("the regex of {name} is malformed: {error}"))?,
            ),
        };
        Ok(Self {
            label: name.into(),
            value,
            is_negated: matches!(operator, Operator::NotEqual | Operator::DoesNotMatch),
        })
    }

    pub fn matches(&self, value: &str) -> bool {
        let found = match &self.value {
            Value::Text(text) => text == value,
            Value::Regex(regex) => regex.is_match(value),
        };
        found != self.is_negated
    }
}

impl SeriesSelector {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (Series { name, labels }, rest) = Series::parse(text)?;
        if !rest.trim().is_empty() {
            return Err("it has more than a name and labels; functions and ranges need a prometheus check".into());
        }
        if name.is_empty() || labels.iter().any(|label| label.name == NAME_LABEL) {
            return Err("it must name one metric".into());
        }
        Ok(Self { name: name.into(), matchers: labels.into_iter().map(Matcher::new).collect::<Result<_, _>>()? })
    }

    pub fn matches(&self, series: &Series) -> bool {
        series.name == self.name && self.matchers.iter().all(|matcher| matcher.matches(series.label(&matcher.label)))
    }
}
