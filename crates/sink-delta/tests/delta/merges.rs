//! A mirror's loads and merges give the right rows, and rewrite only the files that they must.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Int64Array, StringArray};
use deltatap_core::{ErrorKind, MergeOp::*, Write};
use deltatap_delta_log::FileAction;

use crate::*;

type Model = BTreeMap<i64, String>;

/// `part` follows from the value, so an update may move a row to another partition.
fn table(rows: &[(i64, String)]) -> RecordBatch {
    batch([
        ("id", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0)))),
        ("value", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.1)))),
        ("part", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1.len() as i64)))),
    ])
}

/// Draws random operations for one key, and applies them to the model. Returns the error that they must cause, if any.
fn draw(
    random: &mut fastrand::Rng,
    model: &mut Model,
    id: i64,
    ranked: bool,
    ops: &mut Vec<(MergeOp, (i64, String))>,
) -> Option<ErrorKind> {
    let live = model.get(&id).cloned();
    let value = random.u8(..40).to_string();
    let is_rare = random.u8(..30) == 0;
    if !ranked {
        let op = random.choice([Insert, Upsert, Delete, ExpectAbsent]).unwrap();
        let needs_vacancy = matches!(op, Insert | ExpectAbsent) && live.is_some();
        if needs_vacancy && !is_rare {
            return None;
        }
        ops.push((op, (id, value.clone())));
        if matches!(op, Insert | Upsert) {
            model.insert(id, value)
        } else {
            model.remove(&id)
        };
        return needs_vacancy.then_some(ErrorKind::Data);
    }
    let offer = random.bool().then_some(value);
    let mut retracted = BTreeSet::from_iter(live.clone().filter(|_| random.bool()));
    retracted.extend(random.bool().then(|| random.u8(..40).to_string()));
    let is_lost = live.as_ref().is_some_and(|live| retracted.contains(live)) && offer < live;
    if is_lost && !is_rare {
        return None;
    }
    ops.extend(retracted.into_iter().map(|value| (Retract, (id, value))));
    ops.extend(offer.clone().map(|value| (Offer, (id, value))));
    model.extend(offer.max(live).map(|winner| (id, winner)));
    is_lost.then_some(ErrorKind::HistoryLost)
}

