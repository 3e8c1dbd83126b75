//! Shares, schemas and tables. Every listing follows its pages to the end.

use reqwest::Method;
use serde::de::DeserializeOwned;

use crate::{
    Client, Result, Schema, Share, Table,
    limits::{MAX_LINE_BYTES, Taken},
    transport::{Answer, parse_json},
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
        let (mut items, mut token, mut taken) = (Vec::new(), None, Taken::default());
        let read = |answer: Answer, _| async {
            let body = answer.bytes(MAX_LINE_BYTES).await?;
            Ok((parse_json::<Listing<T>>(&body)?, body.len()))
        };
        loop {
            let (page, bytes) =
                self.call(Method::GET, path, |request| request.query(&[("pageToken", &token)]), read).await?;
            taken.add(page.items.len(), bytes)?;
            items.extend(page.items);
            token = taken.next_page(token, page.next_page_token)?;
            if token.is_none() {
                return Ok(items);
            }
        }
    }
}
