//! Tables that another engine created: the sink honours their rules, or refuses to write.

use arrow::{array::Int32Array, compute::cast, datatypes::DataType};
use deltatap_core::{MergeOp::*, Version, Write, change::change_schema};

use crate::*;

/// A table with the columns `id` and `value`. The arguments override entries of its protocol and of its `id` field, and
/// set its properties.
async fn declared(protocol: Value, id: Value, properties: Value) -> TestTarget {
    let over = |mut base: Value, other: Value| {
        base.as_object_mut().unwrap().extend(other.as_object().unwrap().clone());
        base
    };
    let field = |name, kind| json!({"name": name, "type": kind, "nullable": true, "metadata": {}});
    let schema = json!({"type": "struct", "fields": [over(field("id", "long"), id), field("value", "string")]});
    let target = TestTarget::new(DISK);
    let protocol = json!({"protocol": over(json!({"minReaderVersion": 1, "minWriterVersion": 6}), protocol)});
    let metadata = json!({"metaData": {"id": "t", "schemaString": schema.to_string(), "configuration": properties}});
    target.commit_by_hand(&[protocol, metadata]).await;
    target
}

#[tokio::test]
async fn what_we_cannot_honour_is_refused_before_anything_is_written() {
    let none = || json!({});
    let marked = |key: &str| json!({"metadata": {key: "1"}});
    for (protocol, id, properties, words) in [
        (json!({"minWriterVersion": 8}), none(), none(), "writer version 8"),
        (json!({"minWriterVersion": 7, "writerFeatures": ["rowTracking"]}), none(), none(), "`rowTracking`"),
        (json!({"minReaderVersion": 2}), none(), json!({"delta.columnMapping.mode": "name"}), "column mapping"),
        (none(), marked("delta.generationExpression"), none(), "the generated column `id`"),
        (none(), marked("delta.identity.start"), none(), "the identity column `id`"),
        (none(), marked("delta.invariants"), none(), "unreadable invariant"),
        (none(), none(), json!({"delta.constraints.odd": "no_such_function(id)"}), "no_such_function"),
        (none(), none(), json!({"delta.appendOnly": "true"}), "which `delta.appendOnly` forbids"),
        (none(), json!({"type": "date"}), none(), "`id` is date in the table and long in the rows"),
        (none(), json!({"type": "integer"}), none(), "delta.enableTypeWidening"),
        (none(), json!({"name": "other", "nullable": false}), none(), "`other` needs a value"),
    ] {
        let target = declared(protocol, id, properties).await;
        let layout = mirroring(&numbered(0..0));
        assert_refused(target.sink(none()).check(&layout).await, words);
        assert_refused(Driver::open(&target.sink(none()), "a", &layout).await, words);
        assert_eq!(target.files("").await.len(), 1, "{words}");
    }
}

#[tokio::test]
async fn settings_that_do_not_fit_are_refused() {
    let target = declared(json!({}), json!({}), json!({})).await;
    let layout = appending(&numbered(0..0));
    assert_refused(target.sink(json!({"partition_by": "value"})).check(&layout).await, "has `partition_by: []`");
    let changes = Layout { mode: Mode::Changes, schema: change_schema(&layout.schema), ..layout.clone() };
    let feed = json!({"properties": {"delta.enableChangeDataFeed": true}});
    assert_refused(target.sink(feed).check(&changes).await, "`_change_type` is reserved");
    for (name, value, words) in [
        ("delta.apendOnly", "true", "did you mean `delta.appendOnly`"),
        ("delta.checkpointInterval", "0", "from 1 up"),
        ("delta.logRetentionDuration", "soon", "a duration"),
    ] {
        assert_refused(target.try_sink(DeltaFactory, json!({"properties": {name: value}})), words);
    }

    let target = TestTarget::new(DISK);
    deltatap_lake::objects::overwrite(&target.location().join("mine.parquet").unwrap(), "x").await.unwrap();
    assert_refused(
        Driver::open(&target.sink(json!({})), "a", &layout).await,
        "is not a Delta table, and holds mine.parquet",
    );
}

#[tokio::test]
async fn properties_are_set_on_an_existing_table_and_raise_its_protocol() {
    let target = declared(json!({"minWriterVersion": 2}), json!({}), json!({"owner": "x"})).await;
    let properties = json!({"DELTA.enablechangedatafeed": "True", "delta.logRetentionDuration": "2 weeks", "team": 7});
    target.driver(json!({"properties": properties}), &appending(&numbered(0..0))).await;
    let header = target.snapshot().await.header;
    let expected = json!({
        "delta.enableChangeDataFeed": "true",
        "delta.logRetentionDuration": "interval 14 days",
        "owner": "x",
        "team": "7",
    });
    assert_eq!((header.protocol.min_writer_version, json!(header.metadata.configuration)), (4, expected));
}

