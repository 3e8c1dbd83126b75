//! With `order_by`, the table keeps the row that `deltatap_sort` ranks highest, whatever type Postgres holds it as.

use std::sync::Arc;

use arrow::{
    array::*,
    compute::take,
    datatypes::{Field, Float64Type, IntervalMonthDayNano},
};
use deltatap_core::{Layout, MergeOp, Write};
use deltatap_sort::Ranks;

use crate::rig::*;

/// With `order_by` on this column, all rows of a key tie, so the sink fetches and ranks them.
const ID: usize = 0;
/// With `order_by` on this column, the server compares simple types by itself.
const VALUE: usize = 1;

fn in_struct(values: &ArrayRef) -> ArrayRef {
    array(StructArray::from(vec![(Arc::new(Field::new("v", values.data_type().clone(), true)), values.clone())]))
}

/// The integers 9, 10 and -1, the text "a", and true.
fn variants() -> ArrayRef {
    let values: [&[u8]; 5] = [&[0x0C, 9], &[0x0C, 10], &[0x0C, 0xFF], &[0x05, b'a'], &[0x04]];
    let metadata = BinaryArray::from_iter_values(values.map(|_| [1, 0, 0]));
    let arrow::datatypes::DataType::Struct(fields) = deltatap_variant::data_type() else { unreachable!() };
    array(StructArray::new(fields, vec![array(metadata), array(BinaryArray::from_iter_values(values))], None))
}

fn maps() -> ArrayRef {
    let mut maps = MapBuilder::new(None, Int32Builder::new(), Int32Builder::new());
    for entries in [&[(10, 1), (9, 2)][..], &[(9, 1), (10, 3)], &[(-1, 5)], &[(100, 0)], &[]] {
        for (key, value) in entries {
            maps.keys().append_value(*key);
            maps.values().append_value(*value);
        }
        maps.append(true).unwrap();
    }
    array(maps.finish())
}

/// For each pair of `values`, one key gets the first and is then offered the second.
async fn assert_same_winners(database: &Database, name: &str, values: &ArrayRef, order_by: usize) {
    let count = values.len() as i64;
    let rows = |pick: &dyn Fn(i64) -> i64| {
        let picked = Int64Array::from_iter_values((0..count * count).map(pick));
        let ids = array(Int64Array::from_iter_values(0..count * count));
        table([("id", ids), ("value", take(values, &picked, None).unwrap()), ("picked", array(picked))])
    };
    let first = rows(&|id| id / count);
    let second = rows(&|id| id % count);
    let layout = Layout { order_by: vec![order_by], ..mirroring(&first, &[0]) };
    let sink = database.sink_with(serde_json::json!({"table": name}));
    for rows in [&first, &second] {
        let offers = with_ops(rows, vec![MergeOp::Offer; rows.num_rows()]);
        write_to(&*sink, name, &layout, Write::Merge, offers).await.unwrap();
    }
    let [stored, offered] = [&first, &second].map(|rows| Ranks::new(rows, &[order_by], &[0, 1, 2]).unwrap());
    let winner =
        |id: i64| if offered.precedence(id as usize, &stored, id as usize).wins() { id % count } else { id / count };
    let expected: Vec<_> = (0..count * count).map(|id| winner(id).to_string()).collect();
    let kept = database.rows(&format!("SELECT picked FROM {name} ORDER BY id")).await;
    assert_eq!(kept, expected, "{name}: {}", values.data_type());
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn the_table_keeps_the_row_that_ranks_highest_for_every_type() {
    let decimals = [-100_000_001, -100_000_000, -5, 0, 5, 10_000, 99_990_000, 100_000_001];
    let floats = [Some(-f64::NAN), Some(-0.0), Some(0.0), Some(-1e30), Some(f64::INFINITY), Some(1e-7), None];
    let intervals = [(1, 0, 0), (0, 45, 0), (0, 45, -1000), (-1, 0, 5000)];
    let intervals = intervals.map(|(months, days, nanos)| IntervalMonthDayNano::new(months, days, nanos));
    let lists = [Some(vec![]), Some(vec![None]), Some(vec![Some(10.0)]), Some(vec![Some(9.0), Some(1.0)]), None];
    let moments = [-70_000_000_000_000_000, -1, 0, 500_000, 300_000_000_000_000_000];
    let cases: [(ArrayRef, &[&str]); 10] = [
        (
            array(Decimal128Array::from(decimals.to_vec()).with_precision_and_scale(12, 4).unwrap()),
            &["numeric", "text"],
        ),
        (array(Float64Array::from(floats.to_vec())), &["numeric", "jsonb", "text"]),
        (array(BooleanArray::from(vec![Some(true), Some(false), None])), &["text"]),
        (array(StringArray::from(vec!["", "B", "a", "\"", "é", "null"])), &[r#"text COLLATE "und-x-icu""#]),
        (array(BinaryArray::from_iter_values([&[][..], &[0], &[0xF8], &[0xD0, 1], &[0x7F]])), &["text"]),
        (array(TimestampMicrosecondArray::from(moments.to_vec()).with_timezone("UTC")), &["text"]),
        (array(ListArray::from_iter_primitive::<Float64Type, _, _>(lists)), &["real[]", "json"]),
        (maps(), &["json"]),
        (variants(), &["text"]),
        (array(IntervalMonthDayNanoArray::from(intervals.to_vec())), &[]),
    ];
    let database = Database::with("").await;
    for (number, (values, columns)) in cases.iter().enumerate() {
        assert_same_winners(&database, &format!("plain_{number}"), values, ID).await;
        assert_same_winners(&database, &format!("ordered_{number}"), values, VALUE).await;
        if !columns.is_empty() {
            assert_same_winners(&database, &format!("nested_{number}"), &in_struct(values), ID).await;
        }
        for (choice, column) in columns.iter().enumerate() {
            let name = format!("own_{number}_{choice}");
            database.execute(&format!("CREATE TABLE {name} (value {column})")).await;
            assert_same_winners(&database, &name, values, ID).await;
        }
    }
}
