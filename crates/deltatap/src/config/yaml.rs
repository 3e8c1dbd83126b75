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

/// A mistake and its line.
pub(super) type Fault = (usize, Error);

/// Aliases share the node that they name.
pub(super) struct Node {
    content: Content,
    /// About how many bytes it takes when written out without aliases.
    size: usize,
    /// How many lists and mappings deep it goes.
    depth: usize,
}

enum Content {
    Null,
    Text(String),
    List(Vec<Arc<Node>>),
    /// Each value with the line of its key.
    Mapping(IndexMap<String, (usize, Arc<Node>)>),
}

impl Node {
    pub(super) fn parse(text: &str) -> Result<Arc<Self>, Fault> {
        text.lines().zip(1..).try_for_each(|(line, number)| check_characters(line).map_err(|error| (number, error)))?;
        let mut reader = Reader {
            text,
            events: Parser::new_from_str(text),
            span: Span::default(),
            anchors: HashMap::new(),
            size: 0,
        };
        let mut root = None;
        loop {
            match reader.next()? {
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
                Event::StreamEnd => return Ok(root.unwrap_or(Arc::new(Self::scalar(Content::Null, 0)))),
                event => {
                    let (line, node) = (reader.line(), reader.node(event, 0)?);
                    if !matches!(node.content, Content::Null) && root.replace(node).is_some() {
                        let error = Error::config("a second document starts here");
                        return Err((line, error.help("remove the `---` above it, or give it a file of its own")));
                    }
                }
            }
        }
    }

    fn scalar(content: Content, size: usize) -> Self {
        Self { content, size, depth: 0 }
    }

    /// Numbers and flags stay text, for the option that reads them to interpret.
    pub(super) fn to_json(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Text(text) => text.as_str().into(),
            Content::List(items) => items.iter().map(|item| item.to_json()).collect(),
            Content::Mapping(entries) => entries.iter().map(|(key, (_, value))| (key, value.to_json())).collect(),
        }
    }

    /// The line of the last of `keys` that is there.
    pub(super) fn line_of(&self, keys: &[String]) -> Option<usize> {
        let (Content::Mapping(entries), [wanted, rest @ ..]) = (&self.content, keys) else { return None };
        let loosely = || entries.iter().find(|(key, _)| key.replace('-', "_").eq_ignore_ascii_case(wanted));
        let (_, (line, value)) = entries.get_key_value(wanted).or_else(loosely)?;
        value.line_of(rest).or(Some(*line))
    }
}

