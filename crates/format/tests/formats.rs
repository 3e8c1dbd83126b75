//! The exact text that each format gives for awkward values.

use std::sync::Arc;

use arrow::{array::*, datatypes::*};
use deltatap_format::{Format, JsonValues, describe_key, lines};
use futures::{StreamExt, TryStreamExt, stream};

fn json(array: impl Array) -> String {
    let values = JsonValues::new(&array).unwrap();
    let mut out = Vec::new();
    for row in 0..array.len() {
        values.write(row, &mut out);
        out.push(b' ');
    }
    String::from_utf8(out).unwrap().trim_end().into()
}

fn text(batch: &RecordBatch, format: Format) -> String {
    String::from_utf8(deltatap_format::text(batch, format).unwrap()).unwrap()
}

fn notes(name: &str, notes: &[Option<&str>]) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values((-1..).take(notes.len())));
    RecordBatch::try_from_iter([("id", ids), (name, Arc::new(StringArray::from(notes.to_vec())))]).unwrap()
}

#[test]
fn numbers_keep_every_digit() {
    assert_eq!(json(Int64Array::from(vec![Some(i64::MIN), None])), "-9223372036854775808 null");
    let decimals =
        |values: Vec<i128>, scale| Decimal128Array::from(values).with_precision_and_scale(38, scale).unwrap();
    assert_eq!(json(decimals(vec![7_000_000_000_000_003, -1, 0], 6)), "7000000000.000003 -0.000001 0.000000");
    assert_eq!(json(decimals(vec![10_i128.pow(38) - 1], 0)), "9".repeat(38));
    assert_eq!(json(decimals(vec![12, 0], -2)), "1200 0");
    let floats = Float32Array::from(vec![0.1, f32::NAN, f32::INFINITY, f32::NEG_INFINITY]);
    assert_eq!(json(floats), r#"0.1 "NaN" "Infinity" "-Infinity""#);
}

#[test]
fn times_are_iso_8601_in_any_year() {
    let instants = TimestampMicrosecondArray::from(vec![-1, i64::MAX, i64::MIN]).with_timezone("+02:00");
    let expected = r#""1969-12-31T23:59:59.999999Z" "+294247-01-10T04:00:54.775807Z" "-290308-12-21T19:59:05.224192Z""#;
    assert_eq!(json(instants), expected);
    assert_eq!(json(TimestampSecondArray::from(vec![951_782_400])), r#""2000-02-29T00:00:00""#);
    let days = Date32Array::from_iter_values((-800_000..3_000_000).step_by(97));
    let by_chrono = arrow::compute::cast(&days, &DataType::Utf8).unwrap();
    assert_eq!(json(days), json(by_chrono));
}

#[test]
fn any_text_reads_back_the_same() {
    let all: String = ('\0'..='\u{ff}').chain(['😀']).collect();
    assert_eq!(serde_json::from_str::<String>(&json(StringViewArray::from(vec![all.as_str()]))).unwrap(), all);
    assert_eq!(json(BinaryArray::from(vec![&b"\xff\x00"[..], b""])), r#""/wA=" """#);
    assert_eq!(json(DictionaryArray::<Int8Type>::from_iter([Some("a"), None])), r#""a" null"#);
    assert_eq!(json(NullArray::new(1)), "null");
}

#[test]
fn nested_values_keep_their_nulls_and_any_key_becomes_text() {
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![]), Some(vec![Some(1), None]), None]);
    let structs = StructArray::try_from(vec![("a\"", Arc::new(lists) as ArrayRef)]).unwrap();
    assert_eq!(json(structs.slice(1, 2)), r#"{"a\"":[1,null]} {"a\"":null}"#);

    let mut by_number = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    by_number.keys().append_slice(&[1, 2]);
    by_number.values().extend([Some("x"), None]);
    by_number.append(true).unwrap();
    assert_eq!(json(by_number.finish()), r#"{"1":"x","2":null}"#);

    let mut by_list = MapBuilder::new(None, ListBuilder::new(StringBuilder::new()), BooleanBuilder::new());
    by_list.keys().append_value([Some("k")]);
    by_list.values().append_value(true);
    by_list.append(true).unwrap();
    assert_eq!(json(by_list.finish()), r#"{"[\"k\"]":true}"#);
}

#[test]
fn csv_keeps_formulas_as_text_unless_raw() {
    let batch = notes("=sum", &[Some("=1+1"), Some(" @a,\"b\""), Some(""), None]);
    assert_eq!(text(&batch, Format::Csv { raw: false }), "id,'=sum\n-1,'=1+1\n0,\"' @a,\"\"b\"\"\"\n1,\"\"\n2,\n");
    assert_eq!(text(&batch, Format::Csv { raw: true }), "id,=sum\n-1,=1+1\n0,\" @a,\"\"b\"\"\"\n1,\"\"\n2,\n");
}

#[test]
fn a_table_is_aligned_and_cannot_drive_the_terminal() {
    let batch = notes("note", &[Some("\x1b[2J\n"), None]);
    assert_eq!(text(&batch, Format::Table), "id  note\n--  -----------\n-1  \\u{1b}[2J\\n\n 0  null\n");
}

#[tokio::test]
async fn a_long_table_is_written_before_it_ends() {
    let batch = notes("note", &[Some("x"); 1500]);
    let endless = stream::iter([Ok(batch.clone())]).chain(stream::pending()).boxed();
    let pieces: Vec<_> = lines(endless, Format::Table, None).take(2).try_collect().await.unwrap();
    assert_eq!(pieces.concat().iter().filter(|&&byte| byte == b'\n').count(), 1502);
}

#[tokio::test]
async fn lines_keep_their_order_across_threads() {
    let batch = notes("note", &vec![Some("x"); 200_000]);
    let rows = stream::iter([Ok(batch.slice(0, 70_000)), Ok(batch.slice(70_000, 130_000))]).boxed();
    let pieces: Vec<_> = lines(rows, Format::Json, None).try_collect().await.unwrap();
    let expected: String = (-1..199_999).map(|id| format!("{{\"id\":{id},\"note\":\"x\"}}\n")).collect();
    assert!(pieces.len() > 4 && pieces.concat() == expected.as_bytes());
}

#[test]
fn a_column_is_written_once_only_if_every_row_agrees() {
    let notes_of = |values: &[Option<&str>]| text(&notes("n", values).project(&[1]).unwrap(), Format::Json);
    assert_eq!(notes_of(&[None, None]), "{\"n\":null}\n{\"n\":null}\n");
    assert_eq!(notes_of(&[Some(""), None]), "{\"n\":\"\"}\n{\"n\":null}\n");
    assert_eq!(notes_of(&[Some("a"), Some("aa")]), "{\"n\":\"a\"}\n{\"n\":\"aa\"}\n");
    let zeros = RecordBatch::try_from_iter([("z", Arc::new(Float64Array::from(vec![0.0, -0.0])) as ArrayRef)]);
    assert_eq!(text(&zeros.unwrap(), Format::Json), "{\"z\":0.0}\n{\"z\":-0.0}\n");
}

#[test]
fn an_empty_result_still_has_its_columns() {
    let empty = notes("note", &[]);
    assert_eq!(text(&empty, Format::Table), "id  note\n--  ----\n");
    assert_eq!(text(&empty, Format::Csv { raw: false }), "id,note\n");
    assert_eq!(text(&empty, Format::Json), "");
}

#[test]
fn a_key_is_shown_with_its_column_names() {
    assert_eq!(describe_key(&notes("region", &[None, Some("eu")]), &[0, 1], 1), r#"id=0, region="eu""#);
}
