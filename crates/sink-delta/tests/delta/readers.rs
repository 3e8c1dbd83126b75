//! Other engines read back exactly what the sink wrote: values, partitions, statistics and the change feed.

use deltatap_core::{MergeOp::*, Write};

use crate::{merges::follow_model, *};

fn tidy() -> Value {
    json!({"properties": {"delta.checkpointInterval": 2}, "maintenance": {"retain": "1ns"}})
}

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn every_type_reads_back_after_a_merge_a_checkpoint_compaction_and_vacuum() {
    let target = TestTarget::new(DISK);
    let rows = target.sample("rows", "every_type()");
    let mut driver = target.driver(tidy(), &mirroring(&rows)).await;
    driver.write(Write::Load { last: true }, &rows.slice(0, 3)).await.unwrap();
    driver.write(Write::Merge, &with_ops(&rows.slice(2, 2), [Upsert, Insert])).await.unwrap();
    target.python("assert_delta(path, load('rows'))");
    assert!(target.sink(tidy()).maintain(true).await.unwrap().concat().contains("old log files"));
    target.python("assert_delta(path, load('rows'))\nassert len(DeltaTable(path).file_uris()) == 1");
}

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn partition_values_survive_nulls_and_odd_characters() {
    let target = TestTarget::new(DISK);
    let mut options = tidy();
    options["partition_by"] = json!(["text", "day", "n", "flag", "amount", "at"]);
    let rows = target.sample("rows", "odd_partitions('é%' * 200)");
    let mut driver = target.driver(options.clone(), &Layout { key: vec![0], ..mirroring(&rows) }).await;
    driver.write(Write::Load { last: true }, &rows).await.unwrap();
    let twins = target.sample("twins", "load('rows').set_column(0, 'id', [range(100, 100 + len(load('rows')))])");
    driver.write(Write::Merge, &all(Insert, &twins)).await.unwrap();
    target.sink(options).maintain(true).await.unwrap();
    driver = target.driver(json!({}), &mirroring(&rows)).await;
    driver.write(Write::Merge, &all(Delete, &twins)).await.unwrap();
    target.python("assert_delta(path, load('rows'))");

    let empty = target.sample("empty", "odd_partitions('')");
    assert_refused(driver.write(Write::Replace, &empty).await, "`text` is the empty string");
}

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn skipping_by_statistics_loses_no_row() {
    let target = TestTarget::new(DISK);
    let rows = target.sample("rows", "every_type()");
    target.python("pq.write_table(load('rows').slice(0, 2), 'source', store_decimal_as_integer=True)");
    let mut driver = target.driver(tidy(), &appending(&rows)).await;
    assert!(driver.copy(&[target.scratch("source")]).await);
    for (first, count) in [(0, 2), (0, 1), (1, 1), (2, 1), (3, 1)] {
        driver.append(&rows.slice(first, count)).await.unwrap();
    }
    let statistics = async |version| {
        let commit = target.log().commit(deltatap_core::Version(version)).await.unwrap().unwrap();
        let deltatap_delta_log::FileAction::Add(file) = &commit.files[0] else { panic!("an append adds") };
        serde_json::from_str::<Value>(file.stats.as_ref().unwrap()).unwrap()
    };
    assert_eq!(statistics(1).await, statistics(2).await, "a copied file and a written one");
    let first = statistics(3).await;
    let third = statistics(5).await;
    assert_eq!(
        [&first["minValues"]["at"], &first["maxValues"]["at"]],
        ["1600-01-01T00:00:00.000Z", "1600-01-01T00:00:00.001Z"]
    );
    assert!(statistics(2).await["maxValues"].get("double").is_none(), "a NaN would lie beyond any bound");
    assert_eq!(third["maxValues"]["odd-name"], format!("{}{{", "z".repeat(63)));
    assert_eq!([&third["minValues"]["struct"]["n"], &third["nullCount"]["flag"]], [-5, 1]);
    target.python(
        r#"import pyarrow.compute as pc
rows = load('rows')
rows = pa.concat_tables([rows, rows.slice(0, 2), rows.slice(0, 2)])
for name in ['byte', 'long', 'amount', 'huge', 'odd-name', 'day', 'at', 'local']:
    for value in rows[name].drop_null().unique():
        column = pc.field(name)
        for wanted in [column == value, column >= value, column <= value, column.is_null()]:
            assert_same(str(wanted), DeltaTable(path).to_pyarrow_dataset().to_table(filter=wanted), rows.filter(wanted))
for where, count in [
    ("at = '2026-01-01T00:00:00.000500Z'", 1), ("local > '2026-01-01T00:00:00.000400'", 4),
    ("amount = CAST('7000000000.000003' AS DECIMAL(18, 6))", 3), ("amount < 0", 1),
    ("\"odd-name\" = '" + "z" * 1000 + "'", 1),
]:
    assert len(query(path, where)) == count, (where, len(query(path, where)))"#,
    );
}

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn a_mirror_copies_its_first_files_only_if_their_keys_are_sound() {
    let target = TestTarget::new(DISK);
    let rows = target.sample("rows", "every_type()");
    target.python(
        "rows = load('rows')
pq.write_table(rows.slice(0, 2), 'first')
pq.write_table(rows.slice(1), 'overlapping')
pq.write_table(rows.slice(2), 'last')
pq.write_table(rows.slice(2).set_column(0, 'id', [[3, None]]), 'null')
pq.write_table(rows.slice(2), 'unknown', write_statistics=False)",
    );
    let mut driver = target.driver(json!({}), &mirroring(&rows)).await;
    let last = Write::Load { last: true };
    assert!(driver.copy_as(Write::Load { last: false }, &[target.scratch("first")]).await.unwrap());
    for doubtful in ["null", "unknown"] {
        assert!(!driver.copy_as(last, &[target.scratch(doubtful)]).await.unwrap(), "{doubtful}");
    }
    assert_refused(driver.copy_as(last, &[target.scratch("overlapping")]).await, "id=2");
    assert!(driver.copy_as(last, &[target.scratch("last")]).await.unwrap());
    // The copies store `amount` as bytes, and the merge's files as integers.
    target.python("assert_delta(path, load('rows'))\nassert len(query(path, 'amount < 0')) == 1");
    driver.write(Write::Merge, &all(Upsert, &rows.slice(0, 1))).await.unwrap();
    target.python("assert_delta(path, load('rows'))");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python: run tests/run"]
async fn deltalakes_change_feed_leads_from_each_version_to_the_next() {
    for seed in 0..4 {
        let target = TestTarget::new(DISK);
        follow_model(&target, seed, json!({"properties": {"delta.enableChangeDataFeed": true}})).await;
        target.python(
            "changes = pa.table(DeltaTable(path).load_cdf(starting_version=0).read_all()).to_pylist()
assert {'insert', 'delete', 'update_preimage', 'update_postimage'} == {change['_change_type'] for change in changes}
live = {}
for version in range(DeltaTable(path).version() + 1):
    def rows(kind):
        found = (c for c in changes if (c['_commit_version'], c['_change_type']) == (version, kind))
        return [{name: change[name] for name in ['id', 'value', 'part']} for change in found]
    assert sorted(row['id'] for row in rows('update_preimage')) == sorted(row['id'] for row in rows('update_postimage'))
    for row in rows('delete') + rows('update_preimage'):
        assert live.pop(row['id']) == row
    for row in rows('insert') + rows('update_postimage'):
        assert live.setdefault(row['id'], row) is row
    assert live == {row['id']: row for row in DeltaTable(path, version=version).to_pyarrow_table().to_pylist()}",
        );
    }
}

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn new_columns_are_added_at_any_depth_and_old_rows_have_null() {
    let target = TestTarget::new(DISK);
    let before = target.sample("before", "pa.table({'id': [1, 2], 'inner': [[{'a': 1}], None]})");
    let after = target.sample(
        "after",
        "pa.table({'ID': pa.array([2], pa.int32()), 'local': [datetime(2026, 1, 1)], 'inner': [[{'b': 'x', 'a': 2}]]})",
    );
    target.driver(json!({}), &mirroring(&before)).await.write(Write::Load { last: true }, &before).await.unwrap();
    let steps = target.sink(json!({})).check(&mirroring(&after)).await.unwrap();
    assert_eq!(steps[..2], ["add the column `inner.b` string", "add the column `local` timestamp_ntz"]);
    target.driver(json!({}), &mirroring(&after)).await.write(Write::Merge, &all(Upsert, &after)).await.unwrap();
    target.python(
        "assert_delta(path, pa.table({'id': [1, 2], 'inner': [[{'a': 1, 'b': None}], [{'a': 2, 'b': 'x'}]],
    'local': [None, datetime(2026, 1, 1)]}))",
    );
}
