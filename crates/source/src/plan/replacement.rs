//! Follows a commit that replaces a table, as `CREATE OR REPLACE TABLE` does.
//!
//! Such a commit is an overwrite: it removes every file and adds new ones. It may also give the table a new id and,
//! under column mapping, give each column a new name in files. The removed files still have the old names. Nor
//! were they padded when they were read, if a column has only now become `CHAR`.

use std::sync::Arc;

use deltatap_core::{Error, ErrorKind, Result, ScanFor};
use deltatap_data_file::TableSchema;
use deltatap_delta_log::{ColumnMapping, DeltaType, Field, Metadata, Schema};

use super::Planner;
use crate::{
    cursor::{Match, TableCursor},
    log::{Commit, Definition, FileKind, SnapshotRequest},
};

impl Planner {
    /// Checks that `commit`, whose shape is `shape`, may follow `place`. If it stores the columns under new names, this
    /// returns the shape to read its removed files with.
    pub(super) async fn admit(
        &self,
        place: &TableCursor,
        commit: &Commit,
        shape: &TableSchema,
        scan_for: ScanFor<'_>,
    ) -> Result<Option<TableSchema>> {
        let blame = |error: Error| self.blame(commit.version, error);
        let unchanged = place.columns.check(shape, Match::ByStorage, scan_for).map_err(blame);
        let has_new_id = commit.definition.metadata.id != place.table_id;
        let may_hide_new_names = place.columns.is_empty() && count(commit, FileKind::Remove) > 0;
        let is_padded = |field: &Field| field.data_type.contains(&|inner| matches!(inner, DeltaType::Char(_)));
        let may_pad_anew = shape.fields.iter().any(is_padded) && count(commit, FileKind::Remove) > 0;
        let may_differ = has_new_id || may_hide_new_names || may_pad_anew || unchanged.is_err();
        let Some(version) = place.version.filter(|_| may_differ) else {
            return unchanged.map(|()| None);
        };
        let before = match self.log.definition(Some(version)).await {
            Ok((_, before)) => before,
            Err(error) if error.kind() == ErrorKind::HistoryLost && !has_new_id => return unchanged.map(|()| None),
            Err(error) => return Err(error),
        };
        self.check_id(place, &before.metadata.id)?;
        let may_overwrite = has_new_id || count(commit, FileKind::Remove) > 0;
        match as_stored_before(&commit.definition, &before)? {
            Some(former) if may_overwrite && self.replaces_every_file(commit).await? => {
                place.columns.check(shape, Match::ByName, scan_for).map_err(blame)?;
                self.shape(&former).map(Some)
            }
            _ => unchanged.map(|()| None),
        }
    }

    /// A file that stayed would have no value under a column's new name, although no commit changed its rows.
    async fn replaces_every_file(&self, commit: &Commit) -> Result<bool> {
        let after = self.log.snapshot(SnapshotRequest { version: Some(commit.version), ..Default::default() }).await?;
        Ok(after.files.len() == count(commit, FileKind::Add) && count(commit, FileKind::Cdc) == 0)
    }
}

fn count(commit: &Commit, kind: FileKind) -> usize {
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

/// Gives fields the physical names and ids of their namesakes in an earlier schema.
struct Renaming {
    now: ColumnMapping,
    before: ColumnMapping,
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