struct Reader<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// Of the latest event.
    span: Span,
    anchors: HashMap<usize, Arc<Node>>,
    /// Of all that has been read.
    size: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, Fault> {
        let Some((event, span)) = self.events.next().transpose().map_err(|cause| not_yaml(&cause, self.text))? else {
            return Ok(Event::StreamEnd);
        };
        self.span = span;
        Ok(event)
    }

    fn line(&self) -> usize {
        self.span.start.line()
    }

    fn fault(&self, message: &str, remedy: &str) -> Fault {
        (self.line(), Error::config(message).help(remedy))
    }

    /// Reads the node that `event` starts, inside `depth` others.
    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Arc<Node>, Fault> {
        let before = self.size;
        let (anchor, node) = match event {
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned();
                let node = node.ok_or_else(|| self.fault("an alias is used inside its own anchor", "remove it"))?;
                self.grow(node.size, depth + node.depth)?;
                return Ok(node);
            }
            Event::Scalar(text, style, anchor, tag) => {
                self.check_tag(tag.as_deref())?;
                self.grow(text.len().max(1), depth)?;
                let is_bare = style == ScalarStyle::Plain && tag.is_none();
                if is_bare && text.starts_with(['“', '„', '‘']) {
                    return Err(self.fault("these are typographic quotes", "use straight ones: \" or '"));
                }
                let is_null = is_bare && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let content = if is_null { Content::Null } else { Content::Text(text.into_owned()) };
                (anchor, Node::scalar(content, self.size - before))
            }
            Event::SequenceStart(anchor, ref tag) | Event::MappingStart(anchor, ref tag) => {
                self.check_tag(tag.as_deref())?;
                self.grow(1, depth + 1)?;
                let is_list = matches!(event, Event::SequenceStart(..));
                let content = if is_list { self.list(depth + 1)? } else { self.mapping(depth + 1)? };
                let inner = match &content {
                    Content::List(items) => items.iter().map(|item| item.depth).max(),
                    Content::Mapping(entries) => entries.values().map(|(_, value)| value.depth).max(),
                    Content::Null | Content::Text(_) => None,
                };
                (anchor, Node { content, size: self.size - before, depth: inner.unwrap_or(0) + 1 })
            }
            _ => return Err(self.fault("this is not valid YAML: a value is missing", QUOTING)),
        };
        let node = Arc::new(node);
        self.anchors.insert(anchor, node.clone());
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Content, Fault> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Content::List(items)),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Content, Fault> {
        let (mut entries, in_braces) = (IndexMap::new(), !self.span.is_empty());
        loop {
            let (line, key) = match self.next()? {
                Event::MappingEnd => break,
                event => (self.line(), self.key(event, depth)?),
            };
            let value = match self.next()? {
                // The key may be the rest of a password that has a comma, so it is not shown.
                Event::Scalar(text, ScalarStyle::Plain, ..) if in_braces && text.is_empty() => {
                    let remedy = "put a colon and a space after each key, and quotes around a value that has a comma";
                    return Err(self.fault("a key inside `{...}` has no value", remedy));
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
                if let Content::List(items) = &merged.content { items } else { std::slice::from_ref(&merged) };
            for source in sources {
                let Content::Mapping(more) = &source.content else {
                    return Err((line, Error::config("`<<` needs a mapping").help("write `<<: *anchor`")));
                };
                more.iter().for_each(|(key, value)| _ = entries.entry(key.clone()).or_insert_with(|| value.clone()));
            }
        }
        Ok(Content::Mapping(entries))
    }

    fn key(&mut self, event: Event<'a>, depth: usize) -> Result<String, Fault> {
        match &self.node(event, depth)?.content {
            Content::Text(key) => Ok(key.clone()),
            _ => {
                Err(self.fault("a key is not plain text", "put quotes around `null`, or a value that starts with `{`"))
            }
        }
    }

    /// YAML takes the `!flag` of `where: !flag` for a tag, which would leave no condition at all.
    fn check_tag(&self, tag: Option<&Tag>) -> Result<(), Fault> {
        match tag {
            Some(tag) if !(tag.is_yaml_core_schema() && matches!(&*tag.suffix, "str" | "int" | "bool")) => {
                Err(self.fault("YAML reads a leading `!` as a tag", "put quotes around the value"))
            }
            _ => Ok(()),
        }
    }

    fn grow(&mut self, size: usize, depth: usize) -> Result<(), Fault> {
        self.size += size;
        if self.size > MAX_BYTES {
            return Err(self.fault("the file is larger than 1 MiB once its aliases are expanded", "use fewer aliases"));
        }
        if depth > MAX_DEPTH { Err(too_deep(self.line())) } else { Ok(()) }
    }
}

fn too_deep(line: usize) -> Fault {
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

fn not_yaml(cause: &ScanError, text: &str) -> Fault {
    let (mut line, reason) = (cause.marker().line(), cause.info());
    // The scanner reads ahead, so it may meet its own, higher limit first.
    if reason == "recursion limit exceeded" {
        return too_deep(line);
    }
    // It blames a tab on the value before it.
    if reason.ends_with("found a tab") {
        line += text.lines().skip(line).position(|later| later.contains('\t')).map_or(0, |index| index + 1);
    }
    (line, Error::config(format!("this is not valid YAML: {reason}")).help(QUOTING))
}
