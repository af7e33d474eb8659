//! YAML from the parser's events. A deserializer would refuse custom tags, and expand aliases just to check syntax.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde_json::Value;
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, StrInput, Tag};

use super::flaw::{Flaw, MAX_DEPTH, MAX_VALUES};
use super::tree::{Member, Node, Shape};
use super::yaml_scalar::{can_be_plain, double_quoted, single_quoted};

/// Each costs one more reading of the file.
const MAX_LONE_DASHES: usize = 64;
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

/// YAML forbids the `-` of `[gzip, -c, -]`, but libyaml and go-yaml take it, and so do most apps.
pub fn quote_lone_dashes(mut text: Cow<'_, str>) -> Cow<'_, str> {
    let candidates: usize = ["-]", "-,", "-}"].into_iter().map(|end| text.matches(end).count()).sum();
    for _ in 0..candidates.min(MAX_LONE_DASHES) {
        let error = Events::new(&text).parser.find_map(Result::err);
        let error = error.filter(|error| matches!(error.kind(), ErrorKind::PlainScalarStartsWithDashFlowIndicator));
        let Some((at, '-')) = error.and_then(|error| text.char_indices().nth(error.marker().index())) else { break };
        text.to_mut().replace_range(at..=at, "'-'");
    }
    text
}

#[derive(Clone)]
pub struct Scalar {
    /// By the core schema of YAML 1.2. A custom tag is passed over.
    pub value: Value,
    /// On one line, in its own style; absent for a string that was a block.
    pub spelling: Option<String>,
}

/// With aliases and merge keys expanded.
pub fn trees(text: &str) -> Result<Vec<Node<Scalar>>, Flaw> {
    check_syntax(text)?;
    let mut builder = Builder { events: Events::new(text), anchors: HashMap::new(), values: 0, deepest: 0 };
    let mut documents = Vec::new();
    while builder.events.start_document()? {
        let root = builder.events.next()?;
        documents.push(builder.build(root, 0)?);
    }
    Ok(documents)
}

pub fn documents(text: &str) -> Result<Vec<Value>, Flaw> {
    Ok(trees(text)?.into_iter().map(value_of).collect())
}

fn value_of(node: Node<Scalar>) -> Value {
    match node.shape {
        Shape::Scalar(scalar) => scalar.value,
        Shape::List(items) => items.into_iter().map(value_of).collect(),
        Shape::Map(members) => members.into_iter().map(|member| (member.name, value_of(member.node))).collect(),
    }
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

pub struct Events<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// These three are of the last event.
    pub line: usize,
    pub column: usize,
    pub bytes: Range<usize>,
}

impl<'a> Events<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            parser: Parser::new_from_str_with_options(
                text,
                serde_saphyr::granit_parser::options! { emit_comments: false, block_scalar_eof_without_line_feed: true },
            ),
            line: 1,
            column: 0,
            bytes: 0..0,
        }
    }

    pub fn next(&mut self) -> Result<Event<'a>, Flaw> {
        let next = self.parser.next_event().ok_or_else(|| self.flaw("the file ends too early"))?;
        let (event, span) = next.map_err(|error| Flaw::syntax("YAML", Some(error.marker().line()), &error.info()))?;
        (self.line, self.column) = (span.start.line(), span.start.col());
        self.bytes = span.byte_range().unwrap_or_default();
        Ok(event)
    }

    /// The next node of the open sequence or mapping.
    pub fn next_inside(&mut self) -> Result<Option<Event<'a>>, Flaw> {
        Ok(Some(self.next()?).filter(|event| !matches!(event, Event::SequenceEnd | Event::MappingEnd)))
    }

    pub fn start_document(&mut self) -> Result<bool, Flaw> {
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

    pub fn check_depth(&self, depth: usize) -> Result<(), Flaw> {
        if depth <= MAX_DEPTH { Ok(()) } else { Err(Flaw::too_deep(self.line)) }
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
    value: Node<Scalar>,
    values: usize,
    height: usize,
}

impl<'a> Builder<'a> {
    fn build(&mut self, start: Event<'a>, depth: usize) -> Result<Node<Scalar>, Flaw> {
        let (anchor, values_before) = (start.anchor_id(), self.values);
        let deepest_before = std::mem::replace(&mut self.deepest, depth);
        self.spend(1 + start.scalar().map_or(0, |(text, _)| text.len() / BYTES_PER_VALUE))?;
        let (line, tag) = (self.events.line, start.tag().map(written_tag));
        let node = |shape| Node { tag, ..Node::new(line, shape) };
        let value = match start {
            Event::Scalar(text, style, _, tag) => {
                let spelling = self.spelling(&text, style);
                node(Shape::Scalar(Scalar { value: scalar(&text, style, tag.as_deref()), spelling }))
            }
            Event::Alias(anchor) => self.expand(anchor, depth)?,
            Event::MappingStart(..) => node(Shape::Map(self.mapping(depth)?)),
            _ => {
                let mut items = Vec::new();
                while let Some(item) = self.events.next_inside()? {
                    items.push(self.build(item, depth + 1)?);
                }
                node(Shape::List(items))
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

    /// Of the scalar that was just read.
    fn spelling(&self, text: &str, style: ScalarStyle) -> Option<String> {
        let written = self.events.text.get(self.events.bytes.clone()).unwrap_or_default();
        Some(match style {
            // The parser gives `~` for a value that is left out.
            ScalarStyle::Plain if text == "~" && written != "~" => String::new(),
            ScalarStyle::Plain if can_be_plain(text) => text.to_owned(),
            ScalarStyle::Plain | ScalarStyle::SingleQuoted => single_quoted(text),
            ScalarStyle::DoubleQuoted if written.ends_with('"') && !written.contains(['\n', '\r', '#']) => {
                written.into()
            }
            ScalarStyle::DoubleQuoted => double_quoted(text),
            ScalarStyle::Literal | ScalarStyle::Folded => return None,
        })
    }

    fn spend(&mut self, values: usize) -> Result<(), Flaw> {
        self.values += values;
        if self.values <= MAX_VALUES { Ok(()) } else { Err(Flaw::too_many_values(Some(self.events.line))) }
    }

    fn expand(&mut self, anchor: usize, depth: usize) -> Result<Node<Scalar>, Flaw> {
        let endless = || {
            Flaw::plain(Some(self.events.line), "an alias is inside its own anchor, so it cannot be checked or merged")
        };
        let anchored = self.anchors.get(&anchor).ok_or_else(endless)?;
        let (value, values) = (anchored.value.clone(), anchored.values);
        self.deepest = depth + anchored.height;
        self.events.check_depth(self.deepest)?;
        self.spend(values).map(|()| value)
    }

    fn mapping(&mut self, depth: usize) -> Result<Vec<Member<Scalar>>, Flaw> {
        let (mut members, mut merged) = (Vec::new(), Vec::new());
        while let Some(key) = self.events.next_inside()? {
            let is_merge = key.scalar() == Some((MERGE_KEY, ScalarStyle::Plain));
            let (text, line) = (key.scalar().map(|(text, _)| text.to_owned()), self.events.line);
            let Node { shape: Shape::Scalar(key), tag, .. } = self.build(key, depth + 1)? else {
                return Err(Flaw::plain(Some(line), "a key is a list or a mapping, so it cannot be checked or merged"));
            };
            let name = text.unwrap_or_else(|| key.value.as_str().map_or_else(|| key.value.to_string(), str::to_owned));
            let key =
                key.spelling.map_or_else(|| double_quoted(&name), |it| if it.is_empty() { "~".into() } else { it });
            let key = tag.map_or_else(|| key.clone(), |tag| format!("{tag} {key}"));
            let value = self.events.next()?;
            match self.build(value, depth + 1)? {
                Node { shape: Shape::List(sources), .. } if is_merge => merged.extend(sources),
                source if is_merge => merged.push(source),
                node => members.push(Member::new(name, key, line, node)),
            }
        }
        let mut names: HashSet<String> = members.iter().map(|member| member.name.clone()).collect();
        for source in merged {
            let Shape::Map(source) = source.shape else { return Err(self.events.flaw("<< takes only mappings")) };
            members.extend(source.into_iter().filter(|member| names.insert(member.name.clone())));
        }
        Ok(members)
    }
}

/// So that it needs no `%TAG` directive.
fn written_tag(tag: &Tag) -> String {
    match tag.original_parts().0 {
        "" | "!" | "!!" if matches!(tag.handle(), "" | "!" | "tag:yaml.org,2002:") => tag.original(),
        _ => format!("!<{}{}>", tag.handle(), tag.suffix()),
    }
}

pub fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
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
