//! Runs bound queries on change rows.

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, new_null_array},
    compute::{and, concat_batches, filter_record_batch, is_not_null, not, prep_null_mask_filter},
    datatypes::{Decimal128Type, Field, Schema, SchemaRef},
};
use datafusion_common::{DFSchema, DataFusionError};
use datafusion_expr::{
    Expr, execution_props::ExecutionProps, physical_planning_context::PhysicalPlanningContext, utils::split_conjunction,
};
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use deltatap_core::{
    ChangeType, Error, Result, Scan,
    change::{CHANGE_COLUMNS, change_schema},
    column::check_readable,
};

use super::{Query, arithmetic, compile::Bound, on_large_stack, pushdown, struct_fields};

/// A chain of queries, ready for the change rows of a table with one schema.
pub struct Transform {
    scan: Scan,
    filters: Vec<Filter>,
    /// For each column that `filters` read, the output that is that very column.
    filtered_by: Vec<Option<usize>>,
    /// The scanned columns that `outputs` read, followed by the change columns. No others are worth filtering.
    carried: Vec<usize>,
    outputs: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
    changes: SchemaRef,
}

struct Filter {
    condition: Arc<dyn PhysicalExpr>,
    /// If so, it sees only the rows that passed the filters before it, which costs a copy.
    may_fail: bool,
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
        let columns = used_by(bound.filters.iter().chain(&bound.outputs), table);
        let scanned = table.project(&columns)?;
        scanned.fields().iter().try_for_each(|field| check_readable(field))?;
        // What the source noted about its columns is of no concern to sinks.
        let bare = bound.schema.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let schema = Arc::new(Schema::new(bare.collect::<Vec<_>>()));
        let mut carried = used_by(&bound.outputs, &scanned);
        let (filter_input, output_input) = (planner(scanned.clone())?, planner(scanned.project(&carried)?)?);
        carried.extend(columns.len()..columns.len() + CHANGE_COLUMNS.len());
        let filter = |expr| Ok(Filter { condition: filter_input(expr)?, may_fail: arithmetic::may_fail(expr) });
        let as_output = |column| bound.outputs.iter().position(|output| output.try_as_col() == Some(column));
        Ok(Self {
            filtered_by: bound.filters.iter().flat_map(Expr::column_refs).map(as_output).collect(),
            filters: bound.filters.iter().flat_map(split_conjunction).map(filter).collect::<Result<_>>()?,
            outputs: bound.outputs.iter().map(output_input).collect::<Result<_>>()?,
            carried,
            scan: Scan { columns, predicate: pushdown::implied_by(&bound.filters), ..Scan::default() },
            changes: change_schema(&schema),
            schema,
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

    /// Whether rows with the same values in the outputs `key` all pass or all fail.
    pub fn filters_only_by(&self, key: &[usize]) -> bool {
        self.filtered_by.iter().all(|output| output.is_some_and(|output| key.contains(&output)))
    }

    /// The change rows that pass, with the selected columns.
    pub fn apply(&self, changes: &RecordBatch) -> Result<RecordBatch> {
        self.project(&self.keep_passing(changes, &self.carried)?, &self.changes)
    }

    /// As [`apply`](Self::apply), without the change columns.
    pub fn apply_to_data(&self, changes: &RecordBatch) -> Result<RecordBatch> {
        let data = &self.carried[..self.carried.len() - CHANGE_COLUMNS.len()];
        self.project(&self.keep_passing(changes, data)?, &self.schema)
    }

    /// As [`apply`](Self::apply), but rows that do not pass become deletes of their `key`. This is for sources that
    /// tell the new state of a row and not its old one, which may have passed.
    pub fn apply_or_delete(&self, inserts: &RecordBatch, key: &[usize]) -> Result<RecordBatch> {
        let rows = inserts.project(&self.carried)?;
        let Some(passing) = self.passing(inserts)? else { return self.project(&rows, &self.changes) };
        let kept = self.project(&filter_record_batch(&rows, &passing)?, &self.changes)?;
        let left = filter_record_batch(&rows, &not(&passing)?)?;
        // The filter may be what guards the other outputs, or what keeps null keys out.
        let output = |(index, field): (usize, &Arc<Field>)| match key.contains(&index) {
            true => compute(&self.outputs[index], field, &left),
            false => Ok(new_null_array(field.data_type(), left.num_rows())),
        };
        let mut columns = self.schema.fields().iter().enumerate().map(output).collect::<Result<Vec<_>>>()?;
        columns.push(Arc::new(StringArray::from(vec![ChangeType::Delete.as_str(); left.num_rows()])));
        columns.extend_from_slice(&left.columns()[left.num_columns() - (CHANGE_COLUMNS.len() - 1)..]);
        let mut deletes = RecordBatch::try_new(self.changes.clone(), columns)?;
        for &column in key {
            deletes = filter_record_batch(&deletes, &is_not_null(deletes.column(column))?)?;
        }
        Ok(concat_batches(&self.changes, [&kept, &deletes])?)
    }

    fn keep_passing(&self, changes: &RecordBatch, columns: &[usize]) -> Result<RecordBatch> {
        let rows = changes.project(columns)?;
        Ok(match self.passing(changes)? {
            Some(passing) => filter_record_batch(&rows, &passing)?,
            None => rows,
        })
    }

    fn passing(&self, changes: &RecordBatch) -> Result<Option<BooleanArray>> {
        let mut passing = None;
        for Filter { condition, may_fail } in &self.filters {
            let verdicts = match &passing {
                Some(passing) if *may_fail => condition.evaluate_selection(changes, passing),
                _ => condition.evaluate(changes),
            };
            let verdicts = verdicts.and_then(|value| value.into_array(changes.num_rows()));
            let verdicts = verdicts.map_err(|cause| uncomputable("`where`", cause.find_root().message()))?;
            let verdicts = verdicts.as_boolean();
            let holds = if verdicts.nulls().is_some() { prep_null_mask_filter(verdicts) } else { verdicts.clone() };
            passing = Some(match passing {
                Some(passing) => and(&passing, &holds)?,
                None => holds,
            });
        }
        Ok(passing)
    }

    /// Whatever `schema` has past the outputs is taken from the end of `rows`.
    fn project(&self, rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let outputs = self.outputs.iter().zip(schema.fields());
        let mut columns = outputs.map(|(expr, field)| compute(expr, field, rows)).collect::<Result<Vec<_>>>()?;
        columns.extend_from_slice(&rows.columns()[rows.num_columns() - (schema.fields().len() - columns.len())..]);
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    }
}

fn used_by<'a>(expressions: impl IntoIterator<Item = &'a Expr>, schema: &Schema) -> Vec<usize> {
    let used: HashSet<_> = expressions.into_iter().flat_map(Expr::column_refs).map(|column| &column.name).collect();
    (0..schema.fields().len()).filter(|&index| used.contains(schema.field(index).name())).collect()
}

/// Readies expressions for batches that begin with the columns of `input`.
fn planner(input: Schema) -> Result<impl Fn(&Expr) -> Result<Arc<dyn PhysicalExpr>>> {
    let unusable = |cause: DataFusionError| Error::config(format!("cannot use the SQL: {}", cause.message()));
    let input = DFSchema::try_from(input).map_err(unusable)?;
    Ok(move |expr: &Expr| {
        let expr = struct_fields::null_with_their_struct(expr.clone(), &input).map_err(unusable)?;
        let guarded = arithmetic::short_circuit(expr).map_err(unusable)?;
        create_physical_expr(&guarded, &input, &ExecutionProps::new(), &PhysicalPlanningContext::default())
            .map_err(unusable)
    })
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
