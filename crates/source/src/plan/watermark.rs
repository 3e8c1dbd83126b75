//! Follows a table without its history, by a column that rises whenever a row is written.

use std::{sync::Arc, time::Duration};

use arrow::{
    array::{Array, RecordBatch, Scalar},
    compute::{SortOptions, cast, filter_record_batch, kernels::cmp::gt_eq, sort_limit},
    datatypes::{DataType, SchemaRef},
    util::display::array_value_to_string,
};
use deltatap_core::{
    Comparison, Contents, Error, Interval, Literal, Plan, PlanRequest, Predicate, Result, Scan, find_column, same_name,
};
use deltatap_data_file::TableSchema;
use deltatap_delta_log::value;
use futures::{StreamExt, TryStreamExt, future::ready};

use super::{Planner, reloads::listing_digest, snapshot::SnapshotScan};
use crate::{
    cursor::{Mark, TableCursor},
    prune,
};

#[derive(Clone)]
pub(crate) struct Watermark {
    column: String,
    lookback: Lookback,
}

#[derive(Clone, Copy, PartialEq)]
enum Lookback {
    None,
    Time(Duration),
    Amount(u64),
}

impl Planner {
    pub(super) async fn plan_upserts(
        &self,
        place: &TableCursor,
        watermark: &Watermark,
        request: PlanRequest<'_>,
    ) -> Result<Option<Plan>> {
        let mark = place.watermark.as_ref().filter(|mark| same_name(&mark.column, &watermark.column));
        let scan_for = |schema: &SchemaRef| {
            let predicate = watermark.predicate(mark, schema)?;
            Ok(Scan { predicate, limit: None, ..(request.scan_for)(schema)? })
        };
        let Some(scan) = self.scan_latest(place, &scan_for).await? else { return Ok(None) };
        if scan.table_id() != place.table_id {
            // The table was replaced, and a watermark would not see the rows that are gone.
            return self.plan_reload(place, request).await;
        }
        if Some(scan.version) == place.version && place.listing == Some(listing_digest(scan.files.iter())) {
            return Ok(None);
        }
        let after = self.place_after_upserts(&scan, place, watermark, mark).await?;
        let mut part = scan.part(&scan.files, &after);
        if let Some(Predicate::Compare { value: floor, .. }) = &scan.projection.scan.predicate {
            // The column is read once more, at the end, only if it is not in use anyway.
            let (index, mut wider) = (watermark.column_in(&scan.shape)?, scan.projection.scan.clone());
            let width = wider.columns.len();
            let position = wider.columns.iter().position(|column| *column == index).unwrap_or(width);
            wider.columns.extend((position == width).then_some(index));
            let output: Vec<_> = (0..width).chain(wider.columns.len()..wider.columns.len() + 3).collect();
            // A lookback may reach below what a narrow integer holds.
            let data_type = scan.shape.arrow.field(index).data_type();
            let floor = value::array(floor.clone(), if data_type.is_integer() { &DataType::Int64 } else { data_type });
            let floor = floor.expect("a watermark is no float or boolean");
            let keep = move |batch: RecordBatch| {
                let recent = gt_eq(&cast(batch.column(position), floor.data_type())?, &Scalar::new(&floor))?;
                Ok(filter_record_batch(&batch.project(&output)?, &recent)?)
            };
            let rows = scan.rows_of(&scan.files, Arc::new(scan.projection.with(wider)?));
            part.rows = rows.map(move |batch| keep(batch?)).try_filter(|batch| ready(batch.num_rows() > 0)).boxed();
        }
        Ok(Some(scan.plan(Contents::Upserts, vec![part])))
    }

    /// Where a stream that stood at `place`, and had seen values up to `mark`, stands once it has read `scan`.
    pub(super) async fn place_after_upserts(
        &self,
        scan: &SnapshotScan,
        place: &TableCursor,
        watermark: &Watermark,
        mark: Option<&Mark>,
    ) -> Result<TableCursor> {
        let mut after = scan.finished(place);
        after.watermark = watermark.greatest(scan, mark).await?;
        // The files that the next scan will find, if nothing changes.
        let predicate = watermark.predicate(after.watermark.as_ref(), &scan.shape.arrow)?;
        let recent = scan.files.iter().filter(|file| prune::file_may_match(file, &scan.shape, predicate.as_ref()));
        after.listing = Some(listing_digest(recent));
        // A stream that has no trail is on a share without history, which is not asked again at every version.
        if place.trail.is_some() && after.trail.is_none() {
            after.trail = self.trail_at(scan.version).await;
        }
        Ok(after)
    }
}

