//! Writes a Delta table of orders with a made-up history, and remembers what a correct reader finds in it.

mod files;
mod order;
mod table;

pub use self::{
    order::Order,
    table::{Change, Features, Orders},
};
