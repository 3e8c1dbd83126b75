//! One function for each promise. [`conformance!`](crate::conformance) makes each a test.

use std::{sync::Arc, time::Duration};

use deltatap_core::{
    Advance, Cursor, Epoch, ErrorKind, Layout, MicroBatch, Mode, Position, Recipe, Staged, StreamId, Write, Writer,
    change::change_schema,
};
use deltatap_runtime::{Policy, Run, Stream, check, reset, run, standing, take_epoch};

use super::{
    Rig,
    faults::{CRASH, Fault, Trigger},
    harness::{Harness, run_once},
    script::{self, LAST_VERSION},
};

/// The first commit, and then ones in the snapshot or among the changes, as the sink has the snapshot cut.
const FAULTED_BATCHES: [usize; 3] = [0, 2, 3];

/// Meets `fault` at each of several batches, each time with a new target, and then lets a new process finish.
async fn survives<R: Rig>(fault: Fault) {
    for mode in Harness::<R>::modes().await {
        for batch in FAULTED_BATCHES {
            let (harness, trigger) = (Harness::<R>::new(mode).await, Trigger::new(fault, batch));
            let case = format!("{fault:?} at batch {batch}");
            match run_once(harness.stream_into(Arc::new(trigger.wrap(harness.rig.sink())), LAST_VERSION)).await {
                Ok(()) => assert_eq!(fault, Fault::LostReply, "{case} went unnoticed"),
                Err(error) => {
                    assert!(error.to_string().contains(CRASH), "{case}: {error:?}");
                    run_once(harness.stream(LAST_VERSION)).await.unwrap_or_else(|error| panic!("{case}: {error:?}"));
                }
            }
            assert!(trigger.has_fired(), "{case} never happened");
            harness.assert_holds(LAST_VERSION, &case).await;
        }
    }
}

pub async fn a_crash_before_a_commit_loses_and_repeats_nothing<R: Rig>() {
    survives::<R>(Fault::BeforeCommit).await;
}

pub async fn a_crash_while_rows_are_read_loses_and_repeats_nothing<R: Rig>() {
    survives::<R>(Fault::WhileReading).await;
}

pub async fn a_crash_during_a_commit_loses_and_repeats_nothing<R: Rig>() {
    for millis in [0, 4] {
        survives::<R>(Fault::DuringCommit(Duration::from_millis(millis))).await;
    }
}

pub async fn a_crash_after_a_commit_loses_and_repeats_nothing<R: Rig>() {
    survives::<R>(Fault::AfterCommit).await;
}

pub async fn a_lost_reply_loses_and_repeats_nothing<R: Rig>() {
    survives::<R>(Fault::LostReply).await;
}

pub async fn a_paused_process_does_not_block_the_next<R: Rig>() {
    survives::<R>(Fault::Pause).await;
}

pub async fn a_lost_checkpoint_loses_and_repeats_nothing<R: Rig>() {
    for mode in Harness::<R>::modes().await {
        let mut harness = Harness::<R>::new(mode).await;
        for head in [1, LAST_VERSION] {
            run_once(harness.stream(head)).await.unwrap();
            harness.assert_holds(head, "after the checkpoint was lost").await;
            harness.lose_checkpoint();
        }
    }
}

fn first_commit() -> Advance {
    let recipe = Recipe { mode: Mode::Changes, key: Vec::new(), order_by: Vec::new(), transform: String::new() };
    let (source, table_id, cursor) = ("script".into(), "script".into(), Some(Cursor::encode(&1)));
    Advance {
        from: 0,
        to: Position { format: Position::FORMAT, sequence: 1, source, table_id, recipe, cursor, partial_batch: None },
    }
}

/// Opens a writer of the `changes` mode, as a new process would.
async fn open(harness: &Harness<impl Rig>, epoch: i64) -> Box<dyn Writer> {
    let stream = harness.stream(0);
    let (mut writer, _) = stream.sink.open(&stream.id, Epoch(epoch)).await.unwrap();
    let schema = change_schema(&script::SCHEMA);
    writer.prepare(&Layout { mode: Mode::Changes, schema, key: Vec::new(), order_by: Vec::new() }).await.unwrap();
    writer
}

async fn stage(writer: &dyn Writer, batch: usize) -> Box<dyn Staged> {
    writer.stage(MicroBatch::new(batch.to_string(), Write::Append, script::rows(batch))).await.unwrap()
}

