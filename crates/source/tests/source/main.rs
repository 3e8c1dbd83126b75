//! Tests of the Delta source. Most read one table by each route: directly, and through a sharing server in both
//! formats.

mod corpus;
mod cursors;
mod faults;
mod files;
mod histories;
mod history_lost;
mod no_history;
mod rig;
mod schemas;
mod starts;
mod table;
