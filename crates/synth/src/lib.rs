//! Writes a Delta table of orders with a made-up history, and remembers what a correct reader finds in it.

mod files;
mod order;
mod table;

pub use self::{
    order::{Change, Order},
    table::{Features, Orders},
};
