//! Runs bound queries on change rows.

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray},
    compute::{filter_record_batch, prep_null_mask_filter},
    datatypes::{Decimal128Type, Field, Schema, SchemaRef},
};
use datafusion_common::{DFSchema, DataFusionError};
use datafusion_expr::{Expr, execution_props::ExecutionProps, physical_planning_context::PhysicalPlanningContext};
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use deltatap_core::{
    ChangeType, Error, Result, Scan,
    change::{CHANGE_COLUMNS, change_schema},
};

use super::{Query, arithmetic, compile::Bound, on_large_stack, pushdown};

/// A chain of queries, ready for the change rows of a table with one schema.
pub struct Transform {
    scan: Scan,
    filters: Vec<Arc<dyn PhysicalExpr>>,
    outputs: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
    changes: SchemaRef,
}

impl Transform {
    /// Each query reads what the one before it gives.
    pub fn compile(queries: &[Query], table: &Schema) -> Result<Self> {
        on_large_stack(|| {
            let mut queries = queries.iter().filter(|query| !query.is_empty());
            let bound =
                queries.try_fold(Bound::table(table), |bound, query| bound.then(query).map_err(|e| query.blame(e)))?;
            Self::from_bound(bound, table)
        })
    }

    fn from_bound(bound: Bound, table: &Schema) -> Result<Self> {
        let expressions = bound.filters.iter().chain(&bound.outputs);
        let used: HashSet<_> = expressions.flat_map(Expr::column_refs).map(|column| column.name.as_str()).collect();
        let columns: Vec<_> =
            (0..table.fields().len()).filter(|&i| used.contains(table.field(i).name().as_str())).collect();
        let unusable = |cause: DataFusionError| Error::config(format!("cannot use the SQL: {}", cause.message()));
        let input = DFSchema::try_from(table.project(&columns)?).map_err(unusable)?;
        let plan = |expr: &Expr| {
            let guarded = arithmetic::short_circuit(expr.clone())?;
            create_physical_expr(&guarded, &input, &ExecutionProps::new(), &PhysicalPlanningContext::default())
        };
        Ok(Self {
            filters: bound.filters.iter().map(plan).collect::<Result<_, _>>().map_err(unusable)?,
            outputs: bound.outputs.iter().map(plan).collect::<Result<_, _>>().map_err(unusable)?,
            scan: Scan { columns, predicate: pushdown::implied_by(&bound.filters), limit: None },
            changes: change_schema(&bound.schema),
            schema: bound.schema,
        })
    }

    /// What must be read from the table.
    pub fn scan(&self) -> &Scan {
        &self.scan
    }

    /// The data columns that come out, all nullable.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether some rows may be left out.
    pub fn filters(&self) -> bool {
        !self.filters.is_empty()
    }

    /// The change rows that pass, with the selected columns.
    pub fn apply(&self, changes: &RecordBatch) -> Result<RecordBatch> {
        match self.passing(changes)? {
            Some(passing) => self.project(&filter_record_batch(changes, &passing)?),
            None => self.project(changes),
        }
    }

    /// As [`apply`](Self::apply), but rows that do not pass become deletes. This is for sources that tell the new
    /// state of a row and not its old one, which may have passed.
    pub fn apply_or_delete(&self, inserts: &RecordBatch) -> Result<RecordBatch> {
        let projected = self.project(inserts)?;
        let Some(passing) = self.passing(inserts)? else { return Ok(projected) };
        let name = |passes| if passes { ChangeType::Insert } else { ChangeType::Delete }.as_str();
        let mut columns = projected.columns().to_vec();
        columns[self.outputs.len()] = Arc::new(StringArray::from_iter_values(passing.values().iter().map(name)));
        Ok(RecordBatch::try_new(self.changes.clone(), columns)?)
    }

    fn passing(&self, changes: &RecordBatch) -> Result<Option<BooleanArray>> {
        let mut passing = None;
        for filter in &self.filters {
            let verdicts = match &passing {
                Some(passing) => filter.evaluate_selection(changes, passing),
                None => filter.evaluate(changes),
            };
            let verdicts = verdicts.and_then(|value| value.into_array(changes.num_rows()));
            let verdicts = verdicts.map_err(|cause| uncomputable("`where`", cause.find_root().message()))?;
            let verdicts = verdicts.as_boolean();
            let holds = if verdicts.nulls().is_some() { prep_null_mask_filter(verdicts) } else { verdicts.clone() };
            passing = Some(match passing {
                Some(passing) => arrow::compute::and(&passing, &holds)?,
                None => holds,
            });
        }
        Ok(passing)
    }

    fn project(&self, changes: &RecordBatch) -> Result<RecordBatch> {
        let outputs = self.outputs.iter().zip(self.schema.fields());
        let mut columns = outputs.map(|(expr, field)| compute(expr, field, changes)).collect::<Result<Vec<_>>>()?;
        columns.extend_from_slice(&changes.columns()[changes.num_columns() - CHANGE_COLUMNS.len()..]);
        Ok(RecordBatch::try_new(self.changes.clone(), columns)?)
    }
}

fn compute(expr: &Arc<dyn PhysicalExpr>, field: &Field, rows: &RecordBatch) -> Result<ArrayRef> {
    let failed = |reason: &str| uncomputable(&format!("column `{}`", field.name()), reason);
    let column = expr.evaluate(rows).and_then(|value| value.into_array(rows.num_rows()));
    let column = column.map_err(|cause| failed(&cause.find_root().message()))?;
    // Arrow lets a decimal grow past its precision as long as 128 bits hold it.
    if let Some(decimals) = column.as_primitive_opt::<Decimal128Type>()
        && !expr.children().is_empty()
    {
        decimals.validate_decimal_precision(decimals.precision()).map_err(|cause| failed(&cause.to_string()))?;
    }
    Ok(column)
}

fn uncomputable(what: &str, reason: impl std::fmt::Display) -> Error {
    Error::data(format!("cannot compute {what}: {reason}"))
        .help("guard the expression with `CASE`, `nullif` or `TRY_CAST`, or cast its values to a wider type")
}
