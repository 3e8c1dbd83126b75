//! Prints micro-batches on standard output, at least once.
//!
//! A console cannot take lines back, so they are printed while a batch is staged, and it holds no position: after a
//! crash the batch that was being printed is printed again.

mod printer;

use std::{io, sync::Arc};

use async_trait::async_trait;
use deltatap_core::{
    Advance, Capabilities, Context, Epoch, Layout, MicroBatch, Mode, Options, Result, Sink, SinkFactory, Staged,
    StreamId, TargetState, Writer,
};
use deltatap_format::{Format, lines};
use futures::TryStreamExt;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use crate::printer::Printer;

/// Prints rows on standard output, at least once.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConsoleConfig {
    /// How rows are shown. The default is `table`.
    #[serde(default)]
    format: ConsoleFormat,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ConsoleFormat {
    /// An aligned table for each batch.
    #[default]
    Table,
    /// One JSON object a line.
    Json,
}

/// Makes the sinks of `type: console`.
pub struct ConsoleFactory {
    printer: Printer,
}

impl ConsoleFactory {
    /// Prints to `out` in place of standard output.
    pub fn printing_to(out: impl io::Write + Send + 'static) -> Self {
        Self { printer: Printer::start(out) }
    }
}

impl Default for ConsoleFactory {
    fn default() -> Self {
        Self::printing_to(io::stdout())
    }
}

impl SinkFactory for ConsoleFactory {
    fn kind(&self) -> &'static str {
        "console"
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        ConsoleConfig::json_schema(generator)
    }

    fn build(&self, options: Options, _: &Context) -> Result<Arc<dyn Sink>> {
        let format = match options.parse::<ConsoleConfig>()?.format {
            ConsoleFormat::Table => Format::Table,
            ConsoleFormat::Json => Format::Json,
        };
        Ok(Arc::new(Console { printer: self.printer.clone(), format }))
    }
}

#[derive(Clone)]
struct Console {
    printer: Printer,
    format: Format,
}

#[async_trait]
impl Sink for Console {
    fn target(&self) -> String {
        "the console".into()
    }

    fn capabilities(&self) -> Capabilities {
        let modes = &[Mode::Changes, Mode::Append];
        Capabilities { modes, default_mode: Mode::Changes, holds_position: false, ordered: true }
    }

    async fn check(&self, _: &Layout) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn inspect(&self, _: &StreamId) -> Result<TargetState> {
        Ok(TargetState::default())
    }

    async fn open(&self, _: &StreamId, epoch: Epoch) -> Result<(Box<dyn Writer>, TargetState)> {
        Ok((Box::new(self.clone()), TargetState { epoch, ..TargetState::default() }))
    }
}

#[async_trait]
impl Writer for Console {
    async fn prepare(&mut self, _: &Layout) -> Result<()> {
        Ok(())
    }

    async fn stage(&self, batch: MicroBatch) -> Result<Box<dyn Staged>> {
        lines(batch.rows, self.format, None).try_for_each(|text| self.printer.print(text)).await?;
        Ok(Box::new(Printed))
    }

    async fn advance(&self, _: Advance) -> Result<()> {
        Ok(())
    }
}

/// A batch whose lines have been written and flushed.
struct Printed;

#[async_trait]
impl Staged for Printed {
    async fn commit(self: Box<Self>, _: Advance) -> Result<()> {
        Ok(())
    }
}
