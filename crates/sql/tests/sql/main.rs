//! Spark itself judges the crate in `against_spark`. `queries` checks what is our own, such as errors and limits.

mod against_spark;
mod awkward;
mod cell;
mod filters;
mod generator;
mod oracle;
mod queries;
mod table;
mod verdict;
