//! Asks a running Spark what an expression gives.

use std::{
    io::{BufRead, BufReader, Read, Write},
    process::{Child, ChildStdout, Command, Stdio},
    sync::{LazyLock, Mutex, MutexGuard},
};

use arrow::{array::RecordBatch, ipc::reader::StreamReader};
use serde_json::{Value, json};

use crate::cell::{Answer, Cell};

pub(crate) struct Spark {
    process: Child,
    answers: BufReader<ChildStdout>,
}

/// One Spark serves all the tests in turn. It ends when this process closes its input.
pub(crate) fn spark() -> MutexGuard<'static, Spark> {
    static SPARK: LazyLock<Mutex<Spark>> = LazyLock::new(|| {
        let python = std::env::var("DELTATAP_TEST_PYTHON").expect("run tests/run");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/judges/expressions.py");
        let mut process =
            Command::new(python).arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Mutex::new(Spark { answers: BufReader::new(process.stdout.take().unwrap()), process })
    });
    SPARK.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Spark {
    pub(crate) fn ask(&mut self, request: Value) -> (Value, Option<RecordBatch>) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{request}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let answer: Value = line.parse().unwrap_or_else(|_| panic!("Spark did not answer {request}"));
        let mut stream = vec![0; answer["bytes"].as_u64().unwrap() as usize];
        self.answers.read_exact(&mut stream).unwrap();
        let read = || StreamReader::try_new(&stream[..], None).unwrap().next().unwrap().unwrap();
        (answer, (!stream.is_empty()).then(read))
    }

    /// With `rewrites`, Spark's optimiser is as usual. `None` if Spark cannot write the result as Arrow.
    pub(crate) fn evaluate(&mut self, sql: &str, rewrites: bool) -> Option<Answer> {
        let (answer, values) = self.ask(json!({"ask": "evaluate", "sql": sql, "rewrites": rewrites}));
        if let Some(reason) = answer["refused"].as_str() {
            return Some(Answer::Refused(reason.into()));
        }
        let cell = |(row, failure): (usize, &Value)| match failure.as_str().unwrap() {
            "" => Cell::read(values.as_ref().unwrap().column(0), row),
            reason => Cell::Failed(reason.into()),
        };
        let cells = answer["failures"].as_array()?.iter().enumerate().map(cell).collect();
        Some(Answer::Rows { type_name: answer["type"].as_str().unwrap().into(), cells })
    }
}
