//! Follows a commit that replaces a table, as `CREATE OR REPLACE TABLE` does.
//!
//! Such a commit is an overwrite: it removes every file and adds new ones. It may also give the table a new id and,
//! under column mapping, give each column a new name in files. It may turn a text column into a `CHAR`, too. The
//! removed rows must come out as they did when they were inserted, so they are read with the old names and padding.

use std::sync::Arc;

use deltatap_core::{Error, ErrorKind, Result, ScanFor};
use deltatap_data_file::TableSchema;
use deltatap_delta_log::{ColumnMapping, DeltaType, Field, Metadata, Schema};

use super::{lineage::check_id, table::SourceTable};
use crate::{
    cursor::{ColumnMatch, TableCursor},
    log::{CommitFiles, Definition, FileKind, SnapshotRequest},
};

/// Checks that `commit`, whose schema is `schema`, may follow `cursor`. If the commit replaces the table and stores
/// the columns differently, this returns the schema to read its removed files with.
pub(super) async fn check_may_follow(
    table: &SourceTable,
    cursor: &TableCursor,
    commit: &CommitFiles,
    schema: &TableSchema,
    scan_for: ScanFor<'_>,
) -> Result<Option<TableSchema>> {
    let blame = |error: Error| table.blame(commit.version, error);
    let unchanged = cursor.columns.check(schema, ColumnMatch::ByStorage, scan_for).map_err(blame);
    let has_new_id = commit.definition.metadata.id != cursor.table_id;
    // A stream that has read no rows has no record of the names that the columns had.
    let may_hide_new_names = cursor.columns.is_empty() && count(commit, FileKind::Remove) > 0;
    let is_padded = |field: &Field| field.data_type.contains(&|inner| matches!(inner, DeltaType::Char(_)));
    let may_pad_anew = schema.fields.iter().any(is_padded) && count(commit, FileKind::Remove) > 0;
    let may_differ = has_new_id || may_hide_new_names || may_pad_anew || unchanged.is_err();
    let Some(version) = cursor.version.filter(|_| may_differ) else {
        return unchanged.map(|()| None);
    };
    let before = match table.log.definition(Some(version)).await {
        Ok((_, before)) => before,
        Err(error) if error.kind() == ErrorKind::HistoryLost && !has_new_id => return unchanged.map(|()| None),
        Err(error) => return Err(error),
    };
    check_id(table, cursor, &before.metadata.id)?;
    let may_overwrite = has_new_id || count(commit, FileKind::Remove) > 0;
    match as_stored_before(&commit.definition, &before)? {
        Some(former) if may_overwrite && replaces_every_file(table, commit).await? => {
            cursor.columns.check(schema, ColumnMatch::ByName, scan_for).map_err(blame)?;
            table.schema(&former).map(Some)
        }
        _ => unchanged.map(|()| None),
    }
}

/// Whether no older file is left after `commit`. Such a file would have no value under a column's new name, although
/// no commit changed its rows.
async fn replaces_every_file(table: &SourceTable, commit: &CommitFiles) -> Result<bool> {
    let after = table.log.snapshot(SnapshotRequest { version: Some(commit.version), ..Default::default() }).await?;
    Ok(after.files.len() == count(commit, FileKind::Add) && count(commit, FileKind::Cdc) == 0)
}

fn count(commit: &CommitFiles, kind: FileKind) -> usize {
    commit.files.iter().filter(|file| file.kind == kind).count()
}

/// The columns of `now`, stored as they were `before`. `None` if no column is stored under another name, or padded
/// to another length.
fn as_stored_before(now: &Definition, before: &Definition) -> Result<Option<Definition>> {
    let mut renaming = Renaming {
        now: now.metadata.column_mapping(&now.protocol),
        before: before.metadata.column_mapping(&before.protocol),
        is_needed: false,
    };
    let mut schema = now.metadata.schema()?;
    renaming.fields(&mut schema, &before.metadata.schema()?);
    let schema_string = serde_json::to_string(&schema).expect("a schema has only string keys");
    let metadata = Arc::new(Metadata { schema_string, ..(*before.metadata).clone() });
    Ok(renaming.is_needed.then(|| Definition { protocol: before.protocol.clone(), metadata }))
}

/// Gives each field the physical name, id and padding that the field of the same name had in an earlier schema.
struct Renaming {
    now: ColumnMapping,
    before: ColumnMapping,
    /// Whether any field's physical name or padding differed.
    is_needed: bool,
}

impl Renaming {
    fn fields(&mut self, schema: &mut Schema, earlier: &Schema) {
        for field in &mut schema.fields {
            let Some(namesake) = earlier.fields.iter().find(|namesake| namesake.name == field.name) else {
                // Ids start again in a replaced table, so a new column's id may be that of another in the old files.
                field.metadata.remove("delta.columnMapping.id");
                continue;
            };
            self.is_needed |= field.physical_name(self.now) != namesake.physical_name(self.before);
            let declared = field.declared_type();
            field.metadata.clone_from(&namesake.metadata);
            self.is_needed |= field.declared_type() != declared;
            self.nested(&mut field.data_type, &namesake.data_type);
        }
    }

    fn nested(&mut self, data_type: &mut DeltaType, earlier: &DeltaType) {
        match (data_type, earlier) {
            (DeltaType::Struct(schema), DeltaType::Struct(earlier)) => self.fields(schema, earlier),
            (DeltaType::Array { element, .. }, DeltaType::Array { element: earlier, .. }) => {
                self.nested(element, earlier);
            }
            (DeltaType::Map { key, value, .. }, DeltaType::Map { key: earlier_key, value: earlier_value, .. }) => {
                self.nested(key, earlier_key);
                self.nested(value, earlier_value);
            }
            _ => {}
        }
    }
}
