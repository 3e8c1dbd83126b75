//! Tables that other tools wrote.

use deltatap_core::{Start, nested::contains_type};
use deltatap_testkit::corpus;
use deltatap_variant::is_variant;

use crate::rig::{Follower, ROUTES, read, sorted, texts};

#[tokio::test]
#[ignore = "needs the corpus: run tests/run"]
async fn every_corpus_table_gives_its_snapshot_and_its_changes() {
    let index = corpus::index();
    let mut wrong = Vec::new();
    assert!(!index.is_empty());
    for entry in index {
        let unpacked = corpus::unpack(&entry.name);
        let expected = corpus::read_parquet(&unpacked.snapshot_file());
        for route in ROUTES {
            let mut follower = Follower::open(route, &unpacked.table()).await;
            let mut judge = |what, rows: deltatap_core::Result<Vec<String>>, expected: Vec<String>| match rows {
                Ok(rows) if rows == expected => {}
                other => wrong.push(format!("{} {what}, {route:?}: {:.400}", entry.name, format!("{other:?}"))),
            };
            let latest = follower.table.snapshot(None, &|schema| follower.scan(schema)).await.unwrap();
            let columns = &latest.schema;
            assert_eq!(columns.fields().len(), expected.num_columns(), "{}", entry.name);
            for (ours, theirs) in columns.fields().iter().zip(expected.schema().fields()) {
                assert_eq!(ours.name(), theirs.name());
                // The expected file has no variant type, only a struct of the two buffers.
                let is_alike = ours.data_type().equals_datatype(theirs.data_type());
                assert!(is_alike || contains_type(ours.data_type(), &is_variant), "{}: {ours} {theirs}", entry.name);
            }
            let inserts = texts(&expected, expected.num_columns()).into_iter();
            let inserts = sorted(inserts.map(|row| format!("{row} insert {}", latest.version.as_ref().unwrap())));
            judge("read", read(latest.rows).await.map(sorted), inserts.clone());
            follower.part_bytes = 1;
            judge("snapshot", follower.from(Start::Snapshot).await, inserts);

            if let Some((first, last)) = entry.changes_from.zip(entry.changes_to) {
                let changes = corpus::read_parquet(&unpacked.changes_file());
                follower.begin(Start::Version(first)).await.unwrap();
                let rows = async {
                    let mut rows = Vec::new();
                    while let Some(plan) = follower.plan_to(last, None).await? {
                        rows.extend(follower.take(plan).await?);
                    }
                    Ok(sorted(rows))
                };
                judge("changes", rows.await, sorted(texts(&changes, changes.num_columns())));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
