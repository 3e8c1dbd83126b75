//! Shows a row's key in an error message.

use arrow::array::RecordBatch;

use crate::{json::JsonValues, terminal::printable};

/// Shows the `key` columns of a row for a message, such as `id=7, region="eu"`. Long values are shortened.
pub fn describe_key(batch: &RecordBatch, key: &[usize], row: usize) -> String {
    const LONGEST: usize = 200;
    let describe = |&column: &usize| {
        let mut json = Vec::new();
        match JsonValues::new(&batch.column(column).slice(row, 1)) {
            Ok(values) => values.write(0, &mut json),
            Err(_) => json.push(b'?'),
        }
        let mut value = String::from_utf8_lossy(&json).into_owned();
        if let Some((end, _)) = value.char_indices().nth(LONGEST) {
            value.replace_range(end.., "...");
        }
        printable(&format!("{}={value}", batch.schema_ref().field(column).name())).into_owned()
    };
    key.iter().map(describe).collect::<Vec<_>>().join(", ")
}
