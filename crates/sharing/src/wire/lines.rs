//! The lines of a reply to a query, or to a request for metadata or changes.

use std::collections::BTreeMap;

use super::{expose, expose_optional, message, or_default};
use crate::Secret;

/// A file's partition values by column, or by physical name where columns are mapped.
pub type PartitionValues = BTreeMap<String, Option<String>>;

message! {
    /// One line of a reply, with one field set.
    #[derive(Default)]
    Line {
        ;
        protocol: ProtocolLine,
        meta_data: MetadataLine,
        /// Any file in the delta format, or a snapshot's file in the parquet format.
        file: FileLine,
        add: FileLine,
        remove: FileLine,
        cdf: FileLine,
        query_status: QueryStatus,
        end_stream_action: EndOfStream,
    }
}

message! {
    #[derive(Default)]
    ProtocolLine {
        ;
        min_reader_version: u32,
        delta_protocol: Protocol,
        version: u64,
    }
}

message! {
    /// What a reader and a writer of the table must support.
    #[derive(Default)]
    Protocol {
        min_reader_version: u32,
        #[serde(default)]
        min_writer_version: u32;
        reader_features: Vec<String>,
        writer_features: Vec<String>,
    }
}

message! {
    #[derive(Default)]
    MetadataLine {
        /// The parquet format puts the metadata's fields in the line itself.
        #[serde(flatten)]
        plain: Option<Metadata>;
        delta_metadata: Metadata,
        version: u64,
        size: u64,
        num_files: u64,
        location: String,
    }
}

message! {
    #[derive(Default)]
    Metadata {
        /// Changes when the table is dropped and made again.
        id: String,
        #[serde(default)]
        format: FileFormat,
        /// The Delta schema, as JSON.
        schema_string: String,
        #[serde(default, deserialize_with = "or_default")]
        partition_columns: Vec<String>,
        #[serde(default, deserialize_with = "or_default")]
        configuration: BTreeMap<String, String>;
        name: String,
        description: String,
        created_time: i64,
    }
}

impl Metadata {
    /// Whether the table records a change data feed. The two formats name the setting differently.
    pub fn has_change_feed(&self) -> bool {
        let settings = ["delta.enableChangeDataFeed", "enableChangeDataFeed"].map(|key| self.configuration.get(key));
        settings.into_iter().flatten().any(|value| value.eq_ignore_ascii_case("true"))
    }
}

message! {
    FileFormat {
        provider: String,
        #[serde(default, deserialize_with = "or_default")]
        options: BTreeMap<String, String>;
    }
}

impl Default for FileFormat {
    fn default() -> Self {
        Self { provider: "parquet".into(), options: BTreeMap::new() }
    }
}

message! {
    /// The parquet format describes the file here, and the delta format in `delta_single_action`.
    #[derive(Default)]
    FileLine {
        id: String;
        #[serde(serialize_with = "expose_optional")]
        url: Secret,
        partition_values: PartitionValues,
        size: u64,
        stats: String,
        version: u64,
        timestamp: i64,
        expiration_timestamp: i64,
        deletion_vector_file_id: String,
        delta_single_action: DeltaAction,
    }
}

message! {
    #[derive(Default)]
    DeltaAction {
        ;
        add: DeltaFile,
        remove: DeltaFile,
        cdc: DeltaFile,
    }
}

message! {
    DeltaFile {
        /// A signed URL, to be used as it is and never percent-decoded.
        #[serde(serialize_with = "expose")]
        path: Secret,
        #[serde(default)]
        data_change: bool;
        partition_values: PartitionValues,
        size: u64,
        modification_time: i64,
        deletion_timestamp: i64,
        stats: String,
        deletion_vector: DeletionVector,
    }
}

message! {
    /// The rows of a file that are deleted.
    DeletionVector {
        /// `p` for a URL, or `i` for an inline vector.
        storage_type: String,
        /// A signed URL, or the vector in Z85.
        #[serde(serialize_with = "expose")]
        path_or_inline_dv: Secret,
        size_in_bytes: u32,
        cardinality: u64;
        /// Where the vector starts in its file.
        offset: u64,
    }
}

message! {
    /// The state of an asynchronous query that has no result.
    #[derive(Default)]
    QueryStatus {
        ;
        query_id: String,
        status: String,
        #[serde(alias = "errorMessage")]
        message: String,
    }
}

message! {
    /// The closing line, which shows that a reply is whole.
    #[derive(Default)]
    EndOfStream {
        ;
        next_page_token: String,
        #[serde(serialize_with = "expose_optional")]
        refresh_token: Secret,
        min_url_expiration_timestamp: i64,
        error_message: String,
        http_status_error_code: u16,
    }
}
