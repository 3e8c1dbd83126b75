//! Prints micro-batches on standard output, at least once.

mod printer;

use std::{io, sync::Arc};

use async_trait::async_trait;
use deltatap_core::{Context, MicroBatch, Outlet, Result, Sink, SinkFactory};
use deltatap_format::{Format, lines};
use futures::TryStreamExt;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::printer::Printer;

/// Prints rows on standard output, at least once.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsoleConfig {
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
    /// One JSON object on each line.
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
    const KIND: &'static str = "console";
    type Config = ConsoleConfig;

    fn build(&self, config: ConsoleConfig, _: &Context) -> Result<Arc<dyn Sink>> {
        let format = match config.format {
            ConsoleFormat::Table => Format::Table,
            ConsoleFormat::Json => Format::Json,
        };
        Ok(Console { printer: self.printer.clone(), format }.into_sink())
    }
}

struct Console {
    printer: Printer,
    format: Format,
}

#[async_trait]
impl Outlet for Console {
    fn target(&self) -> String {
        "the console".into()
    }

    async fn send(&self, batch: MicroBatch) -> Result<()> {
        lines(batch.rows, self.format, None).try_for_each(|text| self.printer.print(text)).await
    }
}
