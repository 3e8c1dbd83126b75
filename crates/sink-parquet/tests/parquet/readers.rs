//! Other engines read back exactly what the sink wrote or copied.

use serde_json::json;

use crate::support::*;

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn every_type_reads_back_exactly_in_every_compression() {
    let target = TestTarget::new(DISK);
    let rows = target.sample("rows", "every_type()");
    for compression in ["snappy", "ZSTD", "gzip", "lz4", "none"] {
        let mut driver =
            Driver::open(&target.sink(json!({"compression": compression})), "a", &appending(&rows)).await.unwrap();
        driver.append(&rows).await.unwrap();
        std::mem::forget(driver.stage(deltatap_core::Write::Append, vec![rows.clone()]).await.unwrap());
    }
    target.python(
        "assert_parquet(path, pa.concat_tables([load('rows')] * 5))
assert len({footer.row_group(0).column(0).compression for footer in footers(path)}) == 5",
    );
}

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn partition_values_survive_nulls_empty_strings_and_odd_characters() {
    let target = TestTarget::new(DISK);
    let columns = json!(["text", "day", "n", "flag", "amount", "at"]);
    let rows = target.sample("rows", "odd_partitions('')");
    let sink = target.sink(json!({"partition_by": columns}));
    Driver::open(&sink, "a", &appending(&rows)).await.unwrap().append(&rows).await.unwrap();
    target.python(&format!("assert_parquet(path, load('rows'), {columns})"));

    let other = TestTarget::new(DISK);
    let typed = other.sample("rows", "every_type()");
    let sink = other.sink(json!({"partition_by": "flag"}));
    Driver::open(&sink, "a", &appending(&typed)).await.unwrap().append(&typed).await.unwrap();
    other.python("assert_parquet(path, load('rows'), ['flag'])");

    let hidden = appending(&batch([("id", rows["id"].clone()), ("_day", rows["day"].clone())]));
    assert_refused(target.sink(json!({"partition_by": "_day"})).check(&hidden).await, "would not recognise");
}

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn other_arrow_types_are_stored_exactly_or_refused() {
    let target = TestTarget::new(DISK);
    let rows = target.sample(
        "rows",
        "pa.table({'u': pa.array([2**64 - 1, 0], pa.uint64()), 's': pa.array(['a', None], pa.string_view()),
            'l': pa.array([['a'], None], pa.large_list(pa.large_string())),
            't': pa.array([1000, 1001], pa.timestamp('ns'))})",
    );
    let mut driver = Driver::open(&target.sink(json!({})), "a", &appending(&rows)).await.unwrap();
    driver.append(&rows.slice(0, 1)).await.unwrap();
    assert_refused(driver.append(&rows).await, "column `t`");
    target.python("assert_parquet(path, load('rows').slice(0, 1))");
}

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn a_copied_file_is_like_a_written_one_and_any_other_is_left_to_be_decoded() {
    let target = TestTarget::new(DISK);
    let rows = target.sample("rows", "every_type()");
    target.python(
        "rows = load('rows')
def write(name, table=rows, **options):
    pq.write_table(table, name, **{'store_decimal_as_integer': True, **options})
def retyped(name, kind, nullable=True):
    return rows.cast(rows.schema.set(rows.schema.get_field_index(name), pa.field(name, kind, nullable)), safe=False)
write('fit', retyped('odd-name', pa.large_string()), row_group_size=3, write_page_index=True,
    use_compliant_nested_type=False)
write('int96', use_deprecated_int96_timestamps=True)
write('millis', retyped('at', pa.timestamp('ms', 'UTC')))
write('zoneless', retyped('at', pa.timestamp('us')))
write('narrow', retyped('byte', pa.int16()))
write('required', retyped('id', pa.int64(), False))
write('zstd', compression='zstd')
write('extra', rows.append_column('more', rows['id']))
write('fewer', rows.drop_columns('map'))
write('renamed', rows.rename_columns({'id': 'ID'}))
write('julian', rows.replace_schema_metadata({'org.apache.spark.legacyDateTime': ''}))
open('damaged', 'wb').write(b'PAR1')",
    );
    let mut driver = Driver::open(&target.sink(json!({})), "a", &appending(&rows)).await.unwrap();
    for unfit in "int96 millis zoneless narrow required zstd extra fewer renamed julian damaged".split(' ') {
        assert!(!driver.copy(&[target.scratch(unfit)]).await, "{unfit}");
    }
    assert!(!driver.copy(&[target.scratch("fit"), target.scratch("fit")]).await, "tiny files are joined");
    assert!(driver.copy(&[target.scratch("fit")]).await);
    driver.append(&rows).await.unwrap();
    target.python(
        "assert_parquet(path, pa.concat_tables([load('rows')] * 2))
copied, written = footers(path)
assert copied.num_row_groups == 2 and copied.row_group(0).column(0).has_column_index
assert copied.schema.equals(written.schema) and copied.metadata == written.metadata
assert copied.schema.to_arrow_schema().equals(written.schema.to_arrow_schema(), check_metadata=True)
assert [column['path_in_schema'] for column in copied.row_group(0).to_dict()['columns']] == [
    column['path_in_schema'] for column in written.row_group(0).to_dict()['columns']]",
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python, S3 and Azure: run tests/run"]
async fn large_files_are_copied_whole() {
    for store in [DISK, S3, AZURE] {
        let target = TestTarget::new(store);
        target.python(
            "for name, ids in [('a', range(0, 600)), ('b', range(600, 700))]:
    pq.write_table(pa.table({'id': ids, 'value': [os.urandom(10_000).hex() for _ in ids]}), name)",
        );
        let sources = ["a", "b"].map(|name| target.scratch(name));
        let mut driver = Driver::open(&target.sink(json!({})), "a", &appending(&numbered(0..0))).await.unwrap();
        assert!(driver.copy(&sources).await);
        let expected = read_rows(sources.map(|path| deltatap_storage::Location::local(path).unwrap())).await;
        assert!(target.visible().await == expected);
    }
}
