//! Shared views. A view's rows change, but its version does not.

use deltatap_server::SharedTable;
use deltatap_synth::Features;
use serde_json::json;

use super::{
    mirror, mirrored,
    relay::{RelayedReply, relay_both_ways},
};
use crate::{
    model,
    project::{Project, eventually},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_view_is_read_again_when_its_files_change_and_only_then() {
    let watermark = json!({"follow": "watermark", "watermark": {"column": "updated_at"}});
    for source in [json!({"follow": "snapshots"}), watermark] {
        let (mut project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
        project.share([SharedTable::local("shop.sales.orders", orders.path()).unwrap().without_history()]).await;
        relay_both_ways(&project, |_| None, as_a_view).await;
        mirror(&project, &source);
        for _ in 0..2 {
            orders.append(5).unwrap();
            project.once().await.succeeds();
            assert_eq!(mirrored(&project).await, model::rows(&orders));
        }
        assert!(!project.once().await.succeeds().stderr.contains("committed"));

        let running = project.follow();
        for _ in 0..2 {
            orders.update(2).unwrap();
            eventually(async || mirrored(&project).await == model::rows(&orders)).await;
        }
        running.stop("TERM").await.succeeds();
    }
}

/// Makes every reply say that the table is at version 0.
fn as_a_view(answer: &mut RelayedReply) {
    answer.headers.insert("delta-table-version", 0.into());
}
