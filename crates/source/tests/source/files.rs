//! Parquet files of awkward kinds.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{
        Array, ArrayRef, AsArray, FixedSizeBinaryArray, Float64Array, ListArray, RecordBatch, StringArray, StructArray,
        TimestampMicrosecondArray, TimestampNanosecondArray,
    },
    buffer::OffsetBuffer,
    datatypes::{DataType, Field, Int64Type, Schema},
};
use deltatap_core::{Comparison, ErrorKind, Literal, Predicate, Start};
use deltatap_testkit::proxy::{Faults, Proxy, Rate};
use futures::TryStreamExt;
use parquet::{
    data_type::{Int96, Int96Type},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};
use serde_json::{Value, json};

use crate::{
    rig::{Follower, ROUTES, Route, serve},
    table::{Table, add, field, longs, mapped, masked, metadata, remove, structure, with},
};

async fn snapshot(table: &Table) -> deltatap_core::Result<Vec<String>> {
    Follower::open(Route::Direct, table.path()).await.from(Start::Snapshot).await
}

fn compare(column: &str, comparison: Comparison, value: Literal) -> Option<Predicate> {
    Some(Predicate::Compare { column: column.into(), comparison, value })
}

#[tokio::test]
async fn int96_times_are_exact_in_any_century_and_letter_case() {
    let schema = Arc::new(parse_message_type("message m { required int96 AT; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let time = |day: u32, nanos: u64| Int96::from(vec![nanos as u32, (nanos >> 32) as u32, day]);
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let times = [time(2_305_448, 0), time(5_373_484, 86_399_999_999_000)];
    column.typed::<Int96Type>().write_batch(&times, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let mut table = Table::new(metadata(&[field("at", "timestamp")], json!({})));
    let old = table.store(writer.into_inner().unwrap());
    let new = table.file([("at", Arc::new(TimestampNanosecondArray::from(vec![1000])))]);
    table.commit([add(&old), add(&new)]);
    let wanted = ["1600-01-01T00:00:00Z", "1970-01-01T00:00:00.000001Z", "9999-12-31T23:59:59.999999Z"];
    assert_eq!(snapshot(&table).await.unwrap(), wanted.map(|time| format!("{time} insert 1")));
}

#[tokio::test]
async fn a_value_that_does_not_fit_stops_the_stream_and_names_its_column() {
    let nanos = Arc::new(TimestampNanosecondArray::from(vec![1]));
    let fraction = Arc::new(Float64Array::from(vec![1.5]));
    for (data_type, column) in [("integer", longs(&[1 << 40])), ("timestamp", nanos), ("long", fraction)] {
        let mut table = Table::new(metadata(&[field("odd", data_type)], json!({})));
        let file = table.file([("odd", column)]);
        table.commit([add(&file)]);
        let error = snapshot(&table).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Data && error.to_string().contains("version 1: cannot read the column `odd`")
        );
    }
}

#[tokio::test]
async fn field_ids_match_at_every_depth_whatever_the_names() {
    let with_id = |name: &str, data_type: DataType, id: u32| {
        let metadata = HashMap::from([("PARQUET:field_id".to_owned(), id.to_string())]);
        Arc::new(Field::new(name, data_type, true).with_metadata(metadata))
    };
    let pair = [(with_id("col-2", DataType::Int64, 3), longs(&[30])), (with_id("x", DataType::Int64, 2), longs(&[20]))];
    let pair: ArrayRef = Arc::new(StructArray::from(pair.to_vec()));
    let element = Arc::new(Field::new("element", pair.data_type().clone(), true));
    let list = ListArray::new(element, OffsetBuffer::from_lengths([1]), pair, None);
    let schema = Arc::new(Schema::new([with_id("y", list.data_type().clone(), 1)]));
    let inner = structure(&[mapped("a", "long", 2), mapped("b", "long", 3), mapped("c", "long", 4)]);
    let items = mapped("items", json!({"type": "array", "elementType": inner, "containsNull": true}), 1);
    let mut table =
        Table::with_features(&["columnMapping"], metadata(&[items], json!({"delta.columnMapping.mode": "id"})));
    let file = table.file_with(&RecordBatch::try_new(schema, vec![Arc::new(list)]).unwrap(), Default::default());
    table.commit([add(&file)]);
    assert_eq!(snapshot(&table).await.unwrap(), ["[{a: 20, b: 30, c: NULL}] insert 1"]);
}

#[tokio::test]
async fn inexact_statistics_never_hide_a_row() {
    let long = "x".repeat(40);
    let fields = [field("at", "timestamp"), field("text", "string"), field("ratio", "double")];
    let mut table = Table::new(metadata(&fields, json!({})));
    let file = table.file([
        ("at", Arc::new(TimestampMicrosecondArray::from(vec![500; 2]))),
        ("text", Arc::new(StringArray::from(vec![long.as_str(); 2]))),
        ("ratio", Arc::new(Float64Array::from(vec![1.0, f64::NAN]))),
    ]);
    let bound = json!({"at": "1970-01-01T00:00:00.000Z", "text": long[..32], "ratio": 1.0});
    let stats = json!({"numRecords": 2, "minValues": bound, "maxValues": bound, "nullCount": {"at": 0}});
    table.commit([add(&with(file, "stats", stats.to_string().into()))]);
    for route in ROUTES {
        let mut follower = Follower::open(route, table.path()).await;
        for (predicate, rows) in [
            (compare("at", Comparison::Eq, Literal::Timestamp(500)), 2),
            (compare("text", Comparison::Eq, Literal::Text(long.clone())), 2),
            (compare("ratio", Comparison::Gt, Literal::Float(5.0)), 1),
            (compare("ratio", Comparison::NotEq, Literal::Float(1.0)), 1),
            (compare("at", Comparison::Gt, Literal::Timestamp(5000)), 0),
            (compare("text", Comparison::GtEq, Literal::Text("y".into())), 0),
            (compare("ratio", Comparison::Lt, Literal::Float(0.5)), 0),
            (Some(Predicate::IsNull("at".into())), 0),
        ] {
            follower.predicate = predicate;
            follower.begin(Start::Snapshot).await.unwrap();
            let plan = follower.plan().await.unwrap().unwrap();
            assert_eq!(plan.parts[0].bytes > 0, rows > 0, "{:?}", follower.predicate);
            assert_eq!(follower.take(plan).await.unwrap().len(), rows, "{:?}", follower.predicate);
        }
    }
}

fn large_file(table: &mut Table, rows: i64, group_rows: usize) -> Value {
    let padding = FixedSizeBinaryArray::try_from_iter((0..rows).map(|id| [id as u8; 512])).unwrap();
    let columns = [("id", longs(&Vec::from_iter(0..rows))), ("padding", Arc::new(padding))];
    let properties =
        WriterProperties::builder().set_dictionary_enabled(false).set_max_row_group_row_count(Some(group_rows));
    table.file_with(&RecordBatch::try_from_iter(columns).unwrap(), properties.build())
}

fn padded_table() -> Table {
    Table::with_features(&["deletionVectors"], metadata(&[field("id", "long"), field("padding", "binary")], json!({})))
}

#[tokio::test]
async fn a_difference_too_large_for_memory_leaves_only_the_rows_that_changed() {
    // Each of the two files alone is more than a sort may hold.
    let mut table = padded_table();
    let rows = deltatap_sort::SORT_MEMORY as i64 / 512;
    let old = large_file(&mut table, rows, 10_000);
    let new = large_file(&mut table, rows + 1, 7_000);
    table.commit([add(&old)]);
    table.commit([remove(&old), add(&masked(&new, [0, 40_000]))]);
    let mut follower = Follower::open(Route::Direct, table.path()).await;
    follower.columns = vec!["id"];
    let changes = follower.from(Start::Version(2)).await.unwrap();
    assert_eq!(changes, ["0 delete 2", "40000 delete 2", &format!("{rows} insert 2")]);
}

#[tokio::test]
async fn files_with_absolute_paths_are_read_as_in_a_shallow_clone() {
    let mut origin = Table::of_ids(&[]);
    let mut clone = Table::of_ids(&[]);
    let [far, near] = [(&mut origin, 1), (&mut clone, 2)].map(|(table, id)| {
        let file = table.ids(&[id]);
        std::fs::rename(table.path().join(file["path"].as_str().unwrap()), table.path().join("a b.parquet")).unwrap();
        with(file, "path", format!("file://{}/a%20b.parquet", table.path().display()).into())
    });
    clone.commit([add(&near)]);
    for route in ROUTES {
        assert_eq!(Follower::open(route, clone.path()).await.from(Start::Snapshot).await.unwrap(), ["2 insert 1"]);
    }
    clone.commit([add(&far)]);
    assert_eq!(snapshot(&clone).await.unwrap(), ["1 insert 2", "2 insert 2"]);
    clone.commit([remove(&far)]);
    let changes = Follower::open(Route::Direct, clone.path()).await.from(Start::Version(2)).await.unwrap();
    assert_eq!(changes, ["1 delete 3", "1 insert 2"]);
}

#[tokio::test]
async fn a_row_group_larger_than_the_budget_streams_in_order_and_survives_expiry() {
    let mut table = padded_table();
    let file = large_file(&mut table, 60_000, 50_000);
    let is_masked = |row: &u64| row.is_multiple_of(1000) || (9_000..30_000).contains(row);
    table.commit([add(&masked(&file, (0..60_000).filter(is_masked)))]);
    let server = serve(table.path(), true).await;
    let proxy = Proxy::start(&server.profile(), 1).await;
    let mut follower = Follower::shared(&proxy.profile(), json!({}));
    follower.begin(Start::Snapshot).await.unwrap();

    let mut rows = follower.plan().await.unwrap().unwrap().parts.remove(0).rows;
    let mut ids = Vec::new();
    while let Some(batch) = rows.try_next().await.unwrap() {
        assert!(batch.get_array_memory_size() < 8 << 20);
        if ids.is_empty() {
            proxy.expire_issued_urls();
        }
        for (id, padding) in batch.column(0).as_primitive::<Int64Type>().iter().zip(batch.column(1).as_binary::<i32>())
        {
            assert_eq!(padding.unwrap(), [id.unwrap() as u8; 512]);
            ids.push(id.unwrap() as u64);
        }
    }
    assert_eq!(ids, Vec::from_iter((0..60_000).filter(|row| !is_masked(row))));
    // One query identifies the commit, one lists the files and one renews their URLs.
    assert_eq!(proxy.counts().queries, 3, "bytes were still being fetched after the first batch");

    let mut rows = follower.plan().await.unwrap().unwrap().parts.remove(0).rows;
    rows.try_next().await.unwrap();
    proxy.set(Faults { expire_urls: Rate::Always, ..Default::default() });
    assert_eq!(rows.try_collect::<Vec<_>>().await.unwrap_err().kind(), ErrorKind::Unauthorized);
}

#[tokio::test]
async fn row_groups_that_cannot_match_are_skipped_without_shifting_the_deletion_vector() {
    let mut table = padded_table();
    let file = large_file(&mut table, 9, 3);
    table.commit([add(&masked(&file, [1, 7]))]);
    let mut follower = Follower::open(Route::Direct, table.path()).await;
    follower.columns = vec!["id"];
    follower.predicate = compare("id", Comparison::Gt, Literal::Int(5));
    assert_eq!(follower.from(Start::Snapshot).await.unwrap(), ["6 insert 1", "8 insert 1"]);
}

#[tokio::test]
async fn a_damaged_file_is_an_error() {
    let mut table = Table::of_ids(&[]);
    let file = table.store(b"PAR1 nothing like Parquet PAR1".to_vec());
    table.commit([add(&file)]);
    assert_eq!(snapshot(&table).await.unwrap_err().kind(), ErrorKind::Data);
}

#[tokio::test]
async fn a_table_too_wide_to_decode_at_once_keeps_its_rows_together() {
    let names: Vec<_> = (0..200).map(|column| format!("c{column}")).collect();
    let fields: Vec<_> = names.iter().map(|name| field(name, "long")).collect();
    let mut table = Table::with_features(&["deletionVectors"], metadata(&fields, json!({})));
    let column = |(index, name): (i64, _)| (name, longs(&Vec::from_iter((0..20_000i64).map(|row| row * 200 + index))));
    let properties = WriterProperties::builder().set_dictionary_enabled(false).build();
    let file = table.file_with(&RecordBatch::try_from_iter((0..).zip(&names).map(column)).unwrap(), properties);
    table.commit([add(&masked(&file, [0, 1]))]);
    let follower = Follower::open(Route::Direct, table.path()).await;
    let mut rows = follower.table.snapshot(None, &|schema| follower.scan(schema)).await.unwrap().rows;
    let mut next = 2;
    while let Some(batch) = rows.try_next().await.unwrap() {
        for (index, column) in (0..200).zip(batch.columns()) {
            let wanted = (next..next + batch.num_rows() as i64).map(|row| row * 200 + index);
            assert!(column.as_primitive::<Int64Type>().values().iter().copied().eq(wanted));
        }
        next += batch.num_rows() as i64;
    }
    assert_eq!(next, 20_000);
}
