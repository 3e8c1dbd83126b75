//! Picks the inserted rows out of a table's changes.
//!
//! Without a change feed, an update comes as a delete and an insert. A `key` tells it from those. With no key, a
//! version that has both stops the stream. Deletes count before `where`, since an update may make a row match.

use std::{collections::BTreeMap, sync::Arc};

use arrow::{array::RecordBatch, compute::concat_batches};
use deltatap_core::{
    ChangeType, Contents, Error, Layout, Mode, Plan, Result, Rows, Version,
    change::{Changes, change_schema},
};
use deltatap_transform::changes::{self, NewRows};

use crate::{
    OnChange,
    shape::{Bound, Placement, sorted},
};

impl Bound {
    /// Whether `plan` may lack deletes that are needed, because its scan had a predicate.
    pub(crate) fn needs_unfiltered(&self, plan: &Plan) -> bool {
        let looks_at_deletes = plan.contents == Contents::Changes && !(self.key.is_empty() && plan.rewrites.is_empty());
        self.layout.mode == Mode::Append && looks_at_deletes && self.transform.scan().predicate.is_some()
    }

    pub(crate) fn appended(self: &Arc<Self>, place: Placement<'_>, rows: Rows) -> Result<Rows> {
        if place.contents == Contents::Snapshot {
            return Ok(self.map(rows, |bound, batch| bound.transform.apply_to_data(batch)));
        }
        let rows = if self.key.is_empty() {
            let mut rewrites = Rewrites::new(place.rewrites);
            let passing = self.map(rows, move |bound, batch| {
                let passing = bound.transform.apply(batch)?;
                rewrites.note(batch, &passing).map(|()| passing)
            });
            self.in_order_if(place.ordered, passing)?
        } else {
            let schema = change_schema(self.transform.schema());
            let layout = Layout { mode: Mode::Changes, schema, key: self.key.clone(), order_by: Vec::new() };
            sorted(self.map(rows, Self::deletes_and_passing_inserts), NewRows::new(&layout)?)
        };
        Ok(self.map(rows, |bound, batch| changes::inserts(batch, bound.shape.on_change == OnChange::Skip)))
    }

    fn deletes_and_passing_inserts(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let deletes = self.transform.apply_or_delete(&changes::only(batch, &[ChangeType::Delete])?, &self.key)?;
        let inserts = self.transform.apply(&changes::only(batch, &[ChangeType::Insert])?)?;
        Ok(concat_batches(inserts.schema_ref(), [&deletes, &inserts])?)
    }
}

/// What has been seen of each version that may hide updates.
struct Rewrites(BTreeMap<i64, Seen>);

#[derive(Default)]
struct Seen {
    delete: bool,
    passing_insert: bool,
}

impl Rewrites {
    fn new(versions: &[Version]) -> Self {
        Self(versions.iter().map(|version| (version.0 as i64, Seen::default())).collect())
    }

    fn note(&mut self, all: &RecordBatch, passing: &RecordBatch) -> Result<()> {
        self.mark(all, ChangeType::Delete, |seen| seen.delete = true)?;
        self.mark(passing, ChangeType::Insert, |seen| seen.passing_insert = true)
    }

    fn mark(&mut self, batch: &RecordBatch, wanted: ChangeType, mark: fn(&mut Seen)) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let changes = Changes::of(batch);
        for (change, version) in changes.types()?.into_iter().zip(changes.versions().values()) {
            let Some(seen) = self.0.get_mut(version).filter(|_| change == wanted) else { continue };
            mark(seen);
            if seen.delete && seen.passing_insert {
                return Err(ambiguous());
            }
        }
        Ok(())
    }
}

fn ambiguous() -> Error {
    Error::data("rows were both removed and added, and with no change feed an update looks like an insert")
        .among_rows()
        .help(
            "to append only new rows, set `mode: append`, `on_change: skip` and the `key` that identifies a row; or \
             deliver to a new target as a mirror or with `mode: changes`",
        )
}
