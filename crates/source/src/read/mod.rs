//! Turns data files into change rows.
//!
//! Invariants: rows come in the order of the files and of their rows, whatever the timing and the number of cores;
//! and memory is bounded by the budgets here, not by the size of a file or of a row group.
//!
//! Files are opened ahead of their turn, and so are their row groups. A row group's columns are shared out between
//! the cores, which keeps the order without buffering decoded rows.

mod ahead;
mod chunks;
mod cores;
mod difference;
mod file;
mod filter;
mod group;
mod invalid_text;
mod lane;
mod misread;
mod plain;

use std::sync::Arc;

use arrow::{array::RecordBatch, compute::concat_batches, datatypes::SchemaRef};
use deltatap_core::{ChangeType, Error, Result, Rows, Scan, Version, change::change_schema, column::check_readable};
use deltatap_data_file::TableSchema;
use futures::{StreamExt, TryStreamExt, stream};

use self::{ahead::ahead, file::OpenFile, invalid_text::InvalidText};
pub(crate) use self::{difference::difference, misread::was_misread, plain::plain_files};
use crate::log::{DataFile, Vector};

const BATCH_ROWS: usize = 32_768;
/// Small batches are joined up to this size.
const JOINED_ROWS: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;

const FILES_AHEAD: usize = 64;
const FILE_BYTES_AHEAD: u64 = 6 << 20;
const GROUPS_AHEAD: usize = 16;
/// The bytes of the row groups that wait for their turn. A larger row group is streamed through this many. Two parts
/// that are read at once get this much each, and more parts share as much.
const GROUP_BYTES: u64 = 8 << 20;
const GROUP_BYTES_WITH_LIMIT: u64 = 1 << 20;

/// What to take from each file.
pub(crate) struct Projection {
    pub table: Arc<str>,
    pub shape: Arc<TableSchema>,
    pub scan: Scan,
    /// How many of the scan's columns must be read exactly. Later ones are null in files where they had another type.
    exact: usize,
    /// How many parts are read at once.
    pub parts_at_once: usize,
    /// The schema of the change rows.
    pub schema: SchemaRef,
    invalid_text: InvalidText,
}

/// Some rows of one file, and what happened to them.
pub(crate) struct FileRead {
    pub file: DataFile,
    /// Only the rows that this marks. In any case, none that the file's own vector marks.
    pub within: Option<Vector>,
    /// `None` for a change file, whose rows say so themselves.
    pub change: Option<ChangeType>,
    pub version: Version,
    /// In milliseconds.
    pub timestamp: Option<i64>,
}

impl Projection {
    pub(crate) fn new(table: Arc<str>, shape: Arc<TableSchema>, scan: Scan) -> Result<Self> {
        let exact = scan.columns.len();
        Self::with_exact(table, shape, scan, exact)
    }

    fn with_exact(table: Arc<str>, shape: Arc<TableSchema>, scan: Scan, exact: usize) -> Result<Self> {
        scan.columns[..exact].iter().try_for_each(|&index| check_readable(shape.arrow.field(index)))?;
        let schema = change_schema(&shape.arrow.project(&scan.columns)?);
        Ok(Self { table, shape, exact, scan, parts_at_once: 1, schema, invalid_text: InvalidText::default() })
    }

    /// The same table, with another scan.
    pub(crate) fn with(&self, scan: Scan) -> Result<Self> {
        Self::new(self.table.clone(), self.shape.clone(), scan)
    }

    /// How many rows will come of files that have these, if that can be known.
    pub(crate) fn row_count(&self, counts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
        self.scan.predicate.is_none().then(|| counts.sum())?
    }

    fn group_bytes(&self) -> u64 {
        if self.scan.limit.is_some() {
            GROUP_BYTES_WITH_LIMIT
        } else {
            (2 * GROUP_BYTES / self.parts_at_once.max(2) as u64).max(GROUP_BYTES_WITH_LIMIT)
        }
    }

    fn blame(&self, version: Version, error: Error) -> Error {
        error.about(format_args!("{}, version {version}", self.table))
    }
}

/// Rows whose text is not UTF-8 come as an error with [`UnreadableRows`](deltatap_core::UnreadableRows), and the
/// others follow.
pub(crate) fn read(reads: Vec<FileRead>, projection: Arc<Projection>) -> Rows {
    invalid_text::set_apart(read_marked(reads, projection.clone()), projection)
}

/// Text that is not UTF-8 is still among the rows, marked.
fn read_marked(reads: Vec<FileRead>, projection: Arc<Projection>) -> Rows {
    let (limit, group_bytes) = (projection.scan.limit, projection.group_bytes());
    let is_filtered = projection.scan.predicate.is_some();
    let opening =
        reads.into_iter().map(move |read| Ok((file::weight(&read), OpenFile::open(read, projection.clone()))));
    let groups = ahead(stream::iter(opening), FILES_AHEAD, FILE_BYTES_AHEAD.min(group_bytes))
        .map_ok(|file| {
            stream::iter(file.into_iter().flat_map(group::all_of).map(|group| Ok((group.weight(), group.start()))))
        })
        .try_flatten();
    let batches = ahead(groups, GROUPS_AHEAD, group_bytes).try_flatten().boxed();
    // The few rows that pass a filter would wait long for more.
    if is_filtered { batches } else { rebatch(batches, limit) }
}

/// Joins the batches of small files, and stops once `limit` rows are out.
fn rebatch(mut batches: Rows, limit: Option<u64>) -> Rows {
    async_stream::try_stream! {
        let mut wanted = limit.unwrap_or(u64::MAX);
        let (mut held, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while wanted > 0 {
            let Some(batch) = batches.try_next().await? else { break };
            wanted = wanted.saturating_sub(batch.num_rows() as u64);
            let size = batch.get_array_memory_size();
            if !held.is_empty() && (rows + batch.num_rows() > JOINED_ROWS || bytes + size > BATCH_BYTES) {
                yield join(&mut held)?;
                (rows, bytes) = (0, 0);
            }
            (rows, bytes) = (rows + batch.num_rows(), bytes + size);
            held.push(batch);
            if rows > JOINED_ROWS / 2 || bytes > BATCH_BYTES / 2 {
                yield join(&mut held)?;
                (rows, bytes) = (0, 0);
            }
        }
        if !held.is_empty() {
            yield join(&mut held)?;
        }
    }
    .boxed()
}

fn join(held: &mut Vec<RecordBatch>) -> Result<RecordBatch> {
    let batches = std::mem::take(held);
    Ok(concat_batches(batches[0].schema_ref(), &batches)?)
}

/// The Parquet decoder panics on some damaged files, so this is also the error for a panic in a task that decodes.
fn damaged(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::data("a data file is damaged").caused_by(cause).help("ask the table's owner to repair it")
}
