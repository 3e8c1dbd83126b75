//! Signs and checks the URLs with which clients download files from this server.
//!
//! Invariant: a URL works only while the token that asked for it could ask again. So revoking the token, or taking the
//! table from its recipient, also ends the URL.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize};

use crate::{
    access::GrantedTable,
    audit::AuditDetails,
    catalog::{Catalog, TokenHolder},
    endpoint::BaseUrl,
    file_path::FilePath,
    signing::{Signer, expiry, has_passed},
    table::ServedTable,
};

pub(crate) struct UrlSigner {
    signer: Signer,
    base_url: BaseUrl,
    lifetime: Duration,
}

/// The parts of a URL that its signature covers.
#[derive(Serialize)]
struct SignedParts<'a> {
    table_id: &'a str,
    encoded_path: &'a str,
    token_id: &'a str,
    expires: i64,
}

/// The parameters after the `?` of a signed URL.
#[derive(Deserialize)]
pub(crate) struct SignatureParameters {
    /// The id of the token that asked for the URL.
    holder: String,
    expires: i64,
    sig: String,
}

impl UrlSigner {
    pub(crate) fn new(base_url: BaseUrl, lifetime: Duration) -> Self {
        Self { signer: Signer::random(), base_url, lifetime }
    }

    /// This server's URL, for a client that reached it as `host`.
    pub(crate) fn base_url(&self, host: &str) -> String {
        self.base_url.for_host(host)
    }

    /// When a URL that is signed now for `holder` expires. That is never later than the holder's token does.
    pub(crate) fn expiry_for(&self, holder: &TokenHolder) -> i64 {
        let token_expiry = holder.token.expires_at.map_or(i64::MAX, |time| time.timestamp_millis());
        expiry(self.lifetime).min(token_expiry)
    }

    pub(crate) fn sign(&self, base_url: &str, granted: &GrantedTable, path: &FilePath, expires: i64) -> String {
        let table_id = &granted.table.id;
        let token_id = &granted.holder.token_id;
        // Each client escapes URLs in its own way, so the path is put in a form that needs no escaping.
        let encoded_path = &BASE64.encode(path.as_str());
        let signature = self.signer.sign(&SignedParts { table_id, encoded_path, token_id, expires });
        // The server ignores `sp`. The Delta kernel recognises a pre-signed URL by parameters such as that one.
        format!("{base_url}/files/{table_id}/{encoded_path}?sp=r&holder={token_id}&expires={expires}&sig={signature}")
    }

    /// The file that a URL names, or `None` if the URL is forged or no longer works.
    ///
    /// `audit` is told the holder and the file before expiry is checked, so the log shows whose URL was refused.
    pub(crate) fn verify(
        &self,
        catalog: &Catalog,
        table_id: &str,
        encoded_path: &str,
        parameters: &SignatureParameters,
        audit: &AuditDetails,
    ) -> Option<(Arc<ServedTable>, FilePath)> {
        let parts = SignedParts { table_id, encoded_path, token_id: &parameters.holder, expires: parameters.expires };
        let holder = catalog.holder_with_id(parts.token_id)?;
        if !self.signer.verify(&parts, &parameters.sig) {
            return None;
        }
        audit.set_holder(holder);
        let table = holder.tables.iter().find(|table| table.id == table_id)?;
        let path = String::from_utf8(BASE64.decode(encoded_path).ok()?).ok()?;
        audit.set_download(&table.name, &path);
        let is_live = holder.token.ended().is_none() && !has_passed(parts.expires);
        is_live.then(|| (table.clone(), FilePath::from_verified_url(path)))
    }
}
