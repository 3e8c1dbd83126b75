//! YAML text as a tree that knows its lines.
//!
//! The tree is built from the parser's events, so that limits apply before aliases are expanded, and so that a value
//! such as `007` or `1.10` stays as it was typed.

use std::{collections::HashMap, sync::Arc};

use deltatap_core::Error;
use indexmap::IndexMap;
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Span, StrInput, Tag};
use serde_json::Value;

use super::text::MAX_BYTES;

const MAX_DEPTH: usize = 128;
const QUOTING: &str = "indent with spaces, and put straight quotes around a value that starts with * & ! ` ' { [ or %, \
                       holds `: `, or has braces of its own inside `{...}`";

/// A line's number, and the mistake on it.
pub(super) type LineError = (usize, Error);

/// One YAML value. An alias is not copied: it shares the node that it names.
pub(super) struct Node {
    content: NodeValue,
    /// About how many bytes it takes when written out without aliases.
    size: usize,
    /// How many lists and mappings deep it goes.
    depth: usize,
}

enum NodeValue {
    Null,
    Text(String),
    List(Vec<Arc<Node>>),
    /// Each value with the line of its key.
    Mapping(IndexMap<String, (usize, Arc<Node>)>),
}

impl Node {
    pub(super) fn parse(text: &str) -> Result<Arc<Self>, LineError> {
        text.lines().zip(1..).try_for_each(|(line, number)| check_characters(line).map_err(|error| (number, error)))?;
        let mut builder = TreeBuilder {
            text,
            events: Parser::new_from_str(text),
            span: Span::default(),
            anchors: HashMap::new(),
            size: 0,
        };
        let mut root = None;
        loop {
            match builder.next()? {
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
                Event::StreamEnd => return Ok(root.unwrap_or(Arc::new(Self::scalar(NodeValue::Null, 0)))),
                event => {
                    let line = builder.line();
                    let node = builder.node(event, 0)?;
                    if !matches!(node.content, NodeValue::Null) && root.replace(node).is_some() {
                        let error = Error::config("a second document starts here");
                        return Err((line, error.help("remove the `---` above it, or give it a file of its own")));
                    }
                }
            }
        }
    }

    fn scalar(content: NodeValue, size: usize) -> Self {
        Self { content, size, depth: 0 }
    }

    /// Numbers and flags stay text, for the option that reads them to interpret.
    pub(super) fn to_json(&self) -> Value {
        match &self.content {
            NodeValue::Null => Value::Null,
            NodeValue::Text(text) => text.as_str().into(),
            NodeValue::List(items) => items.iter().map(|item| item.to_json()).collect(),
            NodeValue::Mapping(entries) => entries.iter().map(|(key, (_, value))| (key, value.to_json())).collect(),
        }
    }

    /// Follows `keys` down through nested mappings, and gives the line of the deepest one that exists.
    pub(super) fn line_of(&self, keys: &[String]) -> Option<usize> {
        let (NodeValue::Mapping(entries), [first, rest @ ..]) = (&self.content, keys) else { return None };
        let loosely = || entries.iter().find(|(key, _)| key.replace('-', "_").eq_ignore_ascii_case(first));
        let (_, (line, value)) = entries.get_key_value(first).or_else(loosely)?;
        value.line_of(rest).or(Some(*line))
    }
}

struct TreeBuilder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// Where the latest event is in `text`.
    span: Span,
    anchors: HashMap<usize, Arc<Node>>,
    /// About how many bytes have been read, counting each alias as what it stands for.
    size: usize,
}

