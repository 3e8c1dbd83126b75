//! Object stores from the paths, URLs and options that people type.

mod cloud;
mod errors;
mod location;
mod options;

pub use self::{errors::classify, location::Location, options::StorageOptions};
