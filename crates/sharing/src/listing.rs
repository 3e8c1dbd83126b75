//! Reads a listing of shares, schemas or tables through all its pages.

use reqwest::Method;
use serde::de::DeserializeOwned;

use crate::{
    Result,
    api::Api,
    limits::{MAX_LINE_BYTES, ReplySize},
    transport::{IncomingResponse, parse_json},
    wire::ListPage,
};

pub(crate) async fn all_items<T: DeserializeOwned>(api: &Api, path: &[&str]) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let mut token = None;
    let mut reply_size = ReplySize::default();
    let read = |answer: IncomingResponse, _| async {
        let body = answer.bytes(MAX_LINE_BYTES).await?;
        Ok((parse_json::<ListPage<T>>(&body)?, body.len()))
    };
    loop {
        let (page, bytes) =
            api.call(Method::GET, path, |request| request.query(&[("pageToken", &token)]), read).await?;
        reply_size.add(page.items.len(), bytes)?;
        items.extend(page.items);
        token = reply_size.next_page(token, page.next_page_token)?;
        if token.is_none() {
            return Ok(items);
        }
    }
}