async fn visible_ids(harness: &Harness<impl Rig>) -> Vec<i64> {
    harness.visible().await.into_iter().map(|(id, _)| id).collect()
}

pub async fn a_replaced_writer_adds_nothing<R: Rig>() {
    let harness = Harness::<R>::new(Mode::Changes).await;
    run_once(harness.stream(1)).await.unwrap();
    let older = Run::once(Epoch(1));
    assert_eq!(run(&harness.stream(LAST_VERSION), &older).await.unwrap_err().kind(), ErrorKind::Replaced);
    harness.assert_holds(1, "after an older run").await;
    if !harness.holds_position {
        return;
    }

    let harness = Harness::<R>::new(Mode::Changes).await;
    let old = open(&harness, 1).await;
    let staged = stage(&*old, 0).await;
    let new = open(&harness, 2).await;
    let refusal = staged.commit(first_commit()).await.unwrap_err();
    assert!(matches!(refusal.kind(), ErrorKind::Replaced | ErrorKind::Transient), "{refusal:?}");
    assert!(old.advance(first_commit()).await.is_err());
    stage(&*new, 1).await.commit(first_commit()).await.unwrap();
    assert_eq!(visible_ids(&harness).await, [3, 4]);
}

pub async fn a_commit_from_the_wrong_position_adds_nothing<R: Rig>() {
    let harness = Harness::<R>::new(Mode::Changes).await;
    let writer = open(&harness, 1).await;
    stage(&*writer, 0).await.commit(first_commit()).await.unwrap();
    if harness.holds_position {
        let refusal = stage(&*writer, 1).await.commit(first_commit()).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Transient, "{refusal:?}");
        drop((writer, open(&harness, 1).await));
    }
    assert_eq!(visible_ids(&harness).await, [1, 2]);
}

pub async fn looking_writes_nothing_and_fences_nobody<R: Rig>() {
    let harness = Harness::<R>::new(Mode::Changes).await;
    let looker = harness.stream(0);
    check(&looker).await.unwrap();
    let untouched = looker.sink.inspect(&looker.id).await.unwrap();
    assert_eq!((untouched.epoch, untouched.position, untouched.has_rows), (Epoch(0), None, false));

    let writer = open(&harness, 5).await;
    let staged = stage(&*writer, 0).await;
    assert!(!standing(&looker).await.unwrap().started);
    staged.commit(first_commit()).await.unwrap();
    assert_eq!(visible_ids(&harness).await, [1, 2]);
    if harness.holds_position {
        let seen = looker.sink.inspect(&looker.id).await.unwrap();
        assert_eq!((seen.epoch, seen.position, seen.has_rows), (Epoch(5), Some(first_commit().to), true));
    }
}

pub async fn a_renamed_stream_is_refused_until_it_adopts_its_progress<R: Rig>() {
    let harness = Harness::<R>::new(Mode::Changes).await;
    run_once(harness.stream(1)).await.unwrap();
    let renamed = |renamed_from: Option<&str>| {
        let stream = harness.stream(LAST_VERSION);
        let policy = Policy { renamed_from: renamed_from.map(Into::into), ..Policy::default() };
        Stream { id: StreamId { sink: "second".into(), ..stream.id }, policy, ..stream }
    };
    if harness.holds_position {
        assert!(run_once(renamed(None)).await.unwrap_err().remedy().unwrap().contains("renamed_from"));
    }
    run_once(renamed(Some("first"))).await.unwrap();
    if harness.holds_position {
        run_once(harness.stream(LAST_VERSION)).await.expect_err("the former name has no progress left");
    }
    assert_eq!(harness.visible().await, script::expected(Mode::Changes, LAST_VERSION));
}

/// A mirror replaces its rows. Any other target keeps them.
pub async fn a_reset_stream_starts_again<R: Rig>() {
    let mode = if Harness::<R>::modes().await.contains(&Mode::Mirror) { Mode::Mirror } else { Mode::Append };
    let harness = Harness::<R>::new(mode).await;
    run_once(harness.stream(LAST_VERSION)).await.unwrap();
    let stream = Arc::new(harness.stream(0));
    reset(&stream, take_epoch(std::slice::from_ref(&stream)).await.unwrap()).await.unwrap();
    assert!(!standing(&stream).await.unwrap().started);
    run_once(harness.stream(0)).await.unwrap();
    let mut expected = script::expected(mode, 0);
    if mode == Mode::Append {
        expected.extend(script::expected(mode, LAST_VERSION));
        expected.sort();
    }
    assert_eq!(harness.visible().await, expected);
}
