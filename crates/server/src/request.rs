//! What handlers read from a request. Whatever does not parse is refused with one of the protocol's error replies.

use std::sync::Arc;

use axum::{
    extract::{FromRef, FromRequestParts, Query},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use crate::{
    access::GrantedTable, catalog::LiveCatalog, failure::Failure, negotiation::ClientPreferences, url_signer::UrlSigner,
};

/// A request for a table's metadata or files, with all that is needed to write its reply.
pub(crate) struct TableRequest {
    pub granted: GrantedTable,
    pub preferences: ClientPreferences,
    pub url_signer: Arc<UrlSigner>,
}

impl<S: Send + Sync> FromRequestParts<S> for TableRequest
where
    LiveCatalog: FromRef<S>,
    Arc<UrlSigner>: FromRef<S>,
{
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Failure> {
        Ok(Self {
            granted: GrantedTable::from_request_parts(request, state).await?,
            preferences: ClientPreferences::from_headers(&request.headers)?,
            url_signer: FromRef::from_ref(state),
        })
    }
}

/// The parameters after the `?` of a request's URL.
pub(crate) struct UrlParameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for UrlParameters<T> {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Failure> {
        Query::try_from_uri(&request.uri).map(|Query(parameters)| Self(parameters)).map_err(Failure::invalid)
    }
}
