//! What a client can read, and the response format that follows from it.

use axum::http::{HeaderMap, header::HOST};
use deltatap_delta_log::{ColumnMapping, Header};
use deltatap_sharing::{
    Format,
    wire::{CAPABILITIES_HEADER, Capabilities, FILE_ID_HEADER},
};

use crate::failure::Failure;

/// What a request's headers ask of the reply.
pub(crate) struct ClientPreferences {
    pub capabilities: Capabilities,
    /// The format whose file ids the client wants, whichever format the reply has.
    pub id_scheme: Option<Format>,
    /// The name under which the client reached this server.
    pub host: String,
}

impl ClientPreferences {
    pub(crate) fn from_headers(headers: &HeaderMap) -> Result<Self, Failure> {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let id_scheme = |name| Format::parse(name).ok_or(Failure::invalid("fileidhash must be parquet or delta"));
        Ok(Self {
            capabilities: Capabilities::parse(header(CAPABILITIES_HEADER).unwrap_or_default()),
            id_scheme: header(FILE_ID_HEADER).map(id_scheme).transpose()?,
            host: header(HOST.as_str()).ok_or(Failure::malformed("there is no Host header"))?.into(),
        })
    }

    /// The format for a reply that describes the table as `headers` do. A client that accepts both formats gets the
    /// parquet format, unless one of the headers needs a reader version above 1.
    pub(crate) fn format_for(&self, headers: &[&Header]) -> Format {
        let accepts = |format| self.capabilities.formats.contains(&format);
        let plain = headers.iter().all(|header| header.protocol.min_reader_version <= 1);
        if accepts(Format::Delta) && !(plain && accepts(Format::Parquet)) { Format::Delta } else { Format::Parquet }
    }

    /// Refuses a table that uses a feature which this client lacks, because the client would read wrong rows.
    pub(crate) fn check_readable(&self, header: &Header, format: Format) -> Result<(), Failure> {
        let protocol = &header.protocol;
        protocol.check_readable().map_err(Failure::unsupported)?;
        let vectors =
            protocol.reader_features.iter().flatten().any(|name| name.eq_ignore_ascii_case("deletionVectors"));
        let mapped = header.metadata.column_mapping(protocol) != ColumnMapping::None;
        for (feature, used) in [("deletionvectors", vectors), ("columnmapping", mapped)] {
            let handled = format == Format::Delta && self.capabilities.reader_features.iter().any(|it| it == feature);
            if used && !handled {
                return Err(Failure::unsupported(format!(
                    "Unsupported Delta Table Properties: reading this table takes the capabilities \
                     responseformat=delta;readerfeatures={feature}"
                )));
            }
        }
        Ok(())
    }
}