#[tokio::test]
async fn rows_that_break_a_constraint_are_refused() {
    let invariant = json!({"metadata": {"delta.invariants": r#"{"expression": {"expression": "id < 5"}}"#}});
    let short = json!({"name": "short", "type": "string", "metadata": {"__CHAR_VARCHAR_TYPE_STRING": "varchar(1)"}});
    let numbers = numbered(4..11);
    let nulls = batch([("id", Arc::new(Int32Array::from(vec![Some(1), None])))]);
    for (id, properties, rows, words) in [
        (json!({"nullable": false}), json!({}), nulls.clone(), "null in `id`"),
        (json!({}), json!({"delta.constraints.positive": "id > 0"}), nulls, "constraint `id > 0`"),
        (invariant, json!({}), numbers.clone(), "constraint `id < 5`"),
        (short, json!({}), batch([("short", numbers["value"].clone())]), "length(`short`) <= 1"),
    ] {
        let target = declared(json!({}), id, properties).await;
        let mut driver = target.driver(json!({}), &appending(&rows)).await;
        driver.append(&rows.slice(0, 1)).await.unwrap();
        assert_refused(driver.append(&rows).await, words);
        assert!(driver.writer.stage_files(deltatap_core::Write::Append, &[]).await.unwrap().is_none());
    }
}

#[tokio::test]
async fn a_column_is_widened_once_the_table_allows_it() {
    let target = TestTarget::new(DISK);
    let narrow = batch([("id", cast(&numbered(0..3)["id"], &DataType::Int32).unwrap())]);
    target.driver(json!({}), &mirroring(&narrow)).await.write(Write::Load { last: true }, &narrow).await.unwrap();
    let mut driver =
        target.driver(json!({"properties": {"delta.enableTypeWidening": true}}), &mirroring(&numbered(0..0))).await;
    driver.write(Write::Merge, &all(Delete, &numbered(1..2))).await.unwrap();
    let header = target.snapshot().await.header;
    assert_eq!(header.protocol.reader_features, Some(vec!["typeWidening".into()]));
    let changes = &header.metadata.schema().unwrap().fields[0].metadata["delta.typeChanges"];
    assert_eq!(*changes, json!([{"fromType": "integer", "toType": "long"}]));
    assert_eq!(ids(target.visible().await), [0, 2]);
}

#[tokio::test]
async fn commits_carry_rising_timestamps_where_the_table_keeps_them() {
    let protocol = json!({"minWriterVersion": 7, "writerFeatures": ["inCommitTimestamp"]});
    let target = declared(protocol, json!({}), json!({"delta.enableInCommitTimestamps": "true"})).await;
    target.commit_by_hand(&[json!({"commitInfo": {"inCommitTimestamp": 9_000_000_000_000u64}})]).await;
    target.driver(json!({}), &appending(&numbered(0..0))).await;
    assert_eq!(target.log().commit(Version(2)).await.unwrap().unwrap().timestamp, 9_000_000_000_001);
}

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn a_table_that_deltalake_made_is_appended_to_and_its_restore_is_noticed() {
    let target = TestTarget::new(DISK);
    target.python(
        "from deltalake import write_deltalake
inner = pa.list_(pa.struct([pa.field('n', pa.int64(), False)]))
schema = pa.schema([pa.field('id', pa.int64(), False), ('part', pa.string()), ('inner', inner)])
save('theirs', pa.table([[1, 2], ['a b', None], [[{'n': 1}], None]], schema=schema))
write_deltalake(path, load('theirs'), partition_by=['part'])
DeltaTable(path).alter.add_constraint({'positive': 'id > 0'})",
    );
    let rows = target.sample(
        "ours",
        "pa.table({'id': [3, 4, 0, 5], 'part': ['a b'] * 4, 'inner': [[None], [{'n': 2}], [], [{'n': None}]]})",
    );
    let mut driver = target.driver(json!({}), &appending(&rows)).await;
    assert_refused(driver.append(&rows.slice(2, 1)).await, "constraint");
    assert_refused(driver.append(&rows.slice(3, 1)).await, "null in `inner`");
    driver.append(&rows.slice(0, 2)).await.unwrap();
    assert_eq!(target.sink(json!({})).maintain(true).await.unwrap()[0], "compacted 2 files into 1");
    target.python(
        "ours = load('ours')
assert_same('deltalake', query(path), pa.concat_tables([load('theirs').cast(ours.schema), ours.slice(0, 2)]))
DeltaTable(path).restore(1)",
    );
    assert!(target.sink(json!({})).inspect(&stream("a")).await.unwrap().target_gone);
}

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn a_rewrite_keeps_int96_times_and_leaves_out_deleted_rows() {
    let target = TestTarget::new(DISK);
    let rows = target.sample("rows", "every_type().select(['id', 'at', 'list'])");
    let mut driver = target.driver(json!({}), &mirroring(&rows)).await;
    target.python("pq.write_table(load('rows'), path + '/old.parquet', use_deprecated_int96_timestamps=True)");
    let size = std::fs::metadata(format!("{}/old.parquet", target.bucket.url)).unwrap().len();
    let mut vector = 1_681_511_377u32.to_le_bytes().to_vec();
    roaring::RoaringTreemap::from([2]).serialize_into(&mut vector).unwrap();
    let length = vector.len();
    vector.resize(length.next_multiple_of(4), 0);
    let vector =
        json!({"storageType": "i", "pathOrInlineDv": z85::encode(vector), "sizeInBytes": length, "cardinality": 1});
    let mut add = json!(deltatap_delta_log::Add { path: "old.parquet".into(), size, ..Default::default() });
    add["deletionVector"] = vector;
    target.commit_by_hand(&[json!({"add": add})]).await;
    driver.write(Write::Merge, &with_ops(&rows.slice(2, 2), [Insert, Upsert])).await.unwrap();
    target.python("assert_delta(path, load('rows'))");
}
