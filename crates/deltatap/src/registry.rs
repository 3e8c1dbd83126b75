//! The types of source and sink that a pipeline file or a command can name.

use std::sync::Arc;

use deltatap_core::{Context, Error, Options, Result, Sink, SinkFactory, SourceFactory, nearest, shown_key};
use schemars::{JsonSchema, Schema, SchemaGenerator};

/// The factories for each `type` of source and sink. Start from [`Registry::default`], and add your own.
pub struct Registry {
    sources: Vec<Box<dyn SourceFactory>>,
    sinks: Vec<Box<dyn AnySinkFactory>>,
}

/// A [`SinkFactory`] whose type of settings is hidden, so that factories of all types fit in one list.
pub(crate) trait AnySinkFactory: Send + Sync {
    fn kind(&self) -> &'static str;

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema;

    fn build(&self, options: Options, context: &Context) -> Result<Arc<dyn Sink>>;
}

impl<F: SinkFactory> AnySinkFactory for F {
    fn kind(&self) -> &'static str {
        F::KIND
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        F::Config::json_schema(generator)
    }

    fn build(&self, options: Options, context: &Context) -> Result<Arc<dyn Sink>> {
        SinkFactory::build(self, options.parse()?, context)
    }
}

/// Every built-in source, and every built-in sink whose cargo feature is on.
impl Default for Registry {
    fn default() -> Self {
        Self {
            sources: vec![
                Box::<deltatap_source::SharingFactory>::default(),
                Box::<deltatap_source::DeltaFactory>::default(),
            ],
            sinks: vec![
                #[cfg(feature = "postgres")]
                Box::<deltatap_sink_postgres::PostgresFactory>::default(),
                #[cfg(feature = "kafka")]
                Box::<deltatap_sink_kafka::KafkaFactory>::default(),
                #[cfg(feature = "parquet")]
                Box::<deltatap_sink_parquet::ParquetFactory>::default(),
                #[cfg(feature = "delta")]
                Box::<deltatap_sink_delta::DeltaFactory>::default(),
                #[cfg(feature = "http")]
                Box::<deltatap_sink_http::HttpFactory>::default(),
                #[cfg(feature = "console")]
                Box::<deltatap_sink_console::ConsoleFactory>::default(),
            ],
        }
    }
}

impl Registry {
    /// Adds a type of source. It replaces any that has the same name.
    #[must_use]
    pub fn with_source(mut self, factory: impl SourceFactory + 'static) -> Self {
        self.sources.retain(|other| other.kind() != factory.kind());
        self.sources.push(Box::new(factory));
        self
    }

    /// Adds a type of sink. It replaces any that has the same name.
    #[must_use]
    pub fn with_sink(mut self, factory: impl SinkFactory) -> Self {
        self.sinks.retain(|other| other.kind() != factory.kind());
        self.sinks.push(Box::new(factory));
        self
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &dyn SourceFactory> {
        self.sources.iter().map(|factory| &**factory)
    }

    pub(crate) fn sinks(&self) -> impl Iterator<Item = &dyn AnySinkFactory> {
        self.sinks.iter().map(|factory| &**factory)
    }

    pub(crate) fn source(&self, kind: &str) -> Result<&dyn SourceFactory> {
        find("source", kind, self.sources().map(|factory| (factory.kind(), factory)).collect())
    }

    pub(crate) fn sink(&self, kind: &str) -> Result<&dyn AnySinkFactory> {
        find("sink", kind, self.sinks().map(|factory| (factory.kind(), factory)).collect())
    }
}

fn find<T: Copy>(what: &str, kind: &str, factories: Vec<(&str, T)>) -> Result<T> {
    let entry = factories.iter().find(|(name, _)| name.eq_ignore_ascii_case(kind.trim()));
    entry.map(|(_, factory)| *factory).ok_or_else(|| {
        let names: Vec<_> = factories.iter().map(|(name, _)| *name).collect();
        let guess = nearest(kind, names.iter().copied()).map(|near| format!("did you mean `{near}`? "));
        Error::config(format!("there is no {what} of type `{}`", shown_key(kind))).help(format!(
            "{}the types are: {}",
            guess.unwrap_or_default(),
            names.join(", ")
        ))
    })
}
