//! Builds a pipeline's streams from its file.

use std::{path::Path, sync::Arc};

use deltatap_core::{Context, Error, Options, Result, StreamId};
use deltatap_runtime::{Checkpoint, Feed, Policy, Shape, Stream};
use deltatap_storage::Location;
use deltatap_transform::sql::Query;
use serde_json::Value;

use super::{
    Document, rules,
    sections::{PipelineSection, SinkSection, SourceSection},
};
use crate::Registry;

const DEFAULT_CHECKPOINT: &str = ".deltatap";

/// A pipeline file that has passed every check that needs no network.
pub struct Pipeline {
    document: Document,
    name: String,
    streams: Vec<Arc<Stream>>,
}

/// What every stream of a pipeline shares.
struct Common<'a> {
    registry: &'a Registry,
    context: Context,
    name: String,
    source: SourceSection,
    feed: Arc<Feed>,
    queries: Vec<Query>,
    checkpoint: Checkpoint,
}

impl Pipeline {
    pub fn load(path: &Path, registry: &Registry) -> Result<Self> {
        let document = Document::read(path)?;
        let (name, streams) =
            build(document.options()?, document.context(), registry).map_err(|error| document.locate(error))?;
        Ok(Self { document, name, streams })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> &Path {
        self.document.path()
    }

    pub fn streams(&self) -> &[Arc<Stream>] {
        &self.streams
    }

    /// Adds the file and line to an error that a stream met later, if it blames the SQL or the key.
    pub fn locate(&self, stream: &StreamId, error: Error) -> Error {
        match error.key_path().first().map(String::as_str) {
            Some("where" | "select" | "sinks" | "source") => self.document.locate(error),
            Some("key" | "order_by") => self.document.locate(error.at(&stream.sink).at("sinks")),
            _ => error,
        }
    }
}

fn build(options: Options, mut context: Context, registry: &Registry) -> Result<(String, Vec<Arc<Stream>>)> {
    let file: PipelineSection = options.parse()?;
    check_name(&file.name).map_err(|error| error.at("name"))?;
    context.ca_file = file.tls.ca_file.map(|path| context.path(path));
    if let Some(path) = &context.ca_file {
        deltatap_net::read_certificates(path).map_err(|cause| {
            Error::config(cause.to_string()).help("give a file of PEM certificates").at("ca_file").at("tls")
        })?;
    }
    let (source, feed, mut queries) = source(file.source, &context, registry).map_err(|error| error.at("source"))?;
    queries.push(Query::parse(file.r#where.as_deref(), &file.select)?);
    let folder =
        Location::open(file.checkpoint.as_deref().unwrap_or(DEFAULT_CHECKPOINT), &file.checkpoint_storage, &context);
    let checkpoint = Checkpoint::new(folder.map_err(|error| error.at("checkpoint"))?);
    if file.sinks.is_empty() {
        return Err(Error::config("there is no sink").help("add one, such as `screen: {type: console}`").at("sinks"));
    }
    let common = Common { registry, context, name: file.name, source, feed, queries, checkpoint };
    let stream = |(name, section): (String, Value)| common.stream(&name, section).map_err(|e| e.at(name).at("sinks"));
    let streams = file.sinks.into_iter().map(stream).collect::<Result<_>>()?;
    Ok((common.name, streams))
}

fn source(section: Value, context: &Context, registry: &Registry) -> Result<(SourceSection, Arc<Feed>, Vec<Query>)> {
    let mut options = Options::new(section)?;
    let common: SourceSection = options.take()?;
    let source = registry.source(&common.r#type).map_err(|error| error.at("type"))?.build(options, context)?;
    let deletes = common.delete_when.as_deref().map(|condition| {
        if source.has_history() {
            return Err(Error::config("`delete_when` is for `follow: watermark` and `follow: snapshots`")
                .help("with a change feed, leave such rows out with `where`"));
        }
        Ok(Query::excluding(condition)?.within(&["source", "delete_when"]))
    });
    let queries = Vec::from_iter(deletes.transpose().map_err(|error| error.at("delete_when"))?);
    let feed = Arc::new(Feed::new(source, common.poll.map(|poll| poll.0)));
    Ok((common, feed, queries))
}

impl Common<'_> {
    fn stream(&self, name: &str, section: Value) -> Result<Arc<Stream>> {
        check_name(name)?;
        let mut options = Options::new(section)
            .map_err(|error| error.help("each sink has a name, with its `type` and settings indented below that"))?;
        let settings: SinkSection = options.take()?;
        let sink =
            self.registry.sink(&settings.r#type).map_err(|error| error.at("type"))?.build(options, &self.context)?;
        let mode = rules::mode(&settings, sink.capabilities())?;
        let start = rules::start(&settings, &self.source, mode)?;
        if !self.feed.source.has_history() {
            rules::fit_without_history(&settings, &self.source, mode)?;
        }
        let query = Query::parse(settings.r#where.as_deref(), &settings.select)?.within(&["sinks", name]);
        let SinkSection { key, order_by, only, on_change, on_existing, shared, renamed_from, batch, .. } = settings;
        let queries = self.queries.iter().cloned().chain([query]).collect();
        let on_history_lost = self.source.on_history_lost;
        Ok(Arc::new(Stream {
            id: StreamId { pipeline: self.name.clone(), sink: name.into(), table: self.feed.source.table().into() },
            feed: self.feed.clone(),
            checkpoint: self.checkpoint.clone(),
            shape: Shape { mode, queries, key, order_by, only, on_change: on_change.unwrap_or_default() },
            policy: Policy {
                start,
                batch,
                on_history_lost,
                on_existing: on_existing.unwrap_or_default(),
                shared,
                renamed_from,
            },
            status: Default::default(),
            sink,
        }))
    }
}

fn check_name(name: &str) -> Result<()> {
    if name.trim().is_empty() || name.contains('/') || name.contains(char::is_control) {
        return Err(Error::config("a name must be one line with no `/`").help("use letters, digits, `-` and `_`"));
    }
    Ok(())
}
