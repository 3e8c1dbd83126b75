//! The bits of the header bytes, which the encoder and the decoder share.

/// The low four bits of `metadata`'s first byte.
pub(crate) const VERSION: u8 = 1;
/// The low two bits of a value's first byte.
pub(crate) const OBJECT: u8 = 2;
pub(crate) const ARRAY: u8 = 3;
/// The bit of that byte which says that the number of items takes four bytes.
pub(crate) const LARGE_OBJECT: u8 = 1 << 6;
pub(crate) const LARGE_ARRAY: u8 = 1 << 4;
