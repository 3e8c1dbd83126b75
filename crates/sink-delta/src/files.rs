//! The names of our data files, and the actions that add and remove them.

use std::sync::Arc;

use deltatap_core::same_name;
use deltatap_delta_log::{Add, Cdc, PartitionValues, Remove};
use deltatap_lake::{DataFile, FileSpec, Partition, Staging};
use deltatap_storage::Location;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use uuid::Uuid;

use crate::time::{HOUR, now};

pub(crate) const CHANGE_FOLDER: &str = "_change_data/";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.');

/// A file that no commit names may be about to be committed. As in other engines, vacuum leaves it alone for a week.
pub(crate) const UNCOMMITTED_LIFE: i64 = 7 * 24 * HOUR;
/// Files that were staged longer ago than this are not committed, because a vacuum may be about to delete them.
pub(crate) const LONGEST_STAGING: i64 = UNCOMMITTED_LIFE - 24 * HOUR;

/// Starts a set of new files in `folder`, which is empty or [`CHANGE_FOLDER`].
///
/// They are named `part-<batch>-<number>.w<writer>.parquet`. The writer's id lets vacuum tell the files of a replaced
/// writer, which can never be committed. The files of a compaction or a repair have no writer.
pub(crate) fn staging(root: &Location, spec: &Arc<FileSpec>, folder: &'static str, writer: Option<i64>) -> Staging {
    let batch = Uuid::new_v4().simple();
    let writer = writer.map(|writer| format!(".w{writer}")).unwrap_or_default();
    let name = move |partition: &str, number| format!("{folder}{partition}part-{batch}-{number:05}{writer}.parquet");
    Staging::new(root.clone(), spec.clone(), name)
}

/// The writer's id in a name that [`staging`] gave.
pub(crate) fn writer_of(path: &str) -> Option<i64> {
    path.strip_suffix(".parquet")?.rsplit_once(".w")?.1.parse().ok()
}

/// Whether [`staging`] gave the file its name. Other engines put a short number after `part-`.
pub(crate) fn is_ours(path: &str) -> bool {
    let name = path.rsplit('/').next().and_then(|name| name.strip_prefix("part-")?.split_once('-'));
    name.is_some_and(|(batch, _)| Uuid::try_parse(batch).is_ok())
}

/// A file's partition, with each value's text exactly as the log has it.
///
/// Rewritten rows must keep that text. If it is a time without a zone, each engine chooses a zone of its own for it, so
/// any other spelling could change the value.
pub(crate) fn partition_of(spec: &FileSpec, file: &Add) -> Arc<Partition> {
    let value = |&column: &usize| {
        let mut values = file.partition_values.iter();
        values.find(|(name, _)| same_name(name, spec.schema.field(column).name()))?.1.clone()
    };
    Arc::new(Partition::with_values(spec, spec.partition_by.iter().map(value).collect()))
}

pub(crate) fn partition_values(spec: &FileSpec, partition: &Partition) -> PartitionValues {
    let names = spec.partition_by.iter().map(|&column| spec.schema.field(column).name().clone());
    names.zip(partition.values.clone()).collect()
}

/// A file's path and partition values as they go into the log. Our paths are ASCII, and `%` is their only reserved
/// character, so every engine spells them alike.
fn logged(spec: &FileSpec, file: &DataFile) -> (String, PartitionValues) {
    (utf8_percent_encode(&file.path, ESCAPED).to_string(), partition_values(spec, &file.partition))
}

pub(crate) fn add(spec: &FileSpec, file: DataFile) -> Add {
    let (path, partition_values) = logged(spec, &file);
    let size = file.size;
    let stats = Some(file.statistics);
    Add { path, partition_values, size, modification_time: now(), data_change: true, stats, ..Add::default() }
}

pub(crate) fn cdc(spec: &FileSpec, file: DataFile) -> Cdc {
    let (path, partition_values) = logged(spec, &file);
    Cdc { path, partition_values, size: file.size, data_change: false }
}

pub(crate) fn remove(file: &Add) -> Remove {
    Remove {
        path: file.path.clone(),
        deletion_timestamp: Some(now()),
        data_change: true,
        extended_file_metadata: Some(true),
        partition_values: Some(file.partition_values.clone()),
        size: Some(file.size),
        deletion_vector: file.deletion_vector.clone(),
    }
}
