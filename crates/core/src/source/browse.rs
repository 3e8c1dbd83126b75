//! Looks at a table without following it, for `deltatap describe`, `read`, `changes`, `files` and `init`.
//!
//! A plain [`Source`] is enough to browse a table as it is now. A source implements [`TableBrowser`] only to offer
//! more, such as earlier versions or a list of files.

use std::{collections::BTreeMap, sync::Arc};

use arrow::datatypes::{FieldRef, SchemaRef};
use async_trait::async_trait;
use serde_json::Value;

use super::{
    Label, ScanFor, Source, SourceInfo, Version,
    snapshot::{SnapshotRows, current_rows},
};
use crate::{Cursor, Error, Result, Secret, Timestamp};

/// One table, opened by [`SourceFactory::browse`](super::SourceFactory::browse).
///
/// A `version` of `None` means the table as it is now. Each default either works from [`source`](Self::source), or
/// fails with a message that says what this type of source lacks.
#[async_trait]
pub trait TableBrowser: Send + Sync {
    fn source(&self) -> Arc<dyn Source>;

    /// What `describe` shows. The default has what [`Source::describe`] gives, with Arrow's names for the types.
    async fn details(&self, version: Option<Version>) -> Result<TableDetails> {
        let source = self.source();
        if version.is_some() {
            return Err(no_versions(source.info()));
        }
        let now = source.describe().await?;
        Ok(TableDetails {
            id: now.id,
            version: source.label(&now.head)?,
            description: None,
            columns: now.schema.fields().iter().map(ColumnDetails::from).collect(),
            schema: now.schema,
            partition_columns: Vec::new(),
            features: Vec::new(),
            properties: BTreeMap::new(),
            has_change_feed: source.info().has_history,
        })
    }

    /// What `read` prints. The default reads what a new stream would get from `start: snapshot`.
    async fn snapshot(&self, version: Option<Version>, scan_for: ScanFor<'_>) -> Result<SnapshotRows> {
        match version {
            Some(_) => Err(no_versions(self.source().info())),
            None => current_rows(self.source(), scan_for).await,
        }
    }

    /// Where the data files are, for `files`. The URLs are secrets, because they may be signed.
    async fn file_urls(&self, _version: Option<Version>) -> Result<Vec<Secret>> {
        let SourceInfo { kind, .. } = self.source().info();
        Err(Error::config(format!("a source of type `{kind}` has no files to list"))
            .help("`deltatap read` prints its rows"))
    }

    /// Lets a command check a version that the user gave.
    async fn newest_version(&self) -> Result<Version> {
        Err(no_versions(self.source().info()))
    }

    /// The last version that was committed at or before `time`.
    async fn version_at_or_before(&self, _time: Timestamp) -> Result<Version> {
        Err(no_versions(self.source().info()))
    }

    /// What [`Source::head`] gave while `version` was the newest. `changes --to` plans up to it.
    fn head_at(&self, _version: Version) -> Result<Cursor> {
        Err(no_versions(self.source().info()))
    }
}

/// Browses a source that offers nothing beyond [`Source`].
pub(super) struct PlainBrowser(pub(super) Arc<dyn Source>);

impl TableBrowser for PlainBrowser {
    fn source(&self) -> Arc<dyn Source> {
        self.0.clone()
    }
}

/// A table's definition at one moment.
#[derive(Debug, Clone)]
pub struct TableDetails {
    pub id: String,
    /// That moment, as [`Source::label`] names it.
    pub version: Option<Label>,
    pub description: Option<String>,
    /// The columns as deltatap reads them.
    pub schema: SchemaRef,
    /// The same columns as the source declares them.
    pub columns: Vec<ColumnDetails>,
    pub partition_columns: Vec<String>,
    /// The features of its format that the table uses, such as `deletionVectors`. They are sorted.
    pub features: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub has_change_feed: bool,
}

#[derive(Debug, Clone)]
pub struct ColumnDetails {
    pub name: String,
    /// The type in the source's own words, such as `decimal(12,2)`.
    pub type_name: String,
    pub nullable: bool,
    /// It is usually text, but a Delta table may hold any JSON here.
    pub comment: Option<Value>,
}

impl From<&FieldRef> for ColumnDetails {
    fn from(field: &FieldRef) -> Self {
        Self {
            name: field.name().clone(),
            type_name: field.data_type().to_string(),
            nullable: field.is_nullable(),
            comment: None,
        }
    }
}

fn no_versions(SourceInfo { kind, .. }: SourceInfo) -> Error {
    Error::config(format!("a source of type `{kind}` cannot show a table as it was earlier"))
        .help("leave out `--version`, `--timestamp` or `--to`")
}
