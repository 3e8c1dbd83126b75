//! Rows that a sink cannot take are recorded as dead letters, and the other rows are still delivered.

use std::fs;

use deltatap_core::Context;
use deltatap_storage::Location;
use deltatap_synth::{Features, Order, Orders};
use deltatap_testkit::{
    kafka,
    services::{postgres, s3, unique_name},
};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use serde_json::{Value, json};

use crate::{
    model::{self, into_postgres, postgres_rows, sorted},
    project::{Project, eventually},
    repair::{differences, verify},
};

fn insert(orders: &mut Orders, rows: &[(i64, &'static str)]) {
    let order = |&(id, status)| Order { id, status, cents: 100, updated_at: id, extras: Vec::new() };
    orders.insert(rows.iter().map(order).collect()).unwrap();
}

fn letters(project: &Project) -> Vec<Value> {
    let list = |folder| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let files = list(project.path("dead")).flat_map(list).filter(|file| file.extension().unwrap() == "jsonl");
    let text: String = files.map(|file| fs::read_to_string(file).unwrap()).collect();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `version|operation|id` of each letter.
fn summary(project: &Project) -> Vec<String> {
    let line = |it: &Value| format!("{}|{}|{}", it["version"], it["operation"].as_str().unwrap(), it["row"]["id"]);
    sorted(letters(project).iter().map(line))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn nul_in_text_or_in_a_struct_stops_the_stream_or_is_recorded() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    insert(&mut orders, &[(1, "clean"), (2, "a\0b"), (3, "c\0d")]);
    let select = "id, if(id = 3, 'clean', status) AS text, named_struct('inner', if(id = 2, '', status)) AS nested";
    let run = async |settings: Value| {
        project.pipeline(json!({"select": select, "sinks": {"db": into_postgres(&db, settings)}}));
        project.once().await
    };
    run(json!({"key": "id"})).await.ends(1, &["version 1", "column `text`", "NUL"]);
    run(json!({"key": "id", "dead_letter": "dead"})).await.ends(0, &["set aside", "rows=2"]);
    assert_eq!(db.rows("SELECT id FROM copy").await, ["1"]);
    let mut letters = letters(&project);
    letters.sort_by_key(|letter| letter["row"]["id"].as_i64());
    assert_eq!(letters[0]["row"], json!({"id": 2, "text": "a\0b", "nested": {"inner": ""}}));
    for (letter, column) in letters.iter().zip(["column `text`", "column `nested`"]) {
        assert!(letter["reason"].as_str().unwrap().contains(column), "{letter}");
        assert_eq!((&letter["table"], &letter["version"]), (&json!("shop.sales.orders"), &json!(1)));
    }
    assert_eq!(differences(&project).await.as_array().unwrap().len(), 2);
    insert(&mut orders, &[(1, "again")]);
    project.once().await.ends(1, &["more than one row has the key id=1"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn each_row_is_delivered_or_recorded_once_through_kills() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    db.execute("CREATE TABLE copy (id bigint CHECK (id % 37 > 0), status text, amount numeric)").await;
    let sink = into_postgres(&db, json!({"dead_letter": {"path": "dead"}}));
    project.pipeline(json!({"source": {"start": {"version": 0}}, "sinks": {"db": sink}}));
    for _ in 0..5 {
        (0..3).for_each(|_| orders.append(30).unwrap());
        let running = project.follow();
        let before = letters(&project).len();
        eventually(async || letters(&project).len() > before).await;
        running.stop("KILL").await;
    }
    project.once().await.succeeds();
    let (refused, taken): (Vec<_>, Vec<_>) = orders.changes().iter().partition(|change| change.order.id % 37 == 0);
    assert_eq!(summary(&project), sorted(refused.iter().map(|it| format!("{}|insert|{}", it.version, it.order.id))));
    assert_eq!(postgres_rows(&db, "copy").await, sorted(taken.iter().map(|change| model::line(&change.order))));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_mirror_keeps_a_row_whose_update_or_delete_is_refused_and_a_reload_drops_it() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 3).await;
    let sink = into_postgres(&db, json!({"key": "id", "dead_letter": "dead"}));
    project.pipeline(json!({"select": "nullif(id, 9) AS id, updated_at", "sinks": {"db": sink}}));
    insert(&mut orders, &[(1, "a"), (2, "b"), (9, "no key")]);
    project.once().await.succeeds();
    db.execute("ALTER TABLE copy ADD CONSTRAINT old CHECK (id <> 2 OR updated_at < '2000-01-01')").await;
    orders.update(3).unwrap();
    project.once().await.succeeds();
    assert_eq!(
        differences(&project).await[1],
        json!({"key": "id=2", "problem": "different", "columns": ["updated_at"]})
    );
    let expected = ["1|insert|null", "2|update_postimage|null", "2|update_preimage|null", "2|upsert|2"];
    assert_eq!(summary(&project), expected);

    project.run(&["reset", "--yes", "p.yaml"]).await.succeeds();
    project.once().await.succeeds();
    assert_eq!(db.rows("SELECT id FROM copy").await, ["1"]);

    db.execute("CREATE TABLE child (id bigint REFERENCES copy); INSERT INTO child VALUES (1)").await;
    orders.delete(3).unwrap();
    insert(&mut orders, &[(3, "c")]);
    project.once().await.succeeds();
    assert_eq!(db.rows("SELECT id FROM copy ORDER BY id").await, ["1", "3"]);
    assert!(summary(&project).contains(&"3|delete|1".into()));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn a_target_that_takes_nothing_stops_and_so_does_a_letter_that_cannot_be_stored() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 4).await;
    db.execute("CREATE TABLE copy (id bigint CONSTRAINT broken CHECK (false))").await;
    let sink = into_postgres(&db, json!({"dead_letter": {"path": "dead", "limit": 5}}));
    project.pipeline(json!({"source": {"start": {"version": 0}}, "sinks": {"db": sink}}));
    (0..4).for_each(|_| orders.append(2).unwrap());
    project.write("dead", "a file is in the way");
    project.once().await.ends(1, &["cannot write the dead letters"]);
    fs::remove_file(project.path("dead")).unwrap();
    for _ in 0..2 {
        project.once().await.ends(1, &["version 3: more than 5 rows were refused", "broken"]);
        assert_eq!(letters(&project).len(), 4);
    }
    db.execute("ALTER TABLE copy DROP CONSTRAINT broken").await;
    project.once().await.succeeds();
    assert_eq!(db.rows("SELECT count(*) FROM copy").await, ["4"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delta_mirror_sets_aside_what_cannot_be_a_partition() {
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 5).await;
    let sink = json!({"type": "delta", "path": "lake", "key": "id", "partition_by": "status", "dead_letter": "dead"});
    project.pipeline(json!({"sinks": {"lake": sink}}));
    insert(&mut orders, &[(1, "a"), (2, ""), (3, "b")]);
    project.once().await.succeeds();
    insert(&mut orders, &[(4, ""), (5, "a")]);
    project.once().await.succeeds();
    assert_eq!(summary(&project), ["1|insert|2", "2|insert|4"]);
    let found = &verify(&project).await.ends(1, &[]).json_lines()[0];
    assert_eq!(json!([found["target_rows"], found["missing"], found["different"]]), json!([3, 2, 0]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn an_oversized_update_is_recorded_with_both_of_its_images() {
    let broker = kafka::shared();
    let topic = unique_name();
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 6).await;
    let sink = json!({
        "type": "kafka", "brokers": broker.address, "topic": topic, "key": "id", "format": "debezium",
        "dead_letter": "dead",
    });
    let select = "id, updated_at, repeat('x', if(id = 2, 700000, 1)) AS filler";
    project.pipeline(json!({"select": select, "source": {"start": {"version": 0}}, "sinks": {"out": sink}}));
    insert(&mut orders, &[(1, "a"), (2, "b"), (3, "c")]);
    orders.update(3).unwrap();
    project.once().await.succeeds();
    assert_eq!(summary(&project), ["2|update_postimage|2", "2|update_preimage|2"]);
    let message = |message: &kafka::Message| {
        format!("{}{}", message.json()["op"].as_str().unwrap(), message.json()["after"]["id"])
    };
    assert_eq!(sorted(broker.read(&topic).await.iter().map(message)), ["c1", "c2", "c3", "u1", "u3"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run tests/run"]
async fn a_batch_of_several_transactions_records_the_rows_of_each_once() {
    let broker = kafka::shared();
    let topic = unique_name();
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 7).await;
    broker.create_topic(&topic, 1, json!({"max.message.bytes": "50000"})).await;
    let sink = json!({
        "type": "kafka", "brokers": broker.address, "topic": topic, "dead_letter": "dead",
        "properties": {"transaction.timeout.ms": 4000},
    });
    let select = "id, repeat('x', if(id % 1500 = 700, 60000, 2000)) AS filler";
    project.pipeline(json!({"select": select, "source": {"start": {"version": 0}}, "sinks": {"out": sink}}));
    orders.append(6000).unwrap();
    let log = project.once().await.succeeds().stderr;
    assert!(log.matches("set aside").count() > 1, "it was one transaction:\n{log}");
    let (refused, taken): (Vec<_>, Vec<_>) = (1..=6000).partition(|id| id % 1500 == 700);
    assert_eq!(summary(&project), sorted(refused.iter().map(|id| format!("1|insert|{id}"))));
    assert_eq!(broker.read(&topic).await.iter().map(|it| it.json()["id"].take()).collect::<Vec<_>>(), taken);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres: run tests/run"]
async fn with_order_by_a_refused_winner_leaves_the_row_as_it_was() {
    let db = postgres().await;
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 8).await;
    let sink = into_postgres(&db, json!({"key": "parity", "order_by": "id", "dead_letter": "dead"}));
    project.pipeline(json!({"select": "id % 2 AS parity, id, status", "sinks": {"db": sink}}));
    let versions: [(&[_], _); 3] = [
        (&[(1, "a"), (2, "never\0wins"), (4, "b")], ["1", "4"]),
        (&[(3, "lesser"), (5, "re\0fused"), (6, "c")], ["1", "6"]),
        (&[(7, "d")], ["6", "7"]),
    ];
    for (rows, winners) in versions {
        insert(&mut orders, rows);
        project.once().await.succeeds();
        assert_eq!(db.rows("SELECT id FROM copy ORDER BY id").await, winners);
    }
    assert_eq!(summary(&project), ["2|upsert|5"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs an S3 server: run tests/run"]
async fn dead_letters_can_be_on_s3() {
    let bucket = s3();
    let (project, mut orders) = Project::with_orders(Features::CHANGE_FEED, 9).await;
    let dead_letter = json!({"path": bucket.url, "storage": bucket.storage});
    let sink = json!({"type": "delta", "path": "lake", "partition_by": "status", "dead_letter": dead_letter});
    project.pipeline(json!({"sinks": {"lake": sink}}));
    insert(&mut orders, &[(1, "a"), (2, "")]);
    project.once().await.succeeds();

    let folder = Location::open(&bucket.url, &serde_json::from_value(bucket.storage).unwrap(), &Context::default());
    let folder = folder.unwrap();
    let files: Vec<_> = folder.store().list(Some(folder.prefix())).try_collect().await.unwrap();
    assert_eq!(files.len(), 1);
    let letter = folder.store().get(&files[0].location).await.unwrap().bytes().await.unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&letter).unwrap()["row"]["id"], 2);
}
