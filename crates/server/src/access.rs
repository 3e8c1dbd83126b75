//! Turns a request's token into what it may read.
//!
//! Invariant: a request reaches a table in only two ways. One is through a [`Caller`], which needs a token that has
//! neither expired nor been revoked. The other is by a signed URL.

use std::sync::Arc;

use axum::{
    extract::{FromRef, FromRequestParts, Path},
    http::{header::AUTHORIZATION, request::Parts},
};

use crate::{
    audit::AuditDetails,
    catalog::{LiveCatalog, TokenHolder},
    failure::Failure,
    table::ServedTable,
};

/// The sender of a request whose token is valid.
pub(crate) struct Caller {
    holder: Arc<TokenHolder>,
}

impl Caller {
    /// The caller's tables whose names start with `names`, in any letter case.
    ///
    /// For example, `["sales", "eu"]` gives that schema's tables, and fails if the caller has none there. An empty list
    /// gives all of the caller's tables, and never fails.
    pub(crate) fn tables(&self, names: &[&str]) -> Result<&[Arc<ServedTable>], Failure> {
        let prefix: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
        let tables = &self.holder.tables;
        let rest = &tables[tables.partition_point(|table| table.key[..] < prefix[..])..];
        match rest.partition_point(|table| table.key.starts_with(&prefix)) {
            0 if !names.is_empty() => Err(Failure::not_found(names.join("."))),
            count => Ok(&rest[..count]),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller
where
    LiveCatalog: FromRef<S>,
{
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Failure> {
        let catalog = LiveCatalog::from_ref(state).current()?;
        let credentials = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let holder = bearer.and_then(|(_, token)| catalog.holder_of(token));
        let holder = holder.ok_or_else(|| Failure::unauthenticated("missing or wrong"))?;
        AuditDetails::of(&request.extensions).set_holder(&holder);
        match holder.token.ended() {
            Some(reason) => Err(Failure::unauthenticated(reason)),
            None => Ok(Self { holder }),
        }
    }
}

/// The table that a request's path names, once it is certain that the caller may read it.
pub(crate) struct GrantedTable {
    pub holder: Arc<TokenHolder>,
    pub table: Arc<ServedTable>,
}

impl GrantedTable {
    /// The recipient and the table. Page and refresh tokens are signed with these, so they work for no other.
    pub(crate) fn scope(&self) -> (&str, &str) {
        (&self.holder.recipient, &self.table.id)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for GrantedTable
where
    LiveCatalog: FromRef<S>,
{
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Failure> {
        let caller = Caller::from_request_parts(request, state).await?;
        let Path((share, schema, table)) =
            Path::<(String, String, String)>::from_request_parts(request, state).await.map_err(Failure::malformed)?;
        let table = caller.tables(&[&share, &schema, &table])?[0].clone();
        Ok(Self { holder: caller.holder, table })
    }
}
