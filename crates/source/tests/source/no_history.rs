//! Shares that offer only their latest snapshot.

use deltatap_core::{Contents, ErrorKind, Start};
use deltatap_synth::{Features, Orders};
use serde_json::json;

use crate::{
    rig::{Follower, serve, sorted},
    table::Table,
};

#[tokio::test]
async fn following_changes_is_refused_with_the_choices() {
    let table = Table::of_ids(&[&[1]]);
    let server = serve(table.path(), false).await;
    let follower = &mut Follower::shared(&server.profile(), json!({}));
    let error = follower.from(Start::Snapshot).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.remedy().unwrap().contains("`follow: snapshots` or `follow: watermark`"), "{error:?}");
    assert!(follower.table.snapshot(None, &|schema| follower.scan(schema)).await.is_ok());
}

#[tokio::test]
async fn snapshots_reload_when_the_table_moves_even_during_the_first_load() {
    let mut table = Table::of_ids(&[&[1], &[2]]);
    let server = serve(table.path(), false).await;
    let mut follower = Follower::shared(&server.profile(), json!({"follow": "snapshots"}));
    follower.part_bytes = 1;
    follower.begin(Start::Snapshot).await.unwrap();
    let mut plan = follower.plan().await.unwrap().unwrap();
    assert_eq!((plan.contents, plan.parts.len()), (Contents::Snapshot, 2));
    follower.cursor = Some(plan.parts.remove(0).cursor);
    for version in [3, 4] {
        table.append(&[version]);
        let plan = follower.plan().await.unwrap().unwrap();
        assert_eq!((plan.contents, plan.parts.len()), (Contents::Reload, 1));
        assert_eq!(
            follower.take(plan).await.unwrap(),
            sorted((1..=version).map(|id| format!("{id} insert {version}")))
        );
        assert!(follower.plan().await.unwrap().is_none());
    }
}

#[tokio::test]
async fn a_watermark_gives_the_rows_from_the_last_value_less_the_lookback() {
    for (lookback, seconds) in [(json!(null), 0), (json!("2s"), 2)] {
        let folder = tempfile::tempdir().unwrap();
        let mut orders =
            Orders::create(folder.path(), Features { change_feed: false, deletion_vectors: true }, 3).unwrap();
        (0..5).for_each(|_| orders.append(4).unwrap());
        let server = serve(folder.path(), false).await;
        let options = json!({"follow": "watermark", "watermark": {"column": "UPDATED_AT", "lookback": lookback}});
        let mut follower = Follower::shared(&server.profile(), options);
        follower.columns = vec!["id"];
        assert_eq!(follower.from(Start::Snapshot).await.unwrap().len(), 20);
        for _ in 0..3 {
            let floor = orders.rows().iter().map(|order| order.updated_at).max().unwrap() - seconds * 1_000_000;
            orders.update(3).unwrap();
            let plan = follower.plan().await.unwrap().unwrap();
            assert_eq!(plan.contents, Contents::Upserts);
            let recent = orders.rows().into_iter().filter(|order| order.updated_at >= floor);
            let wanted = sorted(recent.map(|order| format!("{} insert {}", order.id, orders.version())));
            assert_eq!(follower.take(plan).await.unwrap(), wanted);
        }
    }
}
