//! Lets people see what a stream is doing. The loops tell a [`Reporter`], which keeps the stream's [`Status`].

mod backlog;
mod lag;
pub mod metrics;
mod reporter;
mod silence;
mod status;

pub use self::status::{Fault, Phase, Status};
pub(crate) use self::{lag::track_lag, reporter::Reporter};
