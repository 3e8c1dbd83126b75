//! JSON text and variants, read and written as Spark does.

pub(crate) mod document;
pub(crate) mod path;
pub(crate) mod typed;
pub(crate) mod variant;
pub(crate) mod write;
