//! Shares, schemas and tables. Every listing follows its pages to the end.

use reqwest::Method;
use serde::de::DeserializeOwned;

use crate::{
    Client, Error, Result, Schema, Share, Table,
    wire::{Listing, ShareReply},
};

impl Client {
    pub async fn shares(&self) -> Result<Vec<Share>> {
        self.list(&["shares"]).await
    }

    pub async fn share(&self, share: &str) -> Result<Share> {
        let reply: ShareReply =
            self.call(Method::GET, &["shares", share], |request| request, |answer, _| answer.json()).await?;
        Ok(reply.share)
    }

    pub async fn schemas(&self, share: &str) -> Result<Vec<Schema>> {
        self.list(&["shares", share, "schemas"]).await
    }

    pub async fn tables(&self, share: &str, schema: &str) -> Result<Vec<Table>> {
        self.list(&["shares", share, "schemas", schema, "tables"]).await
    }

    /// The tables of every schema in a share.
    pub async fn all_tables(&self, share: &str) -> Result<Vec<Table>> {
        self.list(&["shares", share, "all-tables"]).await
    }

    async fn list<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Vec<T>> {
        let mut items = Vec::new();
        let mut token = None;
        loop {
            let page: Listing<T> = self
                .call(Method::GET, path, |request| request.query(&[("pageToken", &token)]), |answer, _| answer.json())
                .await?;
            items.extend(page.items);
            token = next_page(token, page.next_page_token)?;
            if token.is_none() {
                return Ok(items);
            }
        }
    }
}

/// The token of the page after the one fetched with `sent`, if there is such a page.
pub(crate) fn next_page(sent: Option<String>, received: Option<String>) -> Result<Option<String>> {
    match received.filter(|token| !token.is_empty()) {
        Some(token) if sent.as_ref() == Some(&token) => Err(Error::protocol("a page names itself as the next page")),
        next => Ok(next),
    }
}
