//! Tests that each value arrives exactly, or else that the error names its column.

use arrow::{array::*, compute::cast, datatypes::*};
use deltatap_core::{ErrorKind, Result, Write};
use deltatap_testkit::conformance::Rig;
use serde_json::json;

use crate::rig::*;

const LAST_SECOND_OF_9999: i64 = 253_402_300_799_000_000;
const FIRST_OF_1600: i64 = -11_676_096_000_000_000;

fn decimals(values: &[i128], precision: u8, scale: i8) -> ArrayRef {
    array(Decimal128Array::from(values.to_vec()).with_precision_and_scale(precision, scale).unwrap())
}

fn text(values: &[&str]) -> ArrayRef {
    array(StringArray::from(values.to_vec()))
}

fn longs(values: &[i64]) -> ArrayRef {
    array(Int64Array::from(values.to_vec()))
}

fn instants(micros: &[i64]) -> ArrayRef {
    array(TimestampMicrosecondArray::from(micros.to_vec()).with_timezone("UTC"))
}

fn structs(field: ArrayRef) -> ArrayRef {
    array(StructArray::try_from(vec![("a", field)]).unwrap())
}

fn lists() -> ArrayRef {
    array(ListArray::from_iter_primitive::<Int64Type, _, _>([Some(vec![Some(1), None]), Some(vec![]), None]))
}

/// Writes `values` to the column `v` of a new table, and reads them back as text. `made_as` is the column's type.
/// Without it, deltatap creates the table.
async fn round_trip(database: &Database, made_as: Option<&str>, values: ArrayRef) -> Result<String> {
    database.execute("DROP TABLE IF EXISTS t").await;
    if let Some(type_name) = made_as {
        database.execute(&format!("CREATE TABLE t (v {type_name})")).await;
    }
    let rows = table([("v", values)]);
    database.write(&appending(&rows), Write::Append, rows).await?;
    Ok(database.rows("SELECT v FROM t").await.join(" ; "))
}

