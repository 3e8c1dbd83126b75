//! The sink, printing to memory or to a pipe in place of standard output.

use std::{
    io::{self, Read},
    sync::{Arc, Mutex},
};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use deltatap_core::{Context, Epoch, ErrorKind, MicroBatch, Mode, Options, Result, Sink, SinkFactory, StreamId, Write};
use deltatap_sink_console::ConsoleFactory;
use deltatap_testkit::conformance::Rig;
use futures::{StreamExt, future::try_join_all, stream};
use serde_json::{Value, json};

/// Takes a few bytes at a time, as a pipe may.
#[derive(Clone, Default)]
struct Screen(Arc<Mutex<Vec<u8>>>);

impl io::Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(&bytes[..bytes.len().min(5)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Console {
    screen: Screen,
    factory: ConsoleFactory,
}

impl Console {
    fn text(&self) -> String {
        String::from_utf8(self.screen.0.lock().unwrap().clone()).unwrap()
    }
}

impl Rig for Console {
    async fn start() -> Self {
        let screen = Screen::default();
        Self { factory: ConsoleFactory::printing_to(io::BufWriter::new(screen.clone())), screen }
    }

    fn sink(&self) -> Arc<dyn Sink> {
        build(&self.factory, json!({"format": "json"}))
    }

    async fn visible(&self, _: Mode) -> Vec<(i64, String)> {
        let read = |row: Value| (row["id"].as_i64().unwrap(), row["value"].as_str().unwrap().into());
        self.text().lines().map(|line| read(line.parse().unwrap())).collect()
    }
}

deltatap_testkit::conformance!(conformance, Console);

fn build(factory: &ConsoleFactory, options: Value) -> Arc<dyn Sink> {
    factory.build(Options::new(options).unwrap().parse().unwrap(), &Context::default()).unwrap()
}

async fn print(sink: Arc<dyn Sink>, ids: std::ops::Range<i64>) -> Result<()> {
    let stream = StreamId { pipeline: "p".into(), sink: "s".into(), table: "t".into() };
    let batch = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef)])?;
    let rows = stream::iter([Ok(batch)]).boxed();
    let (writer, _) = sink.open(&stream, Epoch(1)).await?;
    writer.stage(MicroBatch::new("", Write::Append, rows)).await.map(drop)
}

#[tokio::test]
async fn the_default_is_a_table_for_each_batch_that_has_rows() {
    let console = Console::start().await;
    for ids in [0..0, 9..11] {
        print(build(&console.factory, json!({})), ids).await.unwrap();
    }
    assert_eq!(console.text(), "id\n--\n 9\n10\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_do_not_cut_into_each_others_lines() {
    let console = Console::start().await;
    let streams = (0..4).map(|n| tokio::spawn(print(console.sink(), n * 5000..(n + 1) * 5000)));
    try_join_all(streams).await.unwrap().into_iter().for_each(Result::unwrap);
    let mut ids: Vec<_> = console.text().lines().map(|line| line.parse::<Value>().unwrap()["id"].as_i64()).collect();
    ids.sort();
    assert!(ids.into_iter().eq((0..20_000).map(Some)));
}

#[tokio::test]
async fn a_full_pipe_leaves_other_tasks_running_and_a_closed_one_stops_the_stream() {
    let (mut reader, pipe) = io::pipe().unwrap();
    let printing = tokio::spawn(print(build(&ConsoleFactory::printing_to(pipe), json!({})), 0..100_000));
    let reading = tokio::task::spawn_blocking(move || reader.read_exact(&mut [0]).map(|()| reader));
    // This test has one async thread, so it gets past here only if the blocked write is elsewhere.
    let reader = reading.await.unwrap().unwrap();
    assert!(!printing.is_finished());
    drop(reader);
    assert_eq!(printing.await.unwrap().unwrap_err().kind(), ErrorKind::Failed);
}