impl Watermark {
    pub(crate) fn new(column: String, lookback: Option<&str>) -> Result<Self> {
        let lookback = match lookback.map(|text| (text.trim().parse(), text.parse())) {
            None | Some((Ok(0), _)) => Lookback::None,
            Some((Ok(amount), _)) => Lookback::Amount(amount),
            Some((_, Ok(Interval(time)))) => Lookback::Time(time),
            Some(_) => {
                let error = Error::config("expected a duration such as `10m`, or a whole number");
                return Err(error.at("lookback").at("watermark"));
            }
        };
        Ok(Self { column, lookback })
    }

    /// The column's index, if it suits a watermark with this lookback.
    pub(super) fn column_in(&self, shape: &TableSchema) -> Result<usize> {
        let index = find_column(&shape.arrow, &self.column).map_err(|error| error.at("watermark"))?;
        let data_type = shape.arrow.field(index).data_type();
        let is_number = data_type.is_integer() || matches!(data_type, DataType::Decimal128(..));
        let help = match self.lookback {
            Lookback::None if is_number || data_type.is_temporal() || *data_type == DataType::Utf8 => return Ok(index),
            Lookback::Time(_) if data_type.is_temporal() => return Ok(index),
            Lookback::Amount(_) if is_number => return Ok(index),
            Lookback::None => "choose a timestamp, date, integer, decimal or text column",
            _ => "`lookback` is a duration for a timestamp or a date, and a whole number for an integer or a decimal",
        };
        let field = &shape.fields[index];
        let message = format!("the {} column `{}` does not suit this watermark", field.data_type, field.name);
        Err(Error::config(message).help(help).at("watermark"))
    }

    /// Picks the rows to read after `mark`.
    fn predicate(&self, mark: Option<&Mark>, schema: &SchemaRef) -> Result<Option<Predicate>> {
        let field = schema.field(find_column(schema, &self.column)?);
        let at_least = |value| Predicate::Compare { column: field.name().clone(), comparison: Comparison::GtEq, value };
        Ok(self.floor(mark, field.data_type()).map(at_least))
    }

    /// The least value to read. With none, every row is read.
    fn floor(&self, mark: Option<&Mark>, data_type: &DataType) -> Option<Literal> {
        Some(match (mark_value(mark, data_type)?, self.lookback, data_type) {
            (Literal::Int(value), Lookback::Amount(amount), _) => Literal::Int(value.checked_sub_unsigned(amount)?),
            (Literal::Decimal(value), Lookback::Amount(amount), DataType::Decimal128(_, scale)) => {
                Literal::Decimal(value.checked_sub(10i128.pow(*scale as u32).checked_mul(amount.into())?)?)
            }
            (Literal::Timestamp(value), Lookback::Time(time), _) => {
                Literal::Timestamp(value.checked_sub(time.as_micros().try_into().ok()?)?)
            }
            (Literal::Date(value), Lookback::Time(time), _) => {
                Literal::Date(value.checked_sub(time.as_secs().div_ceil(86_400).try_into().ok()?)?)
            }
            (value, ..) => value,
        })
    }

    /// The greatest of `mark` and the snapshot's values. Statistics are inexact, so they only say where to look.
    async fn greatest(&self, scan: &SnapshotScan, mark: Option<&Mark>) -> Result<Option<Mark>> {
        let index = self.column_in(&scan.shape)?;
        let field = &scan.shape.fields[index];
        let projection = Arc::new(scan.projection.with(Scan { columns: vec![index], ..Default::default() })?);
        let (mut mark, mut best) = (mark.cloned(), mark_value(mark, &field.data_type.to_arrow()));
        let bounds = scan.files.iter().map(|file| (prune::of_file(file, &file.statistics(), &scan.shape, field), file));
        let mut left: Vec<_> = bounds.filter(|(bounds, _)| !bounds.all_nulls).map(|(b, file)| (b.max, file)).collect();
        left.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        // First the most promising file, then all that may still beat it.
        for files in [left.pop().into_iter().collect(), left] {
            let may_beat = files.into_iter().filter(|(max, _)| max.is_none() || *max > best);
            let files: Vec<_> = may_beat.map(|(_, file)| file.clone()).collect();
            let mut rows = scan.rows_of(&files, projection.clone());
            while let Some(batch) = rows.try_next().await? {
                let top = sort_limit(batch.column(0), Some(SortOptions::new(true, false)), Some(1))?;
                if value::literal(&top) > best {
                    best = value::literal(&top);
                    mark = Some(Mark { column: field.name.clone(), value: array_value_to_string(&top, 0)? });
                }
            }
        }
        Ok(mark)
    }
}

fn mark_value(mark: Option<&Mark>, data_type: &DataType) -> Option<Literal> {
    value::literal(&value::parse(Some(&mark?.value), data_type)?)
}
