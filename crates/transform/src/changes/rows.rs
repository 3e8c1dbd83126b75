//! The steps that judge each row by itself, and so need no sort.

use arrow::{
    array::{Array, BooleanArray, RecordBatch},
    compute::filter_record_batch,
};
use deltatap_core::{ChangeType, Error, Result, change::Changes};

/// The changes of the `wanted` types.
pub fn only(changes: &RecordBatch, wanted: &[ChangeType]) -> Result<RecordBatch> {
    let keep: BooleanArray = Changes::of(changes).types()?.iter().map(|change| wanted.contains(change)).collect();
    Ok(filter_record_batch(changes, &keep)?)
}

/// The inserted rows, without the change columns. Any other change is an error, unless `skip_others` is set.
pub fn inserts(changes: &RecordBatch, skip_others: bool) -> Result<RecordBatch> {
    let inserted = only(changes, &[ChangeType::Insert])?;
    if inserted.num_rows() < changes.num_rows() && !skip_others {
        return Err(Error::data("rows were updated or deleted, and `mode: append` only adds rows").help(
            "set `on_change: skip` to leave updates and deletes out, or deliver to a new target with a `key` (to \
             mirror the table in Postgres or Delta) or with `mode: changes` (to keep every change)",
        ));
    }
    Changes::of(&inserted).data()
}

/// Fails on a row with a null in its key.
pub fn require_keys(rows: &RecordBatch, key: &[usize]) -> Result<()> {
    let first_null = key.iter().find_map(|&column| {
        let nulls = rows.column(column).nulls().filter(|nulls| nulls.null_count() > 0)?;
        nulls.iter().position(|valid| !valid)
    });
    first_null.map_or(Ok(()), |row| {
        Err(Error::data(format!("a row's key is null: {}", deltatap_format::describe_key(rows, key, row)))
            .help("choose a `key` that is never null, or leave such rows out with `where`; then run `deltatap reset`"))
    })
}
