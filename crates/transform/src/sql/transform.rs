//! Runs `where` and `select` on batches of change rows.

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

use super::{arithmetic, bind::BoundQueries, pushdown, query::Query, stack::on_large_stack, struct_fields};

/// A chain of queries, ready for the change rows of a table with one schema.
pub struct Transform {
    scan: Scan,
    filters: Vec<Filter>,
    /// For each column that `filters` read, the index of an output that is that column unchanged, if there is one.
    filtered_by: Vec<Option<usize>>,
    /// The scanned columns that `outputs` read, followed by the change columns. Only these are copied when rows are
    /// filtered.
    carried: Vec<usize>,
    outputs: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
    /// `schema`, followed by the change columns.
    change_schema: SchemaRef,
}

struct Filter {
    condition: Arc<dyn PhysicalExpr>,
    /// A condition that may fail is given only the rows that passed the filters before it. That costs a copy, so the
    /// others are given every row.
    may_fail: bool,
}

impl Transform {
    /// Each query reads what the one before it gives.
    pub fn compile(queries: &[Query], table: &Schema) -> Result<Self> {
        on_large_stack(|| {
            let mut queries = queries.iter().filter(|query| !query.is_empty());
            let bound = queries
                .try_fold(BoundQueries::table(table), |bound, query| bound.then(query).map_err(|e| query.locate(e)))?;
            Self::from_bound(bound, table)
        })
    }

    fn from_bound(bound: BoundQueries, table: &Schema) -> Result<Self> {
        let columns = used_by(bound.filters.iter().chain(&bound.outputs), table);
        let scanned = table.project(&columns)?;
        scanned.fields().iter().try_for_each(|field| check_readable(field))?;
        // The metadata that the source put on its columns is not passed on to sinks.
        let bare = bound.schema.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let schema = Arc::new(Schema::new(bare.collect::<Vec<_>>()));
        let mut carried = used_by(&bound.outputs, &scanned);
        let plan_filter = planner(scanned.clone())?;
        let plan_output = planner(scanned.project(&carried)?)?;
        carried.extend(columns.len()..columns.len() + CHANGE_COLUMNS.len());
        let filter = |expr| Ok(Filter { condition: plan_filter(expr)?, may_fail: arithmetic::may_fail(expr) });
        let as_output = |column| bound.outputs.iter().position(|output| output.try_as_col() == Some(column));
        Ok(Self {
            filtered_by: bound.filters.iter().flat_map(Expr::column_refs).map(as_output).collect(),
            filters: bound.filters.iter().flat_map(split_conjunction).map(filter).collect::<Result<_>>()?,
            outputs: bound.outputs.iter().map(plan_output).collect::<Result<_>>()?,
            carried,
            scan: Scan { columns, predicate: pushdown::implied_by(&bound.filters), ..Scan::default() },
            change_schema: change_schema(&schema),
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

    /// Whether `where` reads only the output columns `key`. If so, the rows of one key all pass or all fail.
    pub fn filters_only_by(&self, key: &[usize]) -> bool {
        self.filtered_by.iter().all(|output| output.is_some_and(|output| key.contains(&output)))
    }

    /// The change rows that pass, with the selected columns.
    pub fn apply(&self, changes: &RecordBatch) -> Result<RecordBatch> {
        self.project(&self.keep_passing(changes, &self.carried)?, &self.change_schema)
    }

    /// As [`apply`](Self::apply), without the change columns.
    pub fn apply_to_data(&self, changes: &RecordBatch) -> Result<RecordBatch> {
        let data = &self.carried[..self.carried.len() - CHANGE_COLUMNS.len()];
        self.project(&self.keep_passing(changes, data)?, &self.schema)
    }

    /// As [`apply`](Self::apply), but a row that does not pass becomes a delete of its `key`.
    ///
    /// This is for sources that give only a row's new state. Its old state may have passed, and so be in the sink.
    pub fn apply_or_delete(&self, inserts: &RecordBatch, key: &[usize]) -> Result<RecordBatch> {
        let rows = inserts.project(&self.carried)?;
        let Some(passing) = self.passing(inserts)? else { return self.project(&rows, &self.change_schema) };
        let kept = self.project(&filter_record_batch(&rows, &passing)?, &self.change_schema)?;
        let failing = filter_record_batch(&rows, &not(&passing)?)?;
        // Only the key is computed for these rows, because `where` may be what keeps the other outputs from failing.
        let output = |(index, field): (usize, &Arc<Field>)| match key.contains(&index) {
            true => compute(&self.outputs[index], field, &failing),
            false => Ok(new_null_array(field.data_type(), failing.num_rows())),
        };
        let mut columns = self.schema.fields().iter().enumerate().map(output).collect::<Result<Vec<_>>>()?;
        columns.push(Arc::new(StringArray::from(vec![ChangeType::Delete.as_str(); failing.num_rows()])));
        columns.extend_from_slice(&failing.columns()[failing.num_columns() - (CHANGE_COLUMNS.len() - 1)..]);
        let mut deletes = RecordBatch::try_new(self.change_schema.clone(), columns)?;
        // `where` may also be what keeps null keys out, and a sink never had a row with such a key.
        for &column in key {
            deletes = filter_record_batch(&deletes, &is_not_null(deletes.column(column))?)?;
        }
        Ok(concat_batches(&self.change_schema, [&kept, &deletes])?)
    }

    fn keep_passing(&self, changes: &RecordBatch, columns: &[usize]) -> Result<RecordBatch> {
        let rows = changes.project(columns)?;
        Ok(match self.passing(changes)? {
            Some(passing) => filter_record_batch(&rows, &passing)?,
            None => rows,
        })
    }

    /// Which rows pass every filter. `None` if there are no filters.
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

    /// Computes the outputs. If `schema` also has the change columns, they are taken from the end of `rows`.
    fn project(&self, rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let outputs = self.outputs.iter().zip(schema.fields());
        let mut columns = outputs.map(|(expr, field)| compute(expr, field, rows)).collect::<Result<Vec<_>>>()?;
        columns.extend_from_slice(&rows.columns()[rows.num_columns() - (schema.fields().len() - columns.len())..]);
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    }
}

/// The indices of the columns of `schema` that `expressions` read, ascending.
fn used_by<'a>(expressions: impl IntoIterator<Item = &'a Expr>, schema: &Schema) -> Vec<usize> {
    let used: HashSet<_> = expressions.into_iter().flat_map(Expr::column_refs).map(|column| &column.name).collect();
    (0..schema.fields().len()).filter(|&index| used.contains(schema.field(index).name())).collect()
}

/// Gives a function that makes an expression ready to run on batches that begin with the columns of `input`.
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
    // Arrow lets a computed decimal grow past its precision, as long as it fits in 128 bits.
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
