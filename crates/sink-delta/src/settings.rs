//! The sink's options, validated and with their defaults filled in.

use std::{collections::BTreeMap, time::Duration};

use deltatap_delta_log::DeltaLog;
use deltatap_lake::Compression;

pub(crate) struct DeltaSettings {
    pub(crate) log: DeltaLog,
    pub(crate) partition_by: Vec<String>,
    pub(crate) compression: Compression,
    pub(crate) properties: BTreeMap<String, String>,
    pub(crate) maintain_every: Duration,
    pub(crate) retain: Duration,
}
