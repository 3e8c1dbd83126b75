//! What a stream notices while its table stands still. No faults strike here.

use std::{sync::Arc, time::Duration};

use deltatap_core::{Epoch, ErrorKind, Label, Result, Start, Version};
use deltatap_runtime::{Phase, Stream};
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::{
    history::History,
    process::{Process, follow},
    rules::{SINK, world_of},
    scenario::{Job, SinkKind},
    schedule::on_a_paused_clock,
    world::World,
};

const OVER_A_MINUTE: Duration = Duration::from_secs(70);
const WITHOUT_POSITIONS: SinkKind = SinkKind { holds_position: false, ..SINK };

/// A stream that has delivered versions 0 and 1, of five rows each, in two commits.
async fn caught_up(sink: SinkKind) -> (Arc<World>, Arc<Stream>, JoinHandle<Result<()>>) {
    let world = world_of(Job::Changes, Start::Snapshot, sink, History::of_inserts(2, 5));
    let stream = Process::plain_stream(&world);
    let running = follow(&stream, Epoch(1));
    sleep(Duration::from_secs(5)).await;
    world.state().head = 1;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(stream.status.borrow().reached, Some(Label::Version(Version(1))));
    (world, stream, running)
}

#[test]
fn an_idle_stream_reads_its_position_once_a_minute_and_writes_nothing() {
    for (sink, read) in [(SINK, "inspect"), (WITHOUT_POSITIONS, "read checkpoint")] {
        on_a_paused_clock(1, async {
            let (world, _stream, _running) = caught_up(sink).await;
            world.state().report.trace.clear();
            sleep(Duration::from_secs(630)).await;
            let mut steps = world.state().report.trace.clone();
            steps.retain(|step| !step.ends_with("poll") && !step.ends_with("reply"));
            assert_eq!(steps, vec![format!("process 1: {read}"); 10]);
        });
    }
}

#[test]
fn a_target_that_fails_over_to_an_older_copy_is_caught_up_again() {
    for commits_kept in [0, 1] {
        on_a_paused_clock(1, async {
            let (world, stream, _running) = caught_up(SINK).await;
            let older = world.state().server.backups[commits_kept].clone();
            world.state().server.target = older;
            sleep(OVER_A_MINUTE).await;
            assert_eq!(stream.status.borrow().phase, Phase::Following);
            let state = world.state();
            assert_eq!((state.server.target.rows.len(), &state.report.violation), (10, &None));
        });
    }
}

#[test]
fn a_target_that_is_gone_stops_the_stream() {
    on_a_paused_clock(1, async {
        let (world, _stream, running) = caught_up(SINK).await;
        world.state().server.target.is_gone = true;
        let error = timeout(OVER_A_MINUTE, running).await.unwrap().unwrap().unwrap_err();
        assert!(error.to_string().contains("is gone"), "{error}");
    });
}

#[test]
fn a_reset_ends_an_idle_process() {
    for sink in [SINK, WITHOUT_POSITIONS] {
        on_a_paused_clock(1, async {
            let (world, _stream, running) = caught_up(sink).await;
            deltatap_runtime::reset(&Process::plain_stream(&world), Epoch(2)).await.unwrap();
            let error = timeout(OVER_A_MINUTE, running).await.unwrap().unwrap().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Replaced);
        });
    }
}

#[test]
fn a_checkpoint_that_alone_held_the_position_is_written_again() {
    on_a_paused_clock(1, async {
        let (world, stream, _running) = caught_up(WITHOUT_POSITIONS).await;
        world.state().checkpoint = Arc::default();
        sleep(OVER_A_MINUTE).await;
        assert_eq!(deltatap_runtime::standing(&stream).await.unwrap().reached, Some(Label::Version(Version(1))));
        assert_eq!(stream.status.borrow().rows, 10);
    });
}
