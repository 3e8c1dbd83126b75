//! Targets that take only so much at a time. No faults strike here.

use std::time::Duration;

use deltatap_core::{Epoch, Label, Start, Version};
use deltatap_runtime::{Phase, Run};
use tokio::time::{sleep, timeout};

use crate::{
    history::History,
    process::{Process, follow},
    rules::{SINK, world_of},
    scenario::{Job, SinkKind},
    schedule::on_a_paused_clock,
};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_backlog_shrinks_until_it_commits_and_batches_grow_back() {
    on_a_paused_clock(1, async {
        let world = world_of(Job::Mirror, Start::Version(0), SINK, History::of_inserts(200, 2));
        world.state().head = 99;
        world.state().capacity = Some(9);
        let stream = Process::plain_stream(&world);
        let _running = follow(&stream, Epoch(1));
        sleep(Duration::from_secs(60)).await;
        assert_eq!(stream.status.borrow().reached, Some(Label::Version(Version(99))));

        world.state().capacity = None;
        for _ in 0..40 {
            world.state().head += 1;
            sleep(Duration::from_secs(3)).await;
        }
        world.state().head = 199;
        sleep(Duration::from_secs(60)).await;
        let state = world.state();
        assert_eq!(state.commit_sizes.last(), Some(&120));
        assert_eq!((state.server.target.rows.len(), &state.report.violation), (400, &None));
    });
}

#[test]
fn a_snapshot_shrinks_and_slices_shrink_to_single_rows() {
    let sliced = SinkKind { commit_limit: Some(1_000_000), checks_loaded_keys: false, ..SINK };
    for (job, start, sink) in [
        (Job::Mirror, Start::Snapshot, SINK),
        (Job::Mirror, Start::Snapshot, sliced),
        (Job::Changes, Start::Version(0), sliced),
    ] {
        on_a_paused_clock(1, async {
            let world = world_of(job, start, sink, History::of_inserts(1, 40));
            world.state().capacity = Some(1);
            deltatap_runtime::run(&Process::plain_stream(&world), &Run::once(Epoch(1))).await.unwrap();
            let state = world.state();
            assert_eq!((state.server.target.rows.len(), &state.report.violation), (40, &None));
        });
    }
}

#[test]
fn one_version_of_a_mirror_is_never_split_and_is_tried_with_pauses() {
    on_a_paused_clock(1, async {
        let sink = SinkKind { commit_limit: Some(1), ..SINK };
        let world = world_of(Job::Mirror, Start::Version(0), sink, History::of_inserts(1, 10));
        world.state().capacity = Some(9);
        let stream = Process::plain_stream(&world);
        let _running = follow(&stream, Epoch(1));
        sleep(Duration::from_secs(600)).await;
        let status = stream.status.borrow().clone();
        assert!(status.phase == Phase::Retrying && status.retries < 60, "{status:?}");

        world.state().capacity = None;
        sleep(Duration::from_secs(60)).await;
        assert_eq!(world.state().commit_sizes, [10]);
    });
}

#[test]
fn a_batch_of_many_requests_gets_through_a_quota_of_three() {
    on_a_paused_clock(1, async {
        let sink = SinkKind { holds_position: false, ordered: true, gives_receipts: true, ..SINK };
        let world = world_of(Job::Changes, Start::Snapshot, sink, History::of_inserts(1, 100));
        let stream = Process::plain_stream(&world);
        let run = Run::once(Epoch(1));
        let refill = async {
            loop {
                world.state().quota = Some(3);
                sleep(Duration::from_secs(60)).await;
            }
        };
        tokio::select! {
            biased;
            _ = refill => {}
            outcome = timeout(HOUR, deltatap_runtime::run(&stream, &run)) => outcome.unwrap().unwrap(),
        }
        let state = world.state();
        assert_eq!((state.inbox.whole.values().flatten().count(), &state.report.violation), (100, &None));
    });
}
