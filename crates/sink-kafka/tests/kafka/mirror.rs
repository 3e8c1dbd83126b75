//! A mirror on a compacted topic: tombstones, reloads and the spelling of keys.

use std::sync::Arc;

use arrow::{
    array::{RecordBatch, UInt8Array},
    datatypes::{DataType, Field, Schema},
};
use deltatap_core::{Epoch, ErrorKind, Layout, MergeOp, Mode, Write};
use deltatap_testkit::conformance::Rig;
use serde_json::json;

use crate::rig::*;

fn mirror() -> Layout {
    layout(Mode::Mirror, &[0])
}

fn merge(op: MergeOp, id: i64, value: &str) -> RecordBatch {
    let [id, value] = rows([(id, value)]).columns().to_vec().try_into().unwrap();
    let op = Arc::new(UInt8Array::from(vec![op as u8]));
    RecordBatch::try_from_iter([("id", id), ("value", value), (MergeOp::COLUMN, op)]).unwrap()
}

/// Each key's messages in order, with `-` for a tombstone.
async fn history(topic: &Topic) -> String {
    let mut messages = topic.read().await;
    messages.sort_by(|a, b| a.key.cmp(&b.key));
    let show = |message: &deltatap_testkit::kafka::Message| {
        let value = message.value.as_ref().map_or("-".into(), |_| message.json()["value"].as_str().unwrap().to_owned());
        format!("{}{value}", message.key.as_ref().unwrap())
    };
    messages.iter().map(show).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn deletes_are_tombstones_and_a_reload_removes_only_stale_keys() {
    use MergeOp::*;
    let topic = Topic::new(json!({}));
    let load = rows([(1, "a"), (2, "a"), (3, "a"), (10, "a")]);
    topic.deliver(&mirror(), Write::Load { last: true }, vec![load]).await.unwrap();
    let changes = vec![merge(Upsert, 1, "b"), merge(Delete, 2, ""), merge(Insert, 4, "b"), merge(ExpectAbsent, 5, "")];
    topic.deliver(&mirror(), Write::Merge, changes).await.unwrap();
    assert_eq!(history(&topic).await, "1a 1b 10a 2a 2- 3a 4b");
    assert_eq!(
        topic.read().await.iter().find(|message| message.key.as_deref() == Some("4")).unwrap().json(),
        json!({"id": 4, "value": "b"})
    );

    topic.deliver(&mirror(), Write::Replace, vec![rows([(1, "c"), (6, "c")])]).await.unwrap();
    assert_eq!(history(&topic).await, "1a 1b 1c 10a 10- 2a 2- 3a 3- 4b 4- 6c");
    topic.deliver(&mirror(), Write::Replace, Vec::new()).await.unwrap();
    assert_eq!(history(&topic).await, "1a 1b 1c 1- 10a 10- 2a 2- 3a 3- 4b 4- 6c 6-");
}

#[tokio::test]
#[ignore = "needs Kafka: run tests/run"]
async fn a_key_that_would_be_spelt_differently_stops_a_mirror() {
    let topic = Topic::new(json!({}));
    let keyed_by =
        |key_type| Layout { schema: Arc::new(Schema::new(vec![Field::new("id", key_type, true)])), ..mirror() };
    topic.open(&keyed_by(DataType::Int32)).await.0.advance(after(0)).await.unwrap();
    let (mut writer, _) = topic.sink().open(&stream(), Epoch(1)).await.unwrap();
    writer.prepare(&keyed_by(DataType::Int64)).await.unwrap();
    assert_eq!(writer.prepare(&keyed_by(DataType::Decimal128(22, 2))).await.unwrap_err().kind(), ErrorKind::Data);
}
