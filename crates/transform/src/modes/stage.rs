//! What every mode implements, and the steps that several of them share.

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use deltatap_core::{Contents, Exempt, Layout, Plan, Result, Rows, Version, Write};
use deltatap_sort::{Regroup, SORT_MEMORY, regroup};
use futures::{StreamExt, TryStreamExt, future::ready};

use crate::{changes::InOrder, sql::Transform};

/// What the stages need to know about the plan that a batch belongs to, and about the sink that it goes to.
#[derive(Debug, Clone)]
pub struct PlanFacts {
    pub(super) contents: Contents,
    pub(super) rewrites: Vec<Version>,
    pub(super) must_be_ordered: bool,
    pub(super) sink_checks_loaded_keys: bool,
}

impl PlanFacts {
    /// With `must_be_ordered`, changes come out by version, and in the same order at every replay.
    pub fn new(plan: &Plan, must_be_ordered: bool, sink_checks_loaded_keys: bool) -> Self {
        Self { contents: plan.contents, rewrites: plan.rewrites.clone(), must_be_ordered, sink_checks_loaded_keys }
    }
}

/// Takes the change rows that a mirror cannot hold because their key is null.
pub type NullKeyHandler = Box<dyn Fn(&RecordBatch) -> Result<()> + Send>;

/// One mode. [`Stages`](crate::Stages) documents the methods that it passes on.
pub(crate) trait ModeStage: Send + Sync {
    fn layout(&self) -> &Layout;

    fn write(&self, plan: &PlanFacts, is_last_part: bool) -> Write;

    fn needs_one_batch(&self, plan: &PlanFacts) -> bool {
        plan.contents == Contents::Reload
    }

    /// The changes that the mode must see even if they do not meet `where`.
    fn exempt(&self) -> Exempt {
        Exempt::Nothing
    }

    /// Applies `where` and `select`. The mode does this because some modes must know of rows that `where` drops.
    fn run_sql(&self, sql: Arc<Transform>, _plan: &PlanFacts, rows: Rows) -> Rows {
        sql.stream(rows)
    }

    /// Turns the result of [`run_sql`](Self::run_sql) into the rows that the sink is given.
    fn apply(&self, plan: &PlanFacts, rows: Rows, null_keys: Option<NullKeyHandler>) -> Result<Rows>;
}

/// Applies `step` to each Arrow batch, and drops the batches that it leaves empty.
pub(crate) fn map_batches(
    rows: Rows,
    mut step: impl FnMut(&RecordBatch) -> Result<RecordBatch> + Send + 'static,
) -> Rows {
    rows.map(move |batch| step(&batch?)).try_filter(|batch| ready(batch.num_rows() > 0)).boxed()
}

pub(super) fn sorted(rows: Rows, job: impl Regroup) -> Rows {
    regroup(rows, job, SORT_MEMORY)
}

/// Sorts change rows of `schema` by version, if the sink needs that.
pub(super) fn in_order_if_needed(plan: &PlanFacts, schema: &SchemaRef, rows: Rows) -> Result<Rows> {
    if !plan.must_be_ordered {
        return Ok(rows);
    }
    Ok(sorted(rows, InOrder::new(schema.clone())?))
}
