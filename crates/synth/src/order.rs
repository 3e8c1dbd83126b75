//! The table's rows, and their Delta schema and Arrow columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, StringArray, TimestampMicrosecondArray};
use deltatap_core::{ChangeType, change::UTC};
use serde_json::json;

const STATUSES: [&str; 4] = ["draft", "placed", "paid", "shipped"];
const NEW_YEAR_2026: i64 = 1_767_225_600_000_000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order {
    pub id: i64,
    pub status: &'static str,
    pub cents: i64,
    /// Microseconds since 1970. It rises with every version.
    pub updated_at: i64,
    /// The value of every added column that existed when the row was written.
    pub extras: Vec<i64>,
}

/// One row of the change data feed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub version: u64,
    pub kind: ChangeType,
    pub order: Order,
}

impl Order {
    pub(crate) fn random(id: i64, version: u64, extras: usize, random: &mut fastrand::Rng) -> Self {
        Self {
            id,
            status: STATUSES[random.usize(..STATUSES.len())],
            cents: random.i64(0..2_000_000),
            updated_at: NEW_YEAR_2026 + version as i64 * 1_000_000,
            extras: (0..extras).map(|_| random.i64(0..100)).collect(),
        }
    }

    /// The `amount` column, as text.
    pub fn amount(&self) -> String {
        format!("{}.{:02}", self.cents / 100, self.cents % 100)
    }
}

pub(crate) fn schema_string(extras: usize) -> String {
    let fixed = [("id", "long"), ("status", "string"), ("amount", "decimal(12,2)"), ("updated_at", "timestamp")];
    let added = (1..=extras).map(|number| (format!("extra_{number}"), "long"));
    let columns = fixed.into_iter().map(|(name, kind)| (name.to_owned(), kind)).chain(added);
    let field = |(name, kind)| json!({"name": name, "type": kind, "nullable": true, "metadata": {}});
    json!({"type": "struct", "fields": columns.map(field).collect::<Vec<_>>()}).to_string()
}

pub(crate) fn columns(orders: &[Order], extras: usize) -> Vec<(String, ArrayRef)> {
    let amounts = Decimal128Array::from_iter_values(orders.iter().map(|order| order.cents.into()));
    let times = TimestampMicrosecondArray::from_iter_values(orders.iter().map(|order| order.updated_at));
    let mut columns: Vec<(String, ArrayRef)> = vec![
        ("id".into(), Arc::new(Int64Array::from_iter_values(orders.iter().map(|order| order.id)))),
        ("status".into(), Arc::new(StringArray::from_iter_values(orders.iter().map(|order| order.status)))),
        ("amount".into(), Arc::new(amounts.with_precision_and_scale(12, 2).expect("a valid decimal type"))),
        ("updated_at".into(), Arc::new(times.with_timezone(UTC))),
    ];
    for extra in 0..extras {
        let values: Int64Array = orders.iter().map(|order| order.extras.get(extra).copied()).collect();
        columns.push((format!("extra_{}", extra + 1), Arc::new(values)));
    }
    columns
}
