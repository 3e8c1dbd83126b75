//! Handles text that is not valid UTF-8. Spark stores any bytes as text, but Arrow and most sinks hold only UTF-8.
//!
//! Such a value is decoded as [`MARK`] followed by its bytes, escaped. That is valid text, so its row is filtered and
//! compared like any other. Last of all, [`InvalidText::split`] takes the marked rows out and reports them.
//!
//! Invariant: no marked value leaves the source in an ordinary row.

use std::{
    fmt::Write,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, StringArray},
    compute::{filter_record_batch, not},
    datatypes::DataType,
    error::ArrowError,
};
use deltatap_core::{Error, Result, UnreadableRows, Version, change::Changes, nested::map_children};

/// Unicode keeps U+FDD0 out of text that programs exchange.
const MARK: &str = "\u{fdd0}deltatap: not UTF-8\u{fdd0}";

/// Remembers whether a scan has met such text. Until it has, no batch is searched for marks.
#[derive(Default)]
pub(super) struct InvalidText(AtomicBool);

impl InvalidText {
    pub(super) fn decode(&self, bytes: &BinaryArray) -> ArrayRef {
        if let Ok(text) = StringArray::try_from_binary(bytes.clone()) {
            return Arc::new(text);
        }
        self.0.store(true, Ordering::Release);
        let decode = |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| marked(bytes), str::to_owned);
        Arc::new(bytes.iter().map(|bytes| bytes.map(decode)).collect::<StringArray>())
    }

    pub(super) fn is_in(&self, column: &dyn Array) -> bool {
        self.0.load(Ordering::Acquire) && has_mark(column)
    }

    /// The batch without its marked rows, and then one error for each column that has some. The errors hold those rows.
    pub(super) fn split(
        &self,
        mut batch: RecordBatch,
        blame: impl Fn(Version, Error) -> Error,
    ) -> Result<Vec<Result<RecordBatch>>> {
        let mut errors = Vec::new();
        for index in 0..batch.num_columns() {
            let column = batch.column(index);
            if !self.is_in(column) {
                continue;
            }
            let is_marked: BooleanArray = (0..column.len()).map(|row| Some(has_mark(&column.slice(row, 1)))).collect();
            let marked = filter_record_batch(&batch, &is_marked)?;
            let version = Version(Changes::of(&marked).versions().value(0) as u64);
            let columns = marked.columns().iter().map(without_marks).collect::<Result<_, _>>()?;
            let unreadable = UnreadableRows { rows: RecordBatch::try_new(marked.schema(), columns)? };
            errors.push(blame(version, unreadable.into_error(batch.schema_ref().field(index).name())));
            batch = filter_record_batch(&batch, &not(&is_marked)?)?;
        }
        Ok([Ok(batch)].into_iter().chain(errors.into_iter().map(Err)).collect())
    }
}

/// Backslashes are doubled, so that different bytes never give the same text.
fn marked(bytes: &[u8]) -> String {
    let mut text = MARK.to_owned();
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace('\\', r"\\"));
        for byte in chunk.invalid() {
            write!(text, r"\x{byte:02x}").expect("a string takes any text");
        }
    }
    text
}

fn has_mark(array: &dyn Array) -> bool {
    match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().iter().flatten().any(|text| text.starts_with(MARK)),
        DataType::Struct(_) => array.as_struct().columns().iter().any(|field| has_mark(field)),
        DataType::List(_) => array.as_list::<i32>().iter().flatten().any(|elements| has_mark(&elements)),
        DataType::Map(..) => array.as_map().iter().flatten().any(|entries| has_mark(&entries)),
        _ => false,
    }
}

fn without_marks(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let Some(text) = array.as_string_opt::<i32>() else { return map_children(array, &mut without_marks) };
    let bare = text.iter().map(|text| text.map(|text| text.strip_prefix(MARK).unwrap_or(text)));
    Ok(Arc::new(bare.collect::<StringArray>()))
}
