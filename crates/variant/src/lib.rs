//! Values of Delta's `variant` type, which is JSON in a binary form, with some more kinds of scalar.
//!
//! A variant is two buffers: `metadata` lists the names of its fields, and `value` holds the rest. A file may also
//! *shred* a variant, which moves its common fields into ordinary Parquet columns under `typed_value`.
//!
//! The `parquet-variant` crate encodes and decodes scalars for us. Objects and arrays are handled here, because that
//! crate and Spark each refuse some objects that the other writes. Spark sorts names as UTF-16, where the crate sorts
//! them as UTF-8. Spark also allows the name `""`.

mod column;
mod decode;
mod encode;
mod error;
mod header;
mod shredded;
mod value;

pub use self::{
    column::{StoredVariants, data_type, is_variant},
    decode::{DEEPEST, decode},
    encode::{decimal, encode},
    value::{Scalar, Value, exact_number},
};
