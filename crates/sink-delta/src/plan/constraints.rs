//! Checks new rows against what the table demands: `NOT NULL`, invariants, `CHECK` constraints and `VARCHAR` lengths.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, new_null_array},
    compute::{filter, is_not_null},
};
use deltatap_core::{Error, Result, change::change_schema};
use deltatap_delta_log::{DeltaType, Field, Metadata, Schema};
use deltatap_transform::sql::{Query, Transform};
use serde_json::Value;

use super::features::{cannot_honour, walk_fields};

pub(crate) struct Constraints {
    /// The columns with a `NOT NULL` at any depth, and their indices.
    non_null_columns: Vec<(usize, Field)>,
    /// Each condition's SQL, and a filter that keeps only the rows that break it.
    conditions: Vec<(String, Transform)>,
}

impl Constraints {
    pub(super) fn new(metadata: &Metadata, schema: &Schema) -> Result<Self> {
        let is_constraint = |name: &str| name.to_lowercase().starts_with("delta.constraints.");
        let constraints = metadata.configuration.iter().filter(|(name, _)| is_constraint(name));
        let mut conditions: Vec<_> = constraints.map(|(_, sql)| Ok(sql.clone())).collect();
        walk_fields(schema, &mut |field, data_type| {
            // A list or a map is visited once for each type in it, and its field must count only once.
            if std::ptr::eq(data_type, &field.data_type) {
                conditions.extend(invariant(field).into_iter().chain(length_limit(field, schema)));
            }
        });
        let compile = |sql: Result<String>| {
            let sql = sql?;
            match Query::excluding(&sql).and_then(|query| Transform::compile(&[query], &schema.to_arrow())) {
                Ok(violations) => Ok((sql, violations)),
                Err(cause) => Err(cannot_honour(format!("the constraint `{sql}`")).caused_by(cause)),
            }
        };
        Ok(Self {
            non_null_columns: schema
                .fields
                .iter()
                .cloned()
                .enumerate()
                .filter(|(_, field)| forbids_nulls(field))
                .collect(),
            conditions: conditions.into_iter().map(compile).collect::<Result<_>>()?,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.non_null_columns.is_empty() && self.conditions.is_empty()
    }

    /// `rows` have the table's schema.
    pub(crate) fn check(&self, rows: &RecordBatch) -> Result<()> {
        let broken =
            |message| Err(Error::data(message).help("leave such rows out with `where`, or drop the constraint"));
        for (column, field) in &self.non_null_columns {
            if has_forbidden_null(rows.column(*column), field.nullable, &field.data_type)? {
                return broken(format!("a row has a null in `{}`, where the table allows none", field.name));
            }
        }
        for (sql, violations) in &self.conditions {
            if violations.apply(&as_changes(&rows.project(&violations.scan().columns)?)?)?.num_rows() > 0 {
                return broken(format!("a row breaks the table's constraint `{sql}`"));
            }
        }
        Ok(())
    }
}

fn invariant(field: &Field) -> Option<Result<String>> {
    let json =
        field.metadata.get("delta.invariants")?.as_str().and_then(|json| serde_json::from_str::<Value>(json).ok());
    let sql = json.as_ref().and_then(|json| json["expression"]["expression"].as_str());
    Some(sql.map(Into::into).ok_or_else(|| cannot_honour(format!("an unreadable invariant on `{}`", field.name))))
}

/// The condition for a top-level `VARCHAR(n)` column. A nested one is refused, and so is a `CHAR`, which would need
/// padding.
fn length_limit(field: &Field, table: &Schema) -> Option<Result<String>> {
    let declared = field.metadata.get("__CHAR_VARCHAR_TYPE_STRING")?.as_str()?;
    let length = declared.strip_prefix("varchar(").and_then(|rest| rest.strip_suffix(')'));
    let name = field.name.replace('`', "``");
    Some(match length.filter(|_| table.fields.iter().any(|column| std::ptr::eq(column, field))) {
        Some(length) => Ok(format!("`{name}` IS NULL OR length(`{name}`) <= {length}")),
        None => Err(cannot_honour(format!("the {declared} column `{}`", field.name))),
    })
}

fn forbids_nulls(field: &Field) -> bool {
    let mut forbids = false;
    walk_fields(&Schema { fields: vec![field.clone()] }, &mut |field, data_type| {
        forbids |= !field.nullable
            || matches!(
                data_type,
                DeltaType::Array { contains_null: false, .. } | DeltaType::Map { value_contains_null: false, .. }
            );
    });
    forbids
}

fn has_forbidden_null(values: &ArrayRef, nullable: bool, data_type: &DeltaType) -> Result<bool> {
    if !nullable && values.null_count() > 0 {
        return Ok(true);
    }
    let values = filter(values, &is_not_null(values)?)?;
    let used = |items: &ArrayRef, offsets: &[i32]| {
        items.slice(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
    };
    match data_type {
        DeltaType::Struct(Schema { fields }) => {
            let mut children = fields.iter().zip(values.as_struct().columns());
            children.try_fold(false, |has_null, (field, child)| {
                Ok(has_null || has_forbidden_null(child, field.nullable, &field.data_type)?)
            })
        }
        DeltaType::Array { element, contains_null } => {
            let list = values.as_list::<i32>();
            has_forbidden_null(&used(list.values(), list.offsets()), *contains_null, element)
        }
        DeltaType::Map { key, value, value_contains_null } => {
            let map = values.as_map();
            Ok(has_forbidden_null(&used(map.keys(), map.offsets()), false, key)?
                || has_forbidden_null(&used(map.values(), map.offsets()), *value_contains_null, value)?)
        }
        _ => Ok(false),
    }
}

/// Adds the change columns that a [`Transform`] expects. Their values do not matter here.
fn as_changes(rows: &RecordBatch) -> Result<RecordBatch> {
    let schema = change_schema(rows.schema_ref());
    let count = rows.num_rows();
    let time = new_null_array(schema.field(schema.fields().len() - 1).data_type(), count);
    let blank: [ArrayRef; 3] =
        [Arc::new(StringArray::new_repeated("", count)), Arc::new(Int64Array::from_value(0, count)), time];
    Ok(RecordBatch::try_new(schema, [rows.columns(), &blank].concat())?)
}
