//! YAML from the parser's events. A deserializer would refuse custom tags, and expand aliases just to check syntax.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::flaw::{Flaw, MAX_VALUES};

const MAX_DEPTH: usize = 128;
const MERGE_KEY: &str = "<<";
/// Text counts as one value for each of these many bytes, so that aliases of a long string are paid for.
const BYTES_PER_VALUE: usize = 512;

/// Also refuses a key that repeats, which most apps do, and others silently half-read.
pub fn check_syntax(text: &str) -> Result<(), Flaw> {
    let mut events = Events::new(text);
    while events.start_document()? {
        let root = events.next()?;
        events.skip(root, 0)?;
    }
    Ok(())
}

/// By the core schema of YAML 1.2, with merge keys. A custom tag is passed over.
pub fn documents(text: &str) -> Result<Vec<Value>, Flaw> {
    check_syntax(text)?;
    let mut builder = Builder { events: Events::new(text), anchors: HashMap::new(), values: 0, deepest: 0 };
    let mut documents = Vec::new();
    while builder.events.start_document()? {
        let root = builder.events.next()?;
        documents.push(builder.build(root, 0)?);
    }
    Ok(documents)
}

/// The line of a field or, where that comes from an alias, of the nearest thing around it.
pub fn line_of(text: &str, document: usize, field: &[String]) -> Option<usize> {
    let mut events = Events::new(text);
    for _ in 0..=document {
        events.start_document().ok()?;
    }
    let mut node = events.next().ok()?;
    let mut line = events.line;
    for step in field {
        let Some(inner) = events.enter(&node, step).ok()? else { break };
        (node, line) = inner;
    }
    Some(line)
}

struct Events<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Of the last event.
    line: usize,
}

impl<'a> Events<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            parser: Parser::new_from_str_with_options(
                text,
                serde_saphyr::granit_parser::options! { emit_comments: false },
            ),
            line: 1,
        }
    }

    fn next(&mut self) -> Result<Event<'a>, Flaw> {
        let next = self.parser.next_event().ok_or_else(|| self.flaw("the file ends too early"))?;
        let (event, span) = next.map_err(|error| Flaw::syntax("YAML", Some(error.marker().line()), &error.info()))?;
        self.line = span.start.line();
        Ok(event)
    }

    /// The next node of the open sequence or mapping.
    fn next_inside(&mut self) -> Result<Option<Event<'a>>, Flaw> {
        Ok(Some(self.next()?).filter(|event| !matches!(event, Event::SequenceEnd | Event::MappingEnd)))
    }

    fn start_document(&mut self) -> Result<bool, Flaw> {
        loop {
            match self.next()? {
                Event::DocumentStart(..) => return Ok(true),
                Event::StreamEnd => return Ok(false),
                _ => {}
            }
        }
    }

    fn flaw(&self, problem: &str) -> Flaw {
        Flaw::syntax("YAML", Some(self.line), problem)
    }

    fn check_depth(&self, depth: usize) -> Result<(), Flaw> {
        if depth <= MAX_DEPTH {
            return Ok(());
        }
        Err(Flaw::plain(Some(self.line), format!("nested more than {MAX_DEPTH} levels deep")))
    }

    /// Reads to the end of the node that `start` begins.
    fn skip(&mut self, start: Event<'a>, depth: usize) -> Result<(), Flaw> {
        self.check_depth(depth)?;
        let is_mapping = matches!(start, Event::MappingStart(..));
        if !is_mapping && !matches!(start, Event::SequenceStart(..)) {
            return Ok(());
        }
        let mut keys = HashSet::new();
        while let Some(mut node) = self.next_inside()? {
            if is_mapping {
                if let Event::Scalar(key, style, _, tag) = &node
                    && key != MERGE_KEY
                    && !keys.insert((key.clone(), scalar(key, *style, tag.as_deref()).is_string()))
                {
                    return Err(self.flaw(&format!("the key {key:?} appears twice")));
                }
                self.skip(node, depth + 1)?;
                node = self.next()?;
            }
            self.skip(node, depth + 1)?;
        }
        Ok(())
    }

    /// Reads up to the value at a key or index of the node that `start` begins. Gives its first event, and its line.
    fn enter(&mut self, start: &Event<'a>, step: &str) -> Result<Option<(Event<'a>, usize)>, Flaw> {
        let is_mapping = matches!(start, Event::MappingStart(..));
        let mut index = 0;
        while (is_mapping || matches!(start, Event::SequenceStart(..)))
            && let Some(mut node) = self.next_inside()?
        {
            let (line, mut is_wanted) = (self.line, step.parse() == Ok(index));
            if is_mapping {
                is_wanted = node.scalar().is_some_and(|(key, _)| key == step);
                self.skip(node, 0)?;
                node = self.next()?;
            }
            if is_wanted {
                return Ok(Some((node, line)));
            }
            self.skip(node, 0)?;
            index += 1;
        }
        Ok(None)
    }
}