impl<'a> TreeBuilder<'a> {
    fn next(&mut self) -> Result<Event<'a>, LineError> {
        let Some((event, span)) = self.events.next().transpose().map_err(|cause| not_yaml(&cause, self.text))? else {
            return Ok(Event::StreamEnd);
        };
        self.span = span;
        Ok(event)
    }

    fn line(&self) -> usize {
        self.span.start.line()
    }

    fn error_here(&self, message: &str, remedy: &str) -> LineError {
        (self.line(), Error::config(message).help(remedy))
    }

    /// Reads the node that `event` starts. `depth` is how many lists and mappings surround it.
    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Arc<Node>, LineError> {
        let before = self.size;
        let (anchor, node) = match event {
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned();
                let node =
                    node.ok_or_else(|| self.error_here("an alias is used inside its own anchor", "remove it"))?;
                self.grow(node.size, depth + node.depth)?;
                return Ok(node);
            }
            Event::Scalar(text, style, anchor, tag) => {
                self.check_tag(tag.as_deref())?;
                self.grow(text.len().max(1), depth)?;
                let is_bare = style == ScalarStyle::Plain && tag.is_none();
                if is_bare && text.starts_with(['“', '„', '‘']) {
                    return Err(self.error_here("these are typographic quotes", "use straight ones: \" or '"));
                }
                let is_null = is_bare && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let content = if is_null { NodeValue::Null } else { NodeValue::Text(text.into_owned()) };
                (anchor, Node::scalar(content, self.size - before))
            }
            Event::SequenceStart(anchor, ref tag) | Event::MappingStart(anchor, ref tag) => {
                self.check_tag(tag.as_deref())?;
                self.grow(1, depth + 1)?;
                let is_list = matches!(event, Event::SequenceStart(..));
                let content = if is_list { self.list(depth + 1)? } else { self.mapping(depth + 1)? };
                let inner = match &content {
                    NodeValue::List(items) => items.iter().map(|item| item.depth).max(),
                    NodeValue::Mapping(entries) => entries.values().map(|(_, value)| value.depth).max(),
                    NodeValue::Null | NodeValue::Text(_) => None,
                };
                (anchor, Node { content, size: self.size - before, depth: inner.unwrap_or(0) + 1 })
            }
            _ => return Err(self.error_here("this is not valid YAML: a value is missing", QUOTING)),
        };
        let node = Arc::new(node);
        self.anchors.insert(anchor, node.clone());
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<NodeValue, LineError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(NodeValue::List(items)),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<NodeValue, LineError> {
        let in_braces = !self.span.is_empty();
        let mut entries = IndexMap::new();
        loop {
            let (line, key) = match self.next()? {
                Event::MappingEnd => break,
                event => (self.line(), self.key(event, depth)?),
            };
            let value = match self.next()? {
                // The key may be the rest of a password that has a comma, so it is not shown.
                Event::Scalar(text, ScalarStyle::Plain, ..) if in_braces && text.is_empty() => {
                    let remedy = "put a colon and a space after each key, and quotes around a value that has a comma";
                    return Err(self.error_here("a key inside `{...}` has no value", remedy));
                }
                event => self.node(event, depth)?,
            };
            if let Some((first, _)) = entries.insert(key, (line, value)) {
                let error = Error::config(format!("this key is given twice, first on line {first}"));
                return Err((line, error.help("keep one of them, or check their indentation")));
            }
        }
        if let Some((line, merged)) = entries.shift_remove("<<") {
            let sources =
                if let NodeValue::List(items) = &merged.content { items } else { std::slice::from_ref(&merged) };
            for source in sources {
                let NodeValue::Mapping(more) = &source.content else {
                    return Err((line, Error::config("`<<` needs a mapping").help("write `<<: *anchor`")));
                };
                more.iter().for_each(|(key, value)| _ = entries.entry(key.clone()).or_insert_with(|| value.clone()));
            }
        }
        Ok(NodeValue::Mapping(entries))
    }

    fn key(&mut self, event: Event<'a>, depth: usize) -> Result<String, LineError> {
        match &self.node(event, depth)?.content {
            NodeValue::Text(key) => Ok(key.clone()),
            _ => {
                Err(self
                    .error_here("a key is not plain text", "put quotes around `null`, or a value that starts with `{`"))
            }
        }
    }

    /// YAML takes the `!flag` of `where: !flag` for a tag, which would leave no condition at all.
    fn check_tag(&self, tag: Option<&Tag>) -> Result<(), LineError> {
        match tag {
            Some(tag) if !(tag.is_yaml_core_schema() && matches!(&*tag.suffix, "str" | "int" | "bool")) => {
                Err(self.error_here("YAML reads a leading `!` as a tag", "put quotes around the value"))
            }
            _ => Ok(()),
        }
    }

    /// Counts `size` more bytes at `depth`, and fails if the file is then too large or too deep.
    fn grow(&mut self, size: usize, depth: usize) -> Result<(), LineError> {
        self.size += size;
        if self.size > MAX_BYTES {
            return Err(
                self.error_here("the file is larger than 1 MiB once its aliases are expanded", "use fewer aliases")
            );
        }
        if depth > MAX_DEPTH { Err(too_deep(self.line())) } else { Ok(()) }
    }
}

fn too_deep(line: usize) -> LineError {
    let error = Error::config(format!("the file nests more than {MAX_DEPTH} levels deep"));
    (line, error.help("look for brackets that are never closed"))
}

/// Finds characters that cannot be seen, and that would change what the file means.
fn check_characters(line: &str) -> Result<(), Error> {
    if line.contains('\0') {
        return Err(Error::config("this line has a zero byte").help("save the file as UTF-8, not UTF-16"));
    }
    let unindented = line.trim_start_matches([' ', '-']);
    let after_key = unindented.trim_start_matches(|ch: char| ch.is_alphanumeric() || "_-.".contains(ch));
    let after_colon = after_key.strip_prefix(':').unwrap_or_default().trim_start_matches(' ');
    if unindented.starts_with('\u{a0}') || after_colon.starts_with('\u{a0}') {
        return Err(Error::config("this line has a non-breaking space, as text copied from a web page may")
            .help("replace it with an ordinary space"));
    }
    Ok(())
}

fn not_yaml(cause: &ScanError, text: &str) -> LineError {
    let mut line = cause.marker().line();
    let reason = cause.info();
    // The scanner reads ahead, so it may meet its own, higher limit first.
    if reason == "recursion limit exceeded" {
        return too_deep(line);
    }
    // The scanner reports a tab at the line of the value before it, so find the tab's own line.
    if reason.ends_with("found a tab") {
        line += text.lines().skip(line).position(|later| later.contains('\t')).map_or(0, |index| index + 1);
    }
    (line, Error::config(format!("this is not valid YAML: {reason}")).help(QUOTING))
}