/// Runs a seeded history, and checks the table against a model after every commit.
pub(crate) async fn follow_model(target: &TestTarget, seed: u64, mut options: Value) {
    let mut random = fastrand::Rng::with_seed(seed);
    let ranked = seed % 2 == 1;
    options["partition_by"] = json!(Vec::from_iter((seed % 4 >= 2).then_some("part")));
    let layout = Layout { order_by: Vec::from_iter(ranked.then_some(1)), ..mirroring(&table(&[])) };
    let mut driver = target.driver(options.clone(), &layout).await;
    let mut model = Model::new();
    for step in 0..14 {
        let mut next = model.clone();
        let mut ops = Vec::new();
        let mut failure = None;
        let first = random.i64(-30..30);
        for id in (first..first + random.i64(1..30)).step_by(random.usize(1..4)) {
            failure = draw(&mut random, &mut next, id, ranked, &mut ops).or(failure);
        }
        let (ops, rows): (Vec<_>, Vec<_>) = ops.into_iter().unzip();
        let outcome = if step == 9 {
            next = rows.into_iter().collect();
            failure = None;
            driver.write(Write::Replace, &table(&Vec::from_iter(next.clone()))).await
        } else {
            driver.write(Write::Merge, &with_ops(&table(&rows), ops)).await
        };
        assert_eq!(outcome.as_ref().err().map(|error| error.kind()), failure, "seed {seed}, step {step}: {outcome:?}");
        if outcome.is_ok() {
            model = next;
        }
        if step == 5 {
            target.sink(options.clone()).maintain(true).await.unwrap();
        }
        assert_eq!(target.visible().await, Vec::from_iter(model.clone()), "seed {seed}, step {step}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn merges_agree_with_a_model() {
    for seed in 0..16 {
        follow_model(&TestTarget::new(DISK), seed, json!({})).await;
    }
}

#[tokio::test]
async fn only_files_that_lose_a_row_are_rewritten_and_others_are_skipped_by_their_bounds() {
    let target = TestTarget::new(DISK);
    let mut driver = target.driver(json!({}), &mirroring(&numbered(0..0))).await;
    let evens = with_ids(&[20, 22, 24]);
    for (rows, last) in [(numbered(0..10), false), (evens, false), (numbered(30..40), true)] {
        driver.write(Write::Load { last }, &rows).await.unwrap();
    }
    let holding = async |bound: &str| {
        target.snapshot().await.into_files().find(|file| file.stats.as_ref().unwrap().contains(bound)).unwrap().path
    };
    let first = holding(r#""id":9"#).await;
    let last = holding(r#""id":39"#).await;
    std::fs::remove_file(target.location().resolve(&first).unwrap().local_path().unwrap()).unwrap();

    driver.write(Write::Merge, &all(Upsert, &with_ids(&[-1, 10, 21, 39]))).await.unwrap();
    let removed = target.last_commit().await.files.into_iter().filter(|file| matches!(file, FileAction::Remove(_)));
    assert_eq!(removed.map(|file| file.path().to_owned()).collect::<Vec<_>>(), [last]);
}

fn with_ids(ids: &[i64]) -> RecordBatch {
    let rows: Vec<_> = ids.iter().map(|&id| numbered(id..id + 1)).collect();
    arrow::compute::concat_batches(rows[0].schema_ref(), &rows).unwrap()
}

#[tokio::test]
async fn a_key_repeated_across_the_parts_of_a_load_is_shown() {
    let target = TestTarget::new(DISK);
    let mut driver = target.driver(json!({}), &mirroring(&numbered(0..0))).await;
    driver.write(Write::Load { last: false }, &numbered(0..8)).await.unwrap();
    assert_refused(driver.write(Write::Load { last: true }, &numbered(7..9)).await, "the key id=7");
    assert_eq!(ids(target.visible().await), Vec::from_iter(0..8));
}

#[tokio::test]
async fn a_mirror_whose_columns_are_all_keys_works_with_a_partition_among_them() {
    let target = TestTarget::new(DISK);
    let layout = Layout { key: vec![1, 0], ..mirroring(&numbered(0..0)) };
    let mut driver = target.driver(json!({"partition_by": "value"}), &layout).await;
    let halves = |ids| rows(ids, |id| format!("half/{}", id / 3));
    driver.write(Write::Load { last: true }, &halves(0..6)).await.unwrap();
    driver.write(Write::Merge, &with_ops(&halves(2..7), [Delete, Upsert, Delete, Upsert, Insert])).await.unwrap();
    assert_eq!(ids(target.visible().await), [0, 1, 3, 5, 6]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_larger_than_memory_allows_keeps_each_keys_rows_together() {
    let target = TestTarget::new(DISK);
    let wide = |id: i64, rank: char| (id, format!("{rank}{}", "x".repeat(100_000)));
    let layout = Layout { order_by: vec![1], ..mirroring(&table(&[])) };
    let mut driver = target.driver(json!({"compression": "none"}), &layout).await;
    driver.write(Write::Replace, &table(&Vec::from_iter((0..400).map(|id| wide(id, 'a'))))).await.unwrap();

    // Every batch ends between a key's retraction and its offer.
    let ops = (0..400).step_by(2).flat_map(|id| [(Retract, wide(id, 'a')), (Offer, wide(id, 'b'))]);
    let (ops, changes): (Vec<_>, Vec<_>) = ops.unzip();
    let changes = with_ops(&table(&changes), ops);
    let starts = [0].into_iter().chain((1..400).step_by(2));
    let batches = starts.map(|start| changes.slice(start, if start % 399 == 0 { 1 } else { 2 })).collect();
    let staged = driver.stage(Write::Merge, batches).await.unwrap();
    driver.commit(staged).await.unwrap();
    assert!(target.visible().await == Vec::from_iter((0..400).map(|id| wide(id, if id % 2 == 0 { 'b' } else { 'a' }))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_load_rolls_over_to_further_files() {
    let target = TestTarget::new(DISK);
    let mut driver = target.driver(json!({"compression": "none"}), &mirroring(&numbered(0..0))).await;
    let batches = (0..40).map(|part| rows(part * 20..part * 20 + 20, |id| format!("{id:050000}"))).collect();
    let staged = driver.stage(Write::Load { last: true }, batches).await.unwrap();
    driver.commit(staged).await.unwrap();
    assert_eq!(target.snapshot().await.files().len(), 2);
    assert_eq!(ids(target.visible().await), Vec::from_iter(0..800));
}