struct Builder<'a> {
    events: Events<'a>,
    anchors: HashMap<usize, Anchored>,
    /// How many values have been made, copies included.
    values: usize,
    /// The greatest depth reached within the node being built.
    deepest: usize,
}

struct Anchored {
    value: Value,
    values: usize,
    height: usize,
}

impl<'a> Builder<'a> {
    fn build(&mut self, start: Event<'a>, depth: usize) -> Result<Value, Flaw> {
        let (anchor, values_before) = (start.anchor_id(), self.values);
        let deepest_before = std::mem::replace(&mut self.deepest, depth);
        self.spend(1 + start.scalar().map_or(0, |(text, _)| text.len() / BYTES_PER_VALUE))?;
        let value = match start {
            Event::Scalar(text, style, _, tag) => scalar(&text, style, tag.as_deref()),
            Event::Alias(anchor) => self.expand(anchor, depth)?,
            Event::MappingStart(..) => self.mapping(depth)?.into(),
            _ => {
                let mut items = Vec::new();
                while let Some(item) = self.events.next_inside()? {
                    items.push(self.build(item, depth + 1)?);
                }
                items.into()
            }
        };
        if let Some(anchor) = anchor {
            let (values, height) = (self.values - values_before, self.deepest - depth);
            self.spend(values)?;
            self.anchors.insert(anchor, Anchored { value: value.clone(), values, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(value)
    }

    fn spend(&mut self, values: usize) -> Result<(), Flaw> {
        self.values += values;
        if self.values <= MAX_VALUES { Ok(()) } else { Err(Flaw::too_many_values(Some(self.events.line))) }
    }

    fn expand(&mut self, anchor: usize, depth: usize) -> Result<Value, Flaw> {
        let endless =
            || Flaw::plain(Some(self.events.line), "an alias is inside its own anchor, which no schema can check");
        let anchored = self.anchors.get(&anchor).ok_or_else(endless)?;
        let (value, values) = (anchored.value.clone(), anchored.values);
        self.deepest = depth + anchored.height;
        self.events.check_depth(self.deepest)?;
        self.spend(values).map(|()| value)
    }

    fn mapping(&mut self, depth: usize) -> Result<Map<String, Value>, Flaw> {
        let (mut mapping, mut merged) = (Map::new(), Vec::new());
        while let Some(key) = self.events.next_inside()? {
            let is_merge = key.scalar() == Some((MERGE_KEY, ScalarStyle::Plain));
            let spelling = key.scalar().map(|(text, _)| text.to_owned());
            let key = match (self.build(key, depth + 1)?, spelling) {
                (_, Some(text)) | (Value::String(text), _) => text,
                (Value::Array(_) | Value::Object(_), _) => {
                    return Err(Flaw::plain(
                        Some(self.events.line),
                        "a key is a list or a mapping, which no schema can check",
                    ));
                }
                (other, _) => other.to_string(),
            };
            let value = self.events.next()?;
            match self.build(value, depth + 1)? {
                Value::Array(sources) if is_merge => merged.extend(sources),
                source if is_merge => merged.push(source),
                value => drop(mapping.insert(key, value)),
            }
        }
        for source in merged {
            let Value::Object(source) = source else { return Err(self.events.flaw("<< takes only mappings")) };
            for (key, value) in source {
                mapping.entry(key).or_insert(value);
            }
        }
        Ok(mapping)
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let is_typed = match tag.and_then(Tag::core_suffix) {
        Some(name) => matches!(name, "null" | "bool" | "int" | "float"),
        None => style == ScalarStyle::Plain,
    };
    match text {
        _ if !is_typed => text.into(),
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

fn number(text: &str) -> Option<Value> {
    let in_base = |prefix, base| u64::from_str_radix(text.strip_prefix(prefix)?, base).ok();
    let unsigned = in_base("0x", 16).or_else(|| in_base("0o", 8)).or_else(|| text.parse().ok()).map(Value::from);
    let integer = unsigned.or_else(|| text.parse::<i64>().ok().map(Value::from));
    integer.or_else(|| text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from))
}
