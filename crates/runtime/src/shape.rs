//! Turns a table's change rows into one of the few kinds of write that sinks know.

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use deltatap_core::{
    Aggregate, ChangeType, Contents, Error, Layout, Mode, Recipe, Result, Rows, Version, Write,
    change::{Changes, change_schema, with_change_columns},
    find_column,
};
use deltatap_sort::{Regroup, SORT_MEMORY, regroup};
use deltatap_transform::{
    changes::{self, Effect, InOrder, Net, Pair, Winners},
    sql::{self, Query, Transform},
};
use futures::{StreamExt, TryStreamExt, future::ready};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{dead_letter::Sieve, rollup};

/// What a stream makes of a table's changes.
#[derive(Debug, Clone)]
pub struct Shape {
    pub mode: Mode,
    /// Applied one after another.
    pub queries: Vec<Query>,
    pub key: Vec<String>,
    pub order_by: Vec<String>,
    /// A rollup's. Their arguments are the last columns of the last query, and the others say the group.
    pub aggregates: Vec<Aggregate>,
    /// Empty for every type.
    pub only: Vec<ChangeType>,
    pub on_change: OnChange,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    /// Stop the stream.
    #[default]
    Stop,
    /// Leave out the updated and deleted rows.
    Skip,
}

/// A shape, bound to one schema of the table.
pub(crate) struct Bound {
    pub(crate) shape: Shape,
    /// The shape's, which the sink is not told in `append` mode.
    pub(crate) key: Vec<usize>,
    pub(crate) table: SchemaRef,
    pub(crate) transform: Transform,
    pub(crate) layout: Layout,
}

impl Shape {
    pub fn new(mode: Mode) -> Self {
        let on_change = OnChange::default();
        let (queries, key, order_by, aggregates, only) = Default::default();
        Self { mode, queries, key, order_by, aggregates, only, on_change }
    }

    pub(crate) fn recipe(&self) -> Recipe {
        let folded = |names: &[String]| names.iter().map(|name| name.to_lowercase()).collect();
        let transform = sql::digest(&self.queries);
        Recipe { mode: self.mode, key: folded(&self.key), order_by: folded(&self.order_by), transform }
    }

    pub(crate) fn bind(&self, table: &SchemaRef) -> Result<Bound> {
        let transform = Transform::compile(&self.queries, table)?;
        let data = transform.schema();
        let indices = |setting: &str, names: &[String]| {
            let found = names.iter().map(|name| find_column(data, name));
            found.collect::<Result<Vec<_>>>().map_err(|error| error.at(setting))
        };
        let (key, order_by) = (indices("key", &self.key)?, indices("order_by", &self.order_by)?);
        let schema = if self.mode == Mode::Changes { with_change_columns(data)? } else { data.clone() };
        let layout = match self.mode {
            Mode::Rollup => rollup::layout(data, &self.aggregates)?,
            Mode::Append => Layout { mode: Mode::Append, schema, key: Vec::new(), order_by },
            mode => Layout { mode, schema, key: key.clone(), order_by },
        };
        Ok(Bound { shape: self.clone(), key, table: table.clone(), transform, layout })
    }
}

/// What shaping needs to know about a batch's sink, and about its place in its plan.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Placement<'a> {
    pub(crate) contents: Contents,
    pub(crate) rewrites: &'a [Version],
    pub(crate) ordered: bool,
    pub(crate) checks_loaded_keys: bool,
    pub(crate) last: bool,
}

impl Bound {
    /// Whether the sink is to hold the source's inserted rows just as they are.
    pub(crate) fn is_plain_copy(&self, write: Write) -> bool {
        let only_adds = self.layout.mode == Mode::Append || matches!(write, Write::Load { .. });
        only_adds && self.shape.queries.iter().all(Query::is_empty)
    }

    pub(crate) fn is_ranked(&self) -> bool {
        !self.layout.order_by.is_empty()
    }

    pub(crate) fn write(
        self: &Arc<Self>,
        place: Placement<'_>,
        rows: Rows,
        sieve: Option<Arc<Sieve>>,
    ) -> Result<(Write, Rows)> {
        let transformed = |rows| self.transformed(place.contents, rows);
        match self.layout.mode {
            Mode::Append => Ok((Write::Append, self.appended(place, rows)?)),
            Mode::Changes => Ok((Write::Append, self.feed(place, transformed(rows))?)),
            Mode::Mirror => self.mirror(place, transformed(rows), sieve),
            Mode::Rollup => {
                let write = if place.contents == Contents::Reload { Write::Replace } else { Write::Merge };
                Ok((write, rollup::deltas(&self.layout, self.transform.schema(), transformed(rows))?))
            }
        }
    }

