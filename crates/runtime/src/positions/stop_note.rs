//! The note that a stream leaves in its checkpoint when it stops, so that `deltatap status` can show it after the
//! process has gone. Some stops, such as a row that the sink refuses, can be found only by delivering.

use chrono::{SecondsFormat, Utc};
use deltatap_core::{Epoch, Error};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StopNote {
    /// The run that stopped. The note is out of date once a later run has opened the stream.
    pub(crate) epoch: Epoch,
    at: String,
    message: String,
    help: Option<String>,
}

impl StopNote {
    pub(super) fn new(epoch: Epoch, error: &Error) -> Self {
        let at = Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true);
        Self { epoch, at, message: error.to_string(), help: error.remedy().map(Into::into) }
    }

    pub(crate) fn into_error(self) -> Error {
        let error = Error::failed(format!("the last run stopped at {}: {}", self.at, self.message));
        error.help(self.help.unwrap_or("run the pipeline again once the cause is mended".into()))
    }
}
