//! When a stream commits, with no faults.

use std::time::Duration;

use deltatap_core::Start;
use fastrand::Rng;

use crate::{
    history::History,
    scenario::{Faults, Job, Scenario, SinkKind},
    schedule::{Command, Schedule, on_a_paused_clock},
    source::Place,
    target::Guards,
    world::World,
};

const SINK: SinkKind =
    SinkKind { holds_position: true, ordered: false, parallelism: 3, commit_limit: None, checks_loaded_keys: true };

fn schedule(start: Start, history: History) -> Schedule {
    let (faults, events) = (Faults::default(), Vec::new());
    let scenario = Scenario { job: Job::Changes, filtered: false, start, resync: false, sink: SINK, faults, events };
    Schedule::new(World::new(scenario, history, Guards::ALL), Rng::with_seed(1))
}

#[test]
fn a_position_with_no_rows_is_committed_at_most_once_a_minute_and_at_exit() {
    on_a_paused_clock(1, async {
        let empty = History { rows: vec![Vec::new(); 200], changes: vec![Vec::new(); 200], widened_at: 0 };
        let mut schedule = schedule(Start::Latest, empty);
        let (world, running) = (schedule.world.clone(), schedule.start(Command::Follow));
        let stored = || {
            let position = world.state().server.inspect("old").position.unwrap();
            (position.sequence, Place::of(&position.cursor.unwrap()).next - 1)
        };
        for version in 1..=150 {
            tokio::time::sleep(Duration::from_secs(1)).await;
            world.state().head = version;
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
        assert!(matches!(stored(), (3, 118..=126)), "the start and two minutes: {:?}", stored());
        running.stop.cancel();
        running.outcome.await.unwrap().unwrap().unwrap();
        assert_eq!(stored(), (4, 150));
    });
}