async fn type_of(database: &Database, column: &str) -> String {
    let of = format!("attrelid = 't'::regclass AND attname = '{column}'");
    database.rows(&format!("SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE {of}")).await.concat()
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn every_type_reads_back_exactly() {
    let mut map = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    map.keys().append_value(1);
    map.values().append_value(r"\u0000");
    map.append(true).unwrap();
    let nines = "9".repeat(38);
    let cases = [
        (array(BooleanArray::from(vec![Some(true), Some(false), None])), "boolean", "t ; f ; NULL"),
        (array(Int8Array::from(vec![-128])), "smallint", "-128"),
        (array(Int16Array::from(vec![1, i16::MIN]).slice(1, 1)), "smallint", "-32768"),
        (array(Int32Array::from(vec![Some(i32::MAX), None])), "integer", "2147483647 ; NULL"),
        (longs(&[i64::MIN]), "bigint", "-9223372036854775808"),
        (array(UInt32Array::from(vec![u32::MAX])), "bigint", "4294967295"),
        (array(UInt64Array::from(vec![u64::MAX])), "numeric(20,0)", "18446744073709551615"),
        (array(Float32Array::from(vec![0.1, f32::NAN])), "real", "0.1 ; NaN"),
        (array(Float64Array::from(vec![-0.0, f64::NEG_INFINITY])), "double precision", "-0 ; -Infinity"),
        (
            decimals(&[7_000_000_000_000_003, 12_345_678, -1, 0, 10_000_000_000], 18, 6),
            "numeric(18,6)",
            "7000000000.000003 ; 12.345678 ; -0.000001 ; 0.000000 ; 10000.000000",
        ),
        (decimals(&[10_i128.pow(38) - 1], 38, 0), "numeric(38,0)", &nines),
        (decimals(&[-12], 3, -5), "numeric(8,0)", "-1200000"),
        (cast(&decimals(&[15], 3, 1), &DataType::Decimal256(50, 3)).unwrap(), "numeric(50,3)", "1.500"),
        (text(&["\0", "é😀", ""]).slice(1, 2), "text", "é😀 ; "),
        (array(StringViewArray::from(vec![Some("more than twelve"), None])), "text", "more than twelve ; NULL"),
        (array(DictionaryArray::<Int8Type>::from_iter([Some("a"), None])), "text", "a ; NULL"),
        (array(NullArray::new(1)), "text", "NULL"),
        (array(BinaryArray::from(vec![&b"\x00\xff"[..]])), "bytea", r"\x00ff"),
        (array(BinaryViewArray::from(vec![&b"\x01"[..]])), "bytea", r"\x01"),
        (array(Date32Array::from(vec![-1, -719_162])), "date", "1969-12-31 ; 0001-01-01"),
        (
            instants(&[LAST_SECOND_OF_9999, FIRST_OF_1600, 500]),
            "timestamp with time zone",
            "9999-12-31 23:59:59+00 ; 1600-01-01 00:00:00+00 ; 1970-01-01 00:00:00.0005+00",
        ),
        (array(TimestampSecondArray::from(vec![1])), "timestamp without time zone", "1970-01-01 00:00:01"),
        (
            array(TimestampNanosecondArray::from(vec![-1000])),
            "timestamp without time zone",
            "1969-12-31 23:59:59.999999",
        ),
        (array(Time32MillisecondArray::from(vec![1500])), "time without time zone", "00:00:01.5"),
        (array(DurationSecondArray::from(vec![90])), "interval", "00:01:30"),
        (array(IntervalYearMonthArray::from(vec![14])), "interval", "1 year 2 mons"),
        (lists(), "jsonb", "[1, null] ; [] ; NULL"),
        (structs(decimals(&[10_i128.pow(20) + 1], 38, 2)), "jsonb", r#"{"a": 1000000000000000000.01}"#),
        (array(map.finish()), "jsonb", r#"{"1": "\\u0000"}"#),
    ];
    let database = Database::start().await;
    for (values, type_name, expected) in cases {
        assert_eq!(round_trip(&database, None, values).await.unwrap(), expected);
        assert_eq!(type_of(&database, "v").await, type_name);
    }
}

const USER_TYPES: &str = "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN cents AS numeric(6,2) CHECK (VALUE > 0)";

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn values_are_encoded_for_the_real_type_of_a_users_column() {
    let uuid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let floats = array(Float64Array::from(vec![0.1, -1.25e-7, 1e10, f64::NAN]));
    let cases = [
        ("numeric", longs(&[7, 0, -10_000]), "7 ; 0 ; -10000"),
        ("double precision", longs(&[1 << 53]), "9.007199254740992e+15"),
        ("smallint", array(Int64Array::from(vec![Some(7), None])), "7 ; NULL"),
        ("bigint", decimals(&[700], 5, 2), "7"),
        ("double precision", decimals(&[1999], 5, 2), "19.99"),
        ("numeric", floats, "0.1 ; -0.000000125 ; 10000000000 ; NaN"),
        ("numeric(5,1)", decimals(&[1500], 9, 3), "1.5"),
        ("cents", longs(&[3]), "3.00"),
        ("uuid", text(&[uuid]), uuid),
        ("mood", text(&["ok"]), "ok"),
        ("varchar(2)", text(&["éé", "ab"]), "éé ; ab"),
        ("json", text(&[r#"{"a":  1}"#]), r#"{"a":  1}"#),
        ("jsonb", text(&[r#"{"a":  1}"#]), r#"{"a": 1}"#),
        ("text", lists(), "[1,null] ; [] ; NULL"),
        ("integer[]", lists(), "{1,NULL} ; {} ; NULL"),
        ("cents[]", lists(), "{1.00,NULL} ; {} ; NULL"),
        ("timestamp(3)", instants(&[1000]), "1970-01-01 00:00:00.001"),
        ("date", instants(&[FIRST_OF_1600]), "1600-01-01"),
        ("timestamptz", array(Date32Array::from(vec![1])), "1970-01-02 00:00:00+00"),
        ("inet", array(NullArray::new(1)), "NULL"),
    ];
    let database = Database::with(USER_TYPES).await;
    for (type_name, values, expected) in cases {
        assert_eq!(round_trip(&database, Some(type_name), values).await.unwrap(), expected, "{type_name}");
    }
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn a_value_that_does_not_fit_exactly_names_its_column() {
    let cases = [
        ("integer", longs(&[1 << 31])),
        ("double precision", longs(&[(1 << 53) + 1])),
        ("double precision", longs(&[i64::MAX])),
        ("real", array(Float64Array::from(vec![0.1]))),
        ("bigint", array(Float64Array::from(vec![1.5]))),
        ("bigint", decimals(&[701], 5, 2)),
        ("numeric(5,1)", decimals(&[1501], 9, 3)),
        ("numeric(3,1)", longs(&[100])),
        ("cents", decimals(&[1501], 9, 3)),
        ("cents", longs(&[-1])),
        ("numeric(2,-1)[]", lists()),
        ("varchar(2)", text(&["ab "])),
        ("uuid", text(&["no"])),
        ("mood", text(&["no"])),
        ("jsonb", text(&["no"])),
        ("text", text(&["clean", "a\0"])),
        ("jsonb", structs(text(&["clean", "a\0"]))),
        ("timestamptz(3)", instants(&[1001])),
        ("timestamptz", instants(&[i64::MIN + 946_684_800_000_000])),
        ("timestamp", array(TimestampNanosecondArray::from(vec![1]))),
        ("date", instants(&[1])),
        ("date", array(Date32Array::from(vec![i32::MAX]))),
    ];
    let database = Database::with(USER_TYPES).await;
    for (type_name, values) in cases {
        let outcome = round_trip(&database, Some(type_name), values).await;
        assert_eq!(database.rows("SELECT count(*) FROM t").await, ["0"], "{type_name}");
        assert_fails(outcome, ErrorKind::Data, "column `v`");
    }
    assert_fails(round_trip(&database, Some("integer"), text(&["1"])).await, ErrorKind::Config, "column `v`");
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn columns_are_matched_by_name_and_others_are_left_alone() {
    let database = Database::with(r#"CREATE TABLE t (n serial, "VALUE" text, note text DEFAULT 'mine', id int)"#).await;
    let rows = pairs(&[(7, "a")]);
    database.write(&appending(&rows), Write::Append, rows).await.unwrap();
    assert_eq!(database.contents().await, ["1|a|mine|7"]);
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn a_table_that_cannot_be_filled_is_refused_before_any_rows() {
    for (made, mentions) in [
        ("CREATE TABLE t (id int, owner text NOT NULL)", "`owner` is NOT NULL"),
        ("CREATE TABLE t (id int, value text GENERATED ALWAYS AS ('x') STORED)", "`value` is generated"),
        ("CREATE TABLE t (other int)", "none of the source's columns"),
        ("CREATE VIEW t AS SELECT 1 AS id", "not a table"),
    ] {
        let database = Database::with(made).await;
        let rows = pairs(&[]);
        assert_fails(database.sink().check(&appending(&rows)).await, ErrorKind::Config, mentions);
        assert_fails(database.write(&appending(&rows), Write::Append, rows).await, ErrorKind::Config, mentions);
    }
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn any_name_that_postgres_can_hold_is_kept() {
    let database = Database::start().await;
    let rows = table([("a\"; --'", longs(&[1])), ("siteName", longs(&[2]))]);
    let sink = database.sink_with(json!({"table": r#""New ""Schema".Select"#, "column_case": "lower"}));
    write_to(&*sink, "s", &mirroring(&rows, &[0]), Write::Replace, rows).await.unwrap();
    assert_eq!(database.rows(r#"SELECT "a""; --'", sitename FROM "New ""Schema"."select""#).await, ["1|2"]);

    let long = table([(&"x".repeat(64), longs(&[1]))]);
    assert_fails(database.sink().check(&appending(&long)).await, ErrorKind::Config, "63 bytes");
    let twins = table([("siteName", longs(&[1])), ("SITENAME", longs(&[1]))]);
    assert_fails(sink.check(&appending(&twins)).await, ErrorKind::Config, "would share");
}

#[tokio::test]
#[ignore = "needs Postgres: run tests/run"]
async fn columns_are_added_and_widened_as_the_sources_are() {
    let database = Database::with("CREATE TABLE t (mine integer, n integer, d numeric(4,1))").await;
    let before = table([("mine", longs(&[1])), ("n", array(Int32Array::from(vec![1]))), ("d", decimals(&[15], 4, 1))]);
    database.write(&appending(&before), Write::Append, before).await.unwrap();
    let after =
        table([("mine", longs(&[2])), ("n", longs(&[1 << 40])), ("d", decimals(&[125], 6, 2)), ("new", text(&["x"]))]);
    assert_eq!(database.sink().check(&appending(&after)).await.unwrap().len(), 3);
    database.write(&appending(&after), Write::Append, after).await.unwrap();
    assert_eq!(database.contents().await, ["1|1|1.50|NULL", "2|1099511627776|1.25|x"]);
    assert_eq!(type_of(&database, "mine").await, "integer");
}