    /// What a mirror should hold, given a snapshot. Without `order_by`, a null or repeated key is passed on.
    pub(crate) fn current_rows(self: &Arc<Self>, snapshot: Rows) -> Result<Rows> {
        let rows = self.map(snapshot, |bound, batch| bound.transform.apply(batch));
        if self.is_ranked() {
            return Ok(sorted(rows, Winners::new(&self.layout, Effect::Replacement)?));
        }
        Ok(self.map(rows, |_, batch| Changes::of(batch).data()))
    }

    /// The change rows after `where` and `select`.
    fn transformed(self: &Arc<Self>, contents: Contents, rows: Rows) -> Rows {
        self.map(rows, move |bound, batch| match contents {
            Contents::Upserts if bound.is_ranked() => bound.contenders(batch),
            Contents::Upserts => bound.transform.apply_or_delete(batch, &bound.key),
            _ => bound.transform.apply(batch),
        })
    }

    /// A key has many rows, so there is no telling whether one that does not pass is the winner, updated.
    fn contenders(&self, upserts: &RecordBatch) -> Result<RecordBatch> {
        let passing = self.transform.apply(upserts)?;
        if passing.num_rows() < upserts.num_rows() && !self.transform.filters_only_by(&self.key) {
            return Err(Error::history_lost(
                "a row does not meet `where`, and a watermark cannot tell whether it used to win its key's `order_by`",
            ));
        }
        Ok(passing)
    }

    fn feed(self: &Arc<Self>, place: Placement<'_>, rows: Rows) -> Result<Rows> {
        let rows = match place.contents {
            Contents::Changes if self.key.is_empty() => self.in_order_if(place.ordered, rows)?,
            Contents::Changes => sorted(rows, Pair::new(&self.layout)?),
            _ => rows,
        };
        if self.shape.only.is_empty() {
            return Ok(rows);
        }
        Ok(self.map(rows, |bound, batch| changes::only(batch, &bound.shape.only)))
    }

    pub(crate) fn in_order_if(&self, ordered: bool, rows: Rows) -> Result<Rows> {
        Ok(if ordered { sorted(rows, InOrder::new(change_schema(self.transform.schema()))?) } else { rows })
    }

    fn mirror(self: &Arc<Self>, place: Placement<'_>, rows: Rows, sieve: Option<Arc<Sieve>>) -> Result<(Write, Rows)> {
        let rows = match sieve {
            Some(sieve) => self.map(rows, move |_, batch| sieve.keyed(batch)),
            None => rows,
        };
        let (write, effect) = match place.contents {
            Contents::Snapshot if self.is_ranked() => (Write::Merge, Effect::Upserts),
            Contents::Snapshot if place.checks_loaded_keys => {
                let keyed = |bound: &Self, batch: &RecordBatch| {
                    changes::require_keys(batch, &bound.layout.key).and_then(|()| Changes::of(batch).data())
                };
                return Ok((Write::Load { last: place.last }, self.map(rows, keyed)));
            }
            Contents::Snapshot => (Write::Load { last: true }, Effect::Replacement),
            Contents::Upserts => (Write::Merge, Effect::Upserts),
            Contents::Changes => (Write::Merge, Effect::Changes),
            Contents::Reload => (Write::Replace, Effect::Replacement),
        };
        if self.is_ranked() {
            return Ok((write, sorted(rows, Winners::new(&self.layout, effect)?)));
        }
        Ok((write, sorted(rows, Net::new(&self.layout, effect)?)))
    }

    /// Applies `step` to each batch, and drops the batches that it empties.
    pub(crate) fn map(
        self: &Arc<Self>,
        rows: Rows,
        mut step: impl FnMut(&Self, &RecordBatch) -> Result<RecordBatch> + Send + 'static,
    ) -> Rows {
        let bound = self.clone();
        rows.map(move |batch| step(&bound, &batch?)).try_filter(|batch| ready(batch.num_rows() > 0)).boxed()
    }
}

pub(crate) fn sorted(rows: Rows, job: impl Regroup) -> Rows {
    regroup(rows, job, SORT_MEMORY)
}
