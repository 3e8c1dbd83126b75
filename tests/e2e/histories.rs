//! Delivers random table histories in random batches. Where the batches are cut must not show in the target.

use std::collections::BTreeMap;

use deltatap_synth::{Features, Orders};
use deltatap_testkit::services::postgres;
use serde_json::json;

use crate::{
    model::{into_postgres, sorted},
    project::{ORDERS, Project},
};

/// Keeps the mirror's rows as each commit leaves them, beside the version that the commit claims.
const AUDIT: &str = "
    CREATE TABLE audit (version bigint, rows text);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO audit SELECT (NEW.position -> 'cursor' ->> 'version')::bigint, coalesce(string_agg(concat_ws(
            ',', id, status, amount, row ->> 'extra_1', row ->> 'extra_2', row ->> 'extra_3'), ' ' ORDER BY id), '')
        FROM copy, to_jsonb(copy) row;
        RETURN NULL;
    END $$;
    CREATE CONSTRAINT TRIGGER audit AFTER UPDATE ON _deltatap_progress INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.sequence > OLD.sequence) EXECUTE FUNCTION audit()";

fn state(orders: &Orders) -> String {
    let row = |order: &deltatap_synth::Order| {
        let extras: String = order.extras.iter().map(|extra| format!(",{extra}")).collect();
        format!("{},{},{}{extras}", order.id, order.status, order.amount())
    };
    format!("{}|{}", orders.version(), orders.rows().iter().map(row).collect::<Vec<_>>().join(" "))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_mirror_equals_the_source_at_every_version_that_it_commits() {
    for seed in 0..16 {
        let features = Features { change_feed: seed & 1 == 0, deletion_vectors: seed & 2 == 0 };
        let source = if seed & 4 == 0 { json!({"table": ORDERS}) } else { json!({"type": "delta", "table": "orders"}) };
        let db = postgres().await;
        let (project, mut orders) = Project::with_orders(features, seed).await;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut states = BTreeMap::new();
        for run in 0..6 {
            for _ in 0..random.usize(1..10) {
                orders.random_step(20).unwrap();
                states.insert(orders.version().to_string(), state(&orders));
            }
            let batch = json!({"max_size": 1u64 << random.u32(8..17)});
            project.pipeline(
                json!({"source": source, "sinks": {"db": into_postgres(&db, json!({"key": "id", "batch": batch}))}}),
            );
            project.once().await.succeeds();
            if run == 0 {
                db.execute(AUDIT).await;
            }
        }
        let committed = db.rows("SELECT * FROM audit ORDER BY version").await;
        assert_eq!(committed.last(), Some(&state(&orders)), "seed {seed}");
        for found in &committed {
            assert_eq!(found, &states[found.split('|').next().unwrap()], "seed {seed}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn with_order_by_the_greatest_row_of_each_key_wins_whatever_is_retracted() {
    for seed in 0..4 {
        let db = postgres().await;
        let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, seed).await;
        let sink = into_postgres(&db, json!({"key": "bucket", "order_by": "updated_at", "batch": {"max_size": "4kB"}}));
        let select = "id % 7 AS bucket, updated_at, id";
        project.pipeline(json!({"source": {"on_history_lost": "resync"}, "select": select, "sinks": {"db": sink}}));
        for _ in 0..6 {
            (0..3).for_each(|_| orders.random_edit(20).unwrap());
            project.once().await.succeeds();
            let mut latest = BTreeMap::new();
            for order in orders.rows() {
                latest.entry(order.id % 7).and_modify(|at| *at = order.updated_at.max(*at)).or_insert(order.updated_at);
            }
            let found = db.rows("SELECT bucket, (extract(epoch FROM updated_at) * 1e6)::bigint FROM copy").await;
            assert_eq!(
                sorted(found),
                sorted(latest.iter().map(|(bucket, at)| format!("{bucket}|{at}"))),
                "seed {seed}"
            );
        }
    }
}
