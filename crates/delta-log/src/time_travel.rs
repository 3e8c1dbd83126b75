//! Finds the version for a time, with the kernel's search.
//!
//! As in Spark, a commit's time is its in-commit timestamp, or else its file's time. Where needed, that is raised to a
//! millisecond past the commit before it.

use delta_kernel::history_manager::{
    HistoryCommitType,
    error::{LogHistoryError, NearestTimestamp},
    get_earliest_commit, latest_version_as_of,
};
use deltatap_core::{Error, Result, Timestamp, Version};

use crate::{
    Header,
    folder::LogFolder,
    kernel::{
        self, CommitForm,
        configuration::{Properties, without_columns},
        listing::{LogListing, segment},
    },
    load,
};

/// Where a time falls in the log.
enum TimeInLog {
    /// At or after this version's commit, and before the next one's.
    After(u64),
    /// Before the oldest commit that the log has.
    BeforeOldest { version: u64, millis: i64 },
}

pub(crate) async fn version_at_or_after(log: &LogFolder, time: Timestamp) -> Result<Option<Version>> {
    let earliest_millis =
        time.0.timestamp_millis() + i64::from(!time.0.timestamp_subsec_nanos().is_multiple_of(1_000_000));
    let header = load::header(log, None).await?;
    // This finds the last version before the time, and takes the next. The kernel's own search for the first version
    // after a time would skip to the newest of several commits that share a file time.
    match search(log, &header, earliest_millis - 1).await? {
        TimeInLog::After(version) => Ok((version < header.version.0).then_some(Version(version + 1))),
        TimeInLog::BeforeOldest { version, millis } if version == 0 || millis == earliest_millis => {
            Ok(Some(Version(version)))
        }
        TimeInLog::BeforeOldest { version, .. } => Err(starts_later(log, time, version)),
    }
}

pub(crate) async fn version_at_or_before(log: &LogFolder, time: Timestamp) -> Result<Version> {
    match search(log, &load::header(log, None).await?, time.0.timestamp_millis()).await? {
        TimeInLog::After(version) => Ok(Version(version)),
        TimeInLog::BeforeOldest { version: 0, .. } => {
            Err(Error::config(format!("{} did not exist yet at {time}", log.root())).help("give a later time"))
        }
        TimeInLog::BeforeOldest { version, .. } => Err(starts_later(log, time, version)),
    }
}

async fn search(log: &LogFolder, header: &Header, millis: i64) -> Result<TimeInLog> {
    let newest = header.version.0;
    let Some(commit) = LogListing::read(log.location(), newest).await?.commit(newest).cloned() else {
        // Only a checkpoint is left, so no commit has a time.
        return Ok(TimeInLog::After(newest));
    };
    let properties = timestamp_properties(log, header).await?;
    let header = header.clone();
    let outcome = kernel::run(log.location(), CommitForm::AsWritten, move |engine| {
        let segment = segment(Vec::new(), vec![commit])?;
        let log_root = segment.log_root.clone();
        let table = delta_kernel::Snapshot::try_new(segment, without_columns(&header, properties)?)?;
        match latest_version_as_of(&table, engine, millis, HistoryCommitType::Published) {
            Ok(commit) => Ok(TimeInLog::After(commit.version)),
            Err(error) => {
                let millis = oldest_time(&error).ok_or(error)?;
                let version = get_earliest_commit(engine, &log_root, None, HistoryCommitType::Published)?;
                Ok(TimeInLog::BeforeOldest { version, millis })
            }
        }
    });
    outcome.await?.map_err(|cause| kernel::damaged(log.location(), cause))
}

/// The properties that tell the kernel from which version on the commits have in-commit timestamps.
async fn timestamp_properties(log: &LogFolder, header: &Header) -> Result<Properties> {
    const ENABLED: &str = "delta.enableInCommitTimestamps";
    const FIRST_VERSION: &str = "delta.inCommitTimestampEnablementVersion";
    const FIRST_TIME: &str = "delta.inCommitTimestampEnablementTimestamp";
    let metadata = &header.metadata;
    let mut properties = Properties::from([(ENABLED.into(), metadata.is_enabled(ENABLED).to_string())]);
    let Some(first) = metadata.property(FIRST_VERSION).and_then(|version| version.parse().ok()) else {
        return Ok(properties);
    };
    // If that commit has been deleted, so has every earlier one, and all that are left have such a timestamp.
    if let Some(commit) = log.commit(Version(first)).await? {
        properties.insert(FIRST_VERSION.into(), first.to_string());
        properties.insert(FIRST_TIME.into(), commit.timestamp.to_string());
    }
    Ok(properties)
}

fn starts_later(log: &LogFolder, time: Timestamp, oldest: u64) -> Error {
    let table = log.root();
    Error::history_lost(format!("the history of {table} starts at version {oldest}, which is after {time}"))
        .help("start from a snapshot or from a later time")
}

/// The oldest commit's time, if the kernel's complaint is that the time asked for lies before it.
fn oldest_time(error: &delta_kernel::Error) -> Option<i64> {
    let delta_kernel::Error::LogHistory(error) = error else { return None };
    match **error {
        LogHistoryError::TimestampOutOfRange { nearest_timestamp: NearestTimestamp::Earliest(millis), .. } => {
            Some(millis)
        }
        _ => None,
    }
}
