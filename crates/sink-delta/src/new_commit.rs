//! A commit that this sink has put together, and that has no version yet.

use deltatap_delta_log::{Action, Add, Commit, Header};
use deltatap_lake::Staging;
use serde_json::{Value, json};

use crate::time::now;

/// The `engineInfo` of each of our commits begins with this.
pub(crate) const ENGINE: &str = "deltatap/";

pub(crate) struct NewCommit {
    /// The `commitInfo`, with its `operation`.
    pub(crate) info: Value,
    pub(crate) actions: Vec<Action>,
    /// The commit's new files. They are deleted if the commit is dropped before it has been tried.
    pub(crate) stagings: Vec<Staging>,
}

impl NewCommit {
    pub(crate) fn new(operation: &str, parameters: Value, actions: Vec<Action>) -> Self {
        let engine = format!("{ENGINE}{}", env!("CARGO_PKG_VERSION"));
        let id = uuid::Uuid::new_v4().to_string();
        let info =
            json!({"operation": operation, "operationParameters": parameters, "engineInfo": engine, "txnId": id});
        Self { info, actions, stagings: Vec::new() }
    }

    /// A commit that changes no rows. Its caller adds a `txn`, and perhaps a new protocol or new metadata.
    pub(crate) fn without_rows() -> Self {
        Self::new("STREAMING UPDATE", json!({"outputMode": "Append"}), Vec::new())
    }

    pub(crate) fn added_files(&self) -> impl Iterator<Item = &Add> {
        self.actions.iter().filter_map(|action| match action {
            Action::Add(file) => Some(file),
            _ => None,
        })
    }

    /// The contents of the commit's file. `after` is the version that it follows, if there is one.
    pub(crate) fn to_json(&self, after: Option<&Header>) -> Vec<u8> {
        let mut info = self.info.clone();
        info["timestamp"] = now().into();
        if let Some(after) = after.filter(|after| after.metadata.is_enabled("delta.enableInCommitTimestamps")) {
            info["inCommitTimestamp"] = now().max(after.timestamp.unwrap_or(0) + 1).into();
        }
        lines([&Action::CommitInfo(info)].into_iter().chain(&self.actions))
    }

    /// Whether `commit`, which was read from the log, is this one.
    pub(crate) fn is(&self, commit: &Commit) -> bool {
        commit.info["txnId"] == self.info["txnId"]
    }
}

fn lines<'a>(actions: impl IntoIterator<Item = &'a Action>) -> Vec<u8> {
    let mut json = Vec::new();
    for action in actions {
        serde_json::to_writer(&mut json, action).expect("an action has only string keys");
        json.push(b'\n');
    }
    json
}
