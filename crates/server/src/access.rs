//! Who may see what.
//!
//! Invariant: a request reaches a table only through a [`Recipient`], which takes a valid token, or by a signed URL.

use std::sync::Arc;

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{Digest, SHA256, digest},
};
use axum::{
    extract::{FromRequestParts, Path},
    http::{header::AUTHORIZATION, request::Parts},
};

use crate::{failure::Failure, server::App, table::ServedTable};

pub(crate) fn hash(text: &str) -> Digest {
    digest(&SHA256, text.as_bytes())
}

/// The holder of a valid token.
pub(crate) struct Recipient {
    pub app: Arc<App>,
}

impl Recipient {
    /// The tables under a share, a schema or a full name, in any letter case. No names mean all tables.
    pub(crate) fn tables(&self, names: &[&str]) -> Result<&[Arc<ServedTable>], Failure> {
        let wanted: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
        let tables = &self.app.tables;
        let rest = &tables[tables.partition_point(|table| table.key[..] < wanted[..])..];
        match rest.partition_point(|table| table.key.starts_with(&wanted)) {
            0 if !names.is_empty() => Err(Failure::not_found(names.join("."))),
            count => Ok(&rest[..count]),
        }
    }
}

impl FromRequestParts<Arc<App>> for Recipient {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        let credentials = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or(Failure::unauthenticated())?;
        verify_slices_are_equal(hash(token).as_ref(), app.token_hash.as_ref())
            .map_err(|_| Failure::unauthenticated())?;
        Ok(Self { app: app.clone() })
    }
}

/// The table in a request's path, which its recipient may read.
pub(crate) struct Granted {
    pub app: Arc<App>,
    pub table: Arc<ServedTable>,
}

impl FromRequestParts<Arc<App>> for Granted {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        let recipient = Recipient::from_request_parts(request, app).await?;
        let Path((share, schema, table)) =
            Path::<(String, String, String)>::from_request_parts(request, app).await.map_err(Failure::malformed)?;
        Ok(Self { table: recipient.tables(&[&share, &schema, &table])?[0].clone(), app: recipient.app })
    }
}
