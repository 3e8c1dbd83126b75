//! The calls about one table.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use deltatap_net::Backoff;
use reqwest::{Method, RequestBuilder};
use uuid::Uuid;

use crate::{
    At, Client, Error, ErrorKind, Format, Query, Reply, Result, TableName, TemporaryCredentials,
    limits::Taken,
    lines::{self, Outcome},
    query::{Request, Scope},
    wire::{self, Capabilities, CredentialsReply, CredentialsRequest, QueryRequest},
};

const POLL_DELAYS: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(10));
const LONGEST_PENDING: Duration = Duration::from_secs(30 * 60);

impl Client {
    /// The table's latest version. This is the cheap call to poll.
    pub async fn version(&self, table: &TableName) -> Result<u64> {
        self.version_from(table, At::Latest).await
    }

    /// The first version committed at or after `time`.
    pub async fn first_version_since(&self, table: &TableName, time: DateTime<Utc>) -> Result<u64> {
        self.version_from(table, At::Timestamp(time)).await
    }

    async fn version_from(&self, table: &TableName, start: At) -> Result<u64> {
        let prepare = |request: RequestBuilder| request.query(&[("startingTimestamp", start.timestamp())]);
        let read = |answer, _| async move { lines::table_version(&answer) };
        self.call(Method::GET, &path(table, &["version"]), prepare, read).await
    }

    /// The table's version, protocol and metadata, in a reply with no files.
    pub async fn metadata(&self, table: &TableName, at: At) -> Result<Reply> {
        let capabilities = self.capabilities(None).to_string();
        let prepare = |request: RequestBuilder| {
            let request = request.header(wire::CAPABILITIES_HEADER, &capabilities);
            request.query(&[("version", at.version())]).query(&[("timestamp", at.timestamp())])
        };
        let read = |answer, secrets| lines::read(answer, secrets, Taken::default());
        match self.call(Method::GET, &path(table, &["metadata"]), prepare, read).await? {
            Outcome::Page { reply, .. } => Ok(*reply),
            Outcome::Pending { .. } => Err(Error::protocol("it holds a query's status instead of metadata")),
        }
    }

    /// All pages of a query, as one reply.
    pub async fn query(&self, table: &TableName, query: &Query) -> Result<Reply> {
        let mut pager = Pager { client: self, table, query, taken: Taken::default(), token: None, query_id: None };
        let mut reply = pager.next().await?;
        while pager.token.is_some() {
            let page = pager.next().await?;
            if (page.version, page.format, &page.metadata.id) != (reply.version, reply.format, &reply.metadata.id) {
                return Err(Error::protocol("its pages differ in version, format or table id"));
            }
            reply.append(page);
        }
        Ok(reply)
    }

    /// Credentials for reading the table's directory, or one of its auxiliary locations, straight from storage.
    pub async fn temporary_credentials(
        &self,
        table: &TableName,
        location: Option<&str>,
    ) -> Result<TemporaryCredentials> {
        let body = CredentialsRequest { location: location.map(str::to_owned) };
        let path = path(table, &["temporary-table-credentials"]);
        let reply: CredentialsReply =
            self.call(Method::POST, &path, |request| request.json(&body), |answer, _| answer.json()).await?;
        Ok(reply.credentials)
    }

    fn capabilities(&self, format: Option<Format>) -> Capabilities {
        let reader_features = self.0.reader_features.clone();
        let formats = match format {
            Some(format) => vec![format],
            None if reader_features.is_empty() => vec![Format::Parquet],
            None => vec![Format::Delta, Format::Parquet],
        };
        Capabilities { formats, reader_features, ..Default::default() }
    }
}

struct Pager<'a> {
    client: &'a Client,
    table: &'a TableName,
    query: &'a Query,
    taken: Taken,
    token: Option<String>,
    /// Set once the server has made the query asynchronous. Later pages then come from the polling endpoint.
    query_id: Option<String>,
}

impl Pager<'_> {
    async fn next(&mut self) -> Result<Reply> {
        let (started, mut delays) = (Instant::now(), POLL_DELAYS);
        loop {
            match self.fetch().await? {
                Outcome::Page { reply, next_page_token, taken } => {
                    self.taken = taken;
                    self.token = self.taken.next_page(self.token.take(), next_page_token)?;
                    return self.checked(*reply);
                }
                Outcome::Pending { .. } if started.elapsed() > LONGEST_PENDING => {
                    let message = format!("the query is still pending after {LONGEST_PENDING:?}");
                    return Err(Error::new(ErrorKind::Transport, message));
                }
                Outcome::Pending { query_id } => {
                    let id = query_id.or(self.query_id.take());
                    self.query_id = Some(id.ok_or_else(|| Error::protocol("a pending query has no id"))?);
                    tokio::time::sleep(delays.next_delay(None)).await;
                }
            }
        }
    }

    async fn fetch(&self) -> Result<Outcome> {
        let mut capabilities = Capabilities { end_stream_action: true, ..self.client.capabilities(self.query.format) };
        let mut request = self.query.request(self.token.clone());
        let (method, endpoint) = match (&mut request, &self.query_id) {
            (Request::Changes(_), _) => (Method::GET, vec!["changes"]),
            (Request::Query(body), None) => {
                capabilities.asynchronous = self.client.0.asynchronous;
                body.idempotency_key = capabilities.asynchronous.then(|| Uuid::new_v4().to_string());
                (Method::POST, vec!["query"])
            }
            (Request::Query(body), Some(id)) => {
                *body =
                    QueryRequest { max_files: body.max_files, page_token: self.token.clone(), ..Default::default() };
                (Method::POST, vec!["queries", id])
            }
        };
        let prepare = |mut http: RequestBuilder| {
            http = http.header(wire::CAPABILITIES_HEADER, capabilities.to_string());
            if let Some(scheme) = self.query.id_scheme {
                http = http.header(wire::FILE_ID_HEADER, scheme.as_str());
            }
            match &request {
                Request::Query(body) => http.json(body),
                Request::Changes(parameters) => http.query(parameters),
            }
        };
        let read = |answer, secrets| lines::read(answer, secrets, self.taken);
        self.client.call(method, &path(self.table, &endpoint), prepare, read).await
    }

    /// Holds a page to what was asked.
    fn checked(&self, mut page: Reply) -> Result<Reply> {
        if page.format == Format::Delta && !self.client.capabilities(self.query.format).formats.contains(&page.format) {
            return Err(Error::protocol("it is in the delta format, which was not asked for"));
        }
        match self.query.scope {
            Scope::Snapshot(At::Version(wanted)) if page.version != wanted => {
                return Err(Error::protocol(format!("it holds version {}, not version {wanted}", page.version)));
            }
            Scope::Range { .. } | Scope::Changes { .. } if page.files.iter().any(|file| file.version.is_none()) => {
                return Err(Error::protocol("a changed file has no version"));
            }
            _ => {}
        }
        if let Some(last) = self.query.last_version() {
            page.drop_after(last);
        }
        Ok(page)
    }
}

fn path<'a>(name: &'a TableName, endpoint: &[&'a str]) -> Vec<&'a str> {
    [&["shares", &name.share, "schemas", &name.schema, "tables", &name.table], endpoint].concat()
}
