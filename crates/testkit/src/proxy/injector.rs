//! Decides which faults strike a request, and counts them.

use std::collections::{HashMap, HashSet};

use axum::{
    body::Body,
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, RETRY_AFTER},
    },
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{
    bodies::silence,
    faults::{Counts, Faults, Rate},
    request::UpstreamRequest,
};

#[derive(Default)]
pub(super) struct FaultInjector {
    pub(super) faults: Faults,
    pub(super) counts: Counts,
    random: fastrand::Rng,
    /// How many replies have been numbered. Each file URL carries the number of the reply that it came in.
    replies: u64,
    /// The URLs of replies up to this number are refused.
    expired_replies: u64,
    expired_urls: HashSet<String>,
    deferred: HashMap<String, DeferredQuery>,
}

struct DeferredQuery {
    query: Value,
    polled: bool,
}

impl FaultInjector {
    pub(super) fn with_seed(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), ..Self::default() }
    }

    /// Decides whether a fault strikes now, and counts it if so.
    pub(super) fn strikes(&mut self, fault: fn(&mut Faults) -> &mut Rate, count: fn(&mut Counts) -> &mut u64) -> bool {
        let strikes = match fault(&mut self.faults) {
            Rate::Never | Rate::Next(0) => false,
            Rate::Next(left) => {
                *left -= 1;
                true
            }
            Rate::Chance(chance) => self.random.f64() < *chance,
            Rate::Always => true,
        };
        *count(&mut self.counts) += u64::from(strikes);
        strikes
    }

    pub(super) fn count(&mut self, path: &str, is_file: bool, headers: &HeaderMap) {
        let counts = &mut self.counts;
        counts.files_with_authorization += u64::from(is_file && headers.contains_key(AUTHORIZATION));
        *match path.rsplit('/').collect::<Vec<_>>()[..] {
            _ if is_file => &mut counts.files,
            ["version", _, "tables", ..] => &mut counts.versions,
            ["metadata", _, "tables", ..] => &mut counts.metadata,
            ["query", _, "tables", ..] => &mut counts.queries,
            ["changes", _, "tables", ..] => &mut counts.changes,
            [_, "queries", ..] => &mut counts.polls,
            _ => &mut counts.listings,
        } += 1;
    }

    pub(super) fn overloaded(&mut self) -> Option<Response> {
        let status = if self.strikes(|f| &mut f.throttle, |c| &mut c.throttled) {
            StatusCode::TOO_MANY_REQUESTS
        } else if self.strikes(|f| &mut f.unavailable, |c| &mut c.unavailable) {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            return None;
        };
        Some((status, [(RETRY_AFTER, self.faults.retry_after_seconds)]).into_response())
    }

    pub(super) fn next_reply_number(&mut self) -> u64 {
        self.replies += 1;
        self.replies
    }

    pub(super) fn expire_issued_urls(&mut self) {
        self.expired_replies = self.replies;
    }

    pub(super) fn has_expired(&mut self, reply: u64, target: &str) -> bool {
        let url = format!("{reply}/{target}");
        if reply <= self.expired_replies || self.expired_urls.contains(&url) {
            self.counts.expired += 1;
            return true;
        }
        self.strikes(|f| &mut f.expire_urls, |c| &mut c.expired) && self.expired_urls.insert(url)
    }

    pub(super) fn refusal(&self) -> Response {
        if self.faults.expire_with_400 { StatusCode::BAD_REQUEST } else { StatusCode::FORBIDDEN }.into_response()
    }

    /// Returns a query's id if `request` is to be answered as pending: a query that the fault strikes, or its first
    /// poll. A later poll is rewritten into the original query, for the real server to answer.
    pub(super) fn defer(&mut self, request: &mut UpstreamRequest) -> Option<String> {
        let body = || serde_json::from_slice::<Value>(&request.body).unwrap_or(json!({}));
        if request.target.ends_with("/query") && self.strikes(|f| &mut f.asynchronous, |c| &mut c.deferred) {
            let id = format!("query-{}", self.counts.deferred);
            self.deferred.insert(id.clone(), DeferredQuery { query: body(), polled: false });
            return Some(id);
        }
        let (table, id) = request.target.split_once("/queries/")?;
        let deferred = self.deferred.get_mut(id)?;
        if !std::mem::replace(&mut deferred.polled, true) {
            return Some(id.to_owned());
        }
        let mut query = deferred.query.clone();
        if let Some(token) = body().get("pageToken") {
            query["pageToken"] = token.clone();
            query["includeRefreshToken"] = Value::Null;
            query["refreshToken"] = Value::Null;
        }
        request.target = format!("{table}/query");
        request.body = query.to_string().into();
        None
    }

    /// The body of a reply that lists files: whole, shuffled, cut short or never sent.
    pub(super) fn spoil(&mut self, reply: &str) -> Body {
        let mut lines: Vec<_> = reply.split_inclusive('\n').collect();
        let closing = usize::from(lines.last().is_some_and(|line| line.starts_with(r#"{"endStreamAction""#)));
        let files = 2..lines.len() - closing;
        if files.len() > 1 && self.strikes(|f| &mut f.shuffle, |c| &mut c.shuffled) {
            self.random.shuffle(&mut lines[files]);
        }
        let cut = self.random.usize(..lines.len());
        if self.strikes(|f| &mut f.hang_replies, |c| &mut c.hung) {
            return silence();
        } else if self.strikes(|f| &mut f.cut_mid_line, |c| &mut c.cut_replies) {
            lines[cut] = &lines[cut][..lines[cut].floor_char_boundary(lines[cut].len() / 2)];
            lines.truncate(cut + 1);
        } else if self.strikes(|f| &mut f.cut_at_line_end, |c| &mut c.cut_replies) {
            lines.truncate(cut);
        }
        lines.concat().into()
    }
}
