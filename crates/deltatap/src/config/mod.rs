//! The pipeline file: from YAML text to streams that are ready to run. Nothing here uses the network.

mod dead_letter;
mod document;
mod pipeline;
mod placeholders;
mod rules;
mod sections;
mod template;
#[cfg(test)]
mod tests;
mod text;
mod variables;
mod yaml;

pub(crate) use document::Document;
pub use pipeline::Pipeline;
pub(crate) use sections::{PipelineSection, SinkSection, SourceSection};
pub(crate) use variables::fill as fill_variables;
