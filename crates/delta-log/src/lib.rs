//! Reads the transaction log of a Delta table: its state at any version, and what each commit changed.
//!
//! Times are milliseconds since 1970, as in the log.

mod actions;
mod checkpoint;
mod commit;
mod deletion_vector;
mod features;
mod listing;
mod log;
mod parquet_file;
mod schema;
mod snapshot;
pub mod statistics;
mod time_travel;
mod upkeep;
pub mod value;

pub use self::{
    actions::{Action, Add, Cdc, FileAction, Format, Metadata, PartitionValues, Protocol, Remove, Txn},
    commit::Commit,
    deletion_vector::DeletionVector,
    features::READER_FEATURES,
    log::DeltaLog,
    parquet_file::{ParquetFile, arrow_footer},
    schema::{ColumnMapping, DeltaType, Field, Schema},
    snapshot::{Header, Snapshot},
};
