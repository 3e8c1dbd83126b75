//! `deltatap changes`: prints or saves the changes of a range of versions.
//!
//! Every row has the columns of the range's last version. A column that was added within the range is null in the
//! rows from before it.

use std::{str::FromStr, sync::Arc};

use arrow::{
    array::{RecordBatch, new_null_array},
    datatypes::{Schema, SchemaRef},
};
use deltatap_core::{
    Cursor, Error, PlanRequest, Result, Rows, Scan, Source, Start, Timestamp, Version,
    change::{CHANGE_COLUMNS, change_schema, with_change_columns},
    strict_cast,
};
use deltatap_sort::{SORT_MEMORY, regroup};
use deltatap_transform::{changes::InOrder, sql::Transform};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    App,
    address::{ConnectionArgs, TABLE_HELP},
    export::Export,
    time_travel::existing_version,
};
use crate::exit::Exit;

/// Parts are small, because each is sorted before its first row is shown.
const PART_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(help = TABLE_HELP)]
    table: String,
    /// The first version. A time means the first commit at or after it
    #[arg(long, value_name = "VERSION|TIME")]
    from: VersionOrTime,
    /// The last version. A time means the last commit at or before it [default: the latest]
    #[arg(long, value_name = "VERSION|TIME")]
    to: Option<VersionOrTime>,
    #[command(flatten)]
    export: Export,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Clone, Copy)]
pub(super) enum VersionOrTime {
    Version(u64),
    Time(Timestamp),
}

impl FromStr for VersionOrTime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.trim().parse().map(Self::Version).or_else(|_| text.parse().map(Self::Time));
        parsed.map_err(|expected| format!("{expected}, or a version's number"))
    }
}

impl From<VersionOrTime> for Start {
    fn from(first: VersionOrTime) -> Self {
        match first {
            VersionOrTime::Version(version) => Self::Version(version),
            VersionOrTime::Time(time) => Self::Timestamp(time),
        }
    }
}

struct ChangeRange {
    source: Arc<dyn Source>,
    end: Cursor,
    /// The table's schema at `end`.
    schema: SchemaRef,
    transform: Arc<Transform>,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let table = args.connection.open(&app.registry, &args.table)?;
    let query = args.export.query()?;
    let source = table.source();
    if !source.info().has_history {
        return Err(Error::config(format!("{} has no history, so its changes are not known", source.info().table))
            .help("`deltatap read` prints its current rows"));
    }
    let now = source.describe().await?;
    let last = match args.to {
        Some(VersionOrTime::Version(version)) => Some(existing_version(Version(version), &*table).await?),
        Some(VersionOrTime::Time(time)) => Some(table.version_at_or_before(time).await?),
        None => None,
    };
    if let (VersionOrTime::Version(first), Some(last)) = (args.from, last)
        && first > last.0
    {
        return Err(Error::config(format!("`--from` is version {first}, which is after `--to`, version {last}")));
    }
    let cursor = source.begin(args.from.into(), &now).await?;
    let end = last.map_or_else(|| Ok(now.head.clone()), |last| table.head_at(last))?;
    let at_last = if end == now.head { now.schema } else { table.details(last).await?.schema };
    let transform = Transform::compile(&[query], &at_last)?.without_selected_change_columns();
    let schema = with_change_columns(transform.schema())?;
    let range = Arc::new(ChangeRange { source, end, schema: at_last, transform: Arc::new(transform) });
    let plans = stream::try_unfold(cursor, move |cursor| range.clone().next_plan(cursor));
    args.export.output.write(schema, plans.try_flatten().boxed()).await.map(|()| Exit::Done)
}

impl ChangeRange {
    /// The rows of the plan that follows `cursor`, and the cursor at its end.
    async fn next_plan(self: Arc<Self>, cursor: Cursor) -> Result<Option<(Rows, Cursor)>> {
        if !self.source.is_behind(&cursor, &self.end)? {
            return Ok(None);
        }
        let scan_for = |schema: &SchemaRef| self.scan(schema);
        let request = PlanRequest {
            after: &cursor,
            head: &self.end,
            until: None,
            scan_for: &scan_for,
            part_bytes: PART_BYTES,
            parallelism: 1,
        };
        let Some(plan) = self.source.plan(request).await? else { return Ok(None) };
        let end = plan.parts.last().map_or(cursor, |part| part.cursor.clone());
        let scanned = change_schema(&self.schema.project(&self.transform.scan().columns)?);
        let ordered = plan.parts.into_iter().map(move |part| {
            let scanned = scanned.clone();
            let rows = self.transform.clone().stream(part.rows.map(move |batch| widen(batch?, &scanned)).boxed());
            InOrder::new(change_schema(self.transform.schema())).map(|order| regroup(rows, order, SORT_MEMORY))
        });
        Ok(Some((stream::iter(ordered).try_flatten().boxed(), end)))
    }

    /// What to read from a version that has the schema `earlier`: those of the query's columns that it already has.
    fn scan(&self, earlier: &Schema) -> Result<Scan> {
        let scan = self.transform.scan();
        if *earlier == *self.schema {
            return Ok(scan.clone());
        }
        let indices = scan.columns.iter().filter_map(|&column| earlier.index_of(self.schema.field(column).name()).ok());
        let mut columns: Vec<_> = indices.collect();
        columns.sort_unstable();
        // If one column is gone and another is new, it may have been renamed. Filling the new one with nulls would
        // then hide its values.
        let lost_one = earlier.fields().iter().any(|field| self.schema.index_of(field.name()).is_err());
        if lost_one && columns.len() < scan.columns.len() {
            return Err(schema_changed("columns were renamed or replaced"));
        }
        Ok(Scan { columns, ..Scan::default() })
    }
}

/// Gives change rows of an earlier schema the columns and types of a later one.
fn widen(rows: RecordBatch, later: &SchemaRef) -> Result<RecordBatch> {
    let (data, changes) = rows.columns().split_at(rows.num_columns() - CHANGE_COLUMNS.len());
    let fields = &later.fields()[..later.fields().len() - CHANGE_COLUMNS.len()];
    let widened =
        fields.iter().map(|field| match rows.schema_ref().index_of(field.name()).ok().and_then(|i| data.get(i)) {
            Some(column) => strict_cast(column, field.data_type())
                .map_err(|_| schema_changed(&format!("the column `{}` changed its type", field.name()))),
            None => Ok(new_null_array(field.data_type(), rows.num_rows())),
        });
    Ok(RecordBatch::try_new(later.clone(), widened.chain(changes.iter().cloned().map(Ok)).collect::<Result<_>>()?)?)
}

fn schema_changed(how: &str) -> Error {
    Error::failed(format!("{how} within this range"))
        .help("read the versions before and after the change separately, or `--select` the other columns")
}
