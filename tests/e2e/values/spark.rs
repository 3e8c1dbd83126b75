//! One Spark process, which all the tests of values share. It ends when the tests do, since that closes its input.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Stdio},
    sync::{LazyLock, Mutex, PoisonError},
};

use serde_json::Value;

use super::in_order;
use crate::project::Project;

static SPARK: LazyLock<Mutex<Child>> = LazyLock::new(|| {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("readers/spark_statements.py");
    let mut python = deltatap_testkit::services::python();
    Mutex::new(python.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
});

/// Runs statements in a session of their own, and gives the rows of the last. `@name` stands for the table in the
/// project's folder `name`.
pub(super) async fn spark(project: &Project, statements: &[&str]) -> Vec<Value> {
    let statements: Vec<_> = statements.iter().map(|statement| with_paths(project, statement)).collect();
    let request = serde_json::to_string(&statements).unwrap();
    let ask = move || {
        let mut spark = SPARK.lock().unwrap_or_else(PoisonError::into_inner);
        writeln!(spark.stdin.as_mut().unwrap(), "{request}").unwrap();
        BufReader::new(spark.stdout.as_mut().unwrap()).lines().next().expect("Spark has ended").unwrap()
    };
    let reply: Value = serde_json::from_str(&tokio::task::spawn_blocking(ask).await.unwrap()).unwrap();
    in_order(reply["rows"].as_array().unwrap_or_else(|| panic!("{statements:?}: {}", reply["error"])).clone())
}

fn with_paths(project: &Project, statement: &str) -> String {
    let mut pieces = statement.split('@');
    let mut done = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_at(piece.find(|c: char| !c.is_alphanumeric()).unwrap_or(piece.len()));
        done += &format!("delta.`{}`{rest}", project.path(name).display());
    }
    done
}
