//! Turns a request's token into what it may read.
//!
//! Invariant: a request reaches a table only through a [`Caller`], which takes a live token, or by a signed URL.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path},
    http::{header::AUTHORIZATION, request::Parts},
};

use crate::{audit::Notes, catalog::Pass, failure::Failure, service::App, signing::expiry, table::ServedTable};

/// The holder of a live token.
pub(crate) struct Caller {
    pass: Arc<Pass>,
}

impl Caller {
    /// The tables under a share, a schema or a full name, in any letter case. No names mean all tables.
    pub(crate) fn tables(&self, names: &[&str]) -> Result<&[Arc<ServedTable>], Failure> {
        let wanted: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
        let tables = &self.pass.tables;
        let rest = &tables[tables.partition_point(|table| table.key[..] < wanted[..])..];
        match rest.partition_point(|table| table.key.starts_with(&wanted)) {
            0 if !names.is_empty() => Err(Failure::not_found(names.join("."))),
            count => Ok(&rest[..count]),
        }
    }
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        let catalog = app.catalog()?;
        let credentials = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let pass = bearer.and_then(|(_, token)| catalog.pass_for(token));
        let pass = pass.ok_or_else(|| Failure::unauthenticated("missing or wrong"))?;
        Notes::of(&request.extensions).caller(&pass);
        match pass.token.ended() {
            Some(reason) => Err(Failure::unauthenticated(reason)),
            None => Ok(Self { pass }),
        }
    }
}

/// The table in a request's path, which its caller may read.
#[derive(Clone)]
pub(crate) struct Granted {
    pub app: Arc<App>,
    pub pass: Arc<Pass>,
    pub table: Arc<ServedTable>,
}

impl Granted {
    /// What page and refresh tokens are tied to, so that they open nothing for another recipient or table.
    pub(crate) fn scope(&self) -> (String, String) {
        (self.pass.recipient.clone(), self.table.id.clone())
    }

    /// When a URL that is signed now ends, which is never after the token does.
    pub(crate) fn url_expiry(&self) -> i64 {
        let token_expiry = self.pass.token.expires_at.map_or(i64::MAX, |time| time.timestamp_millis());
        expiry(self.app.settings.url_lifetime).min(token_expiry)
    }
}

impl FromRequestParts<Arc<App>> for Granted {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        let caller = Caller::from_request_parts(request, app).await?;
        let Path((share, schema, table)) =
            Path::<(String, String, String)>::from_request_parts(request, app).await.map_err(Failure::malformed)?;
        Ok(Self { table: caller.tables(&[&share, &schema, &table])?[0].clone(), app: app.clone(), pass: caller.pass })
    }
}
