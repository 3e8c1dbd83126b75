//! The replies that list shares, schemas and tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{message, or_default};
use crate::TableName;

/// One page of a listing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "T: Deserialize<'de>"))]
pub struct ListPage<T> {
    #[serde(default = "Vec::new", deserialize_with = "or_default")]
    pub items: Vec<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

message! {
    #[derive(Default)]
    Share {
        name: String;
        id: String,
        display_name: String,
        comment: String,
        properties: BTreeMap<String, String>,
    }
}

message! {
    ShareReply { share: Share; }
}

message! {
    Schema { name: String, share: String; }
}

message! {
    #[derive(Default)]
    Table {
        name: String,
        schema: String,
        share: String;
        share_id: String,
        /// The server's id for this entry. It may stay the same when the table is made again, unlike
        /// [`crate::Metadata::id`].
        id: String,
        location: String,
        auxiliary_locations: Vec<String>,
        /// `url` for signed URLs and `dir` for temporary credentials. If absent, only `url` is offered.
        access_modes: Vec<String>,
    }
}

impl Table {
    pub fn full_name(&self) -> TableName {
        TableName::new(&self.share, &self.schema, &self.name)
    }
}
