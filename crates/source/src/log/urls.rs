//! Reads the files of one reply by their signed URLs.
//!
//! The URLs expire. When one is refused, the query is repeated, which renews all of them at once.

use std::{collections::HashMap, ops::Range, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use deltatap_core::{Error, Result, Secret};
use deltatap_delta_log::DeletionVector;
use deltatap_sharing::{self as sharing, ErrorKind, FileAction, Query, Reply};
use tokio::sync::Mutex;

use super::{Blob, DataFile, FileKind, VectorSource, errors::sharing_error, table_client::TableClient};

/// How often one request may take a newer URL. Once is too few: a URL that was renewed for another file's sake may
/// itself have expired by now.
const RENEWALS: usize = 3;

pub(super) struct ReplyUrls {
    table: TableClient,
    query: Query,
    version: u64,
    current: Mutex<IssuedUrls>,
}

struct IssuedUrls {
    /// How many times the URLs have been renewed.
    generation: u64,
    urls: HashMap<UrlKey, sharing::Secret>,
    refresh_token: Option<sharing::Secret>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum UrlKey {
    Data(String),
    /// A file's id, and the kind and version of the action. A file has another vector in each action that names it.
    Vector(String, FileKind, Option<u64>),
}

struct SignedFile {
    urls: Arc<ReplyUrls>,
    key: UrlKey,
}

impl ReplyUrls {
    /// The files of `reply`, in its order. `query` must ask for the same files again.
    pub(super) async fn files_of(table: &TableClient, query: Query, reply: Reply) -> Result<Vec<DataFile>> {
        let current = IssuedUrls { generation: 0, urls: urls_in(&reply, true), refresh_token: reply.refresh_token };
        let urls = Arc::new(Self {
            table: table.clone(),
            // File ids differ between the formats, so a renewal must come in the same format.
            query: query.format(reply.format),
            version: reply.version,
            current: Mutex::new(current),
        });
        let blob = |key| Arc::new(SignedFile { urls: urls.clone(), key }) as Arc<dyn Blob>;
        let mut files = Vec::with_capacity(reply.files.len());
        let mut ids_of_adds = ids_of_matching_adds(&reply.files);
        for (position, file) in reply.files.into_iter().enumerate() {
            let size = match file.size {
                Some(size) => size,
                None => {
                    let ask = |url| async move { table.client.file_size(&url).await };
                    urls.fetch(&UrlKey::Data(file.id.clone()), ask).await?
                }
            };
            let vector = match &file.deletion_vector {
                Some(vector) => {
                    let file = (vector.storage_type != "i").then(|| blob(vector_key(&file)));
                    Some(VectorSource { descriptor: descriptor(vector)?, file })
                }
                None => None,
            };
            let FileAction { kind, id, partition_values, stats, .. } = file;
            let partition_values =
                Some(partition_values).filter(|values| kind != FileKind::Remove || !values.is_empty());
            let data = blob(UrlKey::Data(id.clone()));
            let id = ids_of_adds.remove(&position).unwrap_or(id);
            files.push(DataFile { kind, data, id, size, partition_values, stats, vector });
        }
        Ok(files)
    }

    /// Runs `attempt` with the URL of `key`, and again with a new URL if that is refused or finds no file.
    async fn fetch<T, F>(&self, key: &UrlKey, attempt: impl Fn(sharing::Secret) -> F) -> Result<T>
    where
        F: Future<Output = sharing::Result<T>>,
    {
        let mut stale = None;
        let mut renewals = 0;
        let mut was_missing = false;
        loop {
            let (generation, url) = self.url(key, stale).await?;
            match attempt(url).await {
                Err(error) if error.kind() == ErrorKind::UrlRefused && renewals < RENEWALS => renewals += 1,
                Err(error) if error.kind() == ErrorKind::FileNotFound && !was_missing => was_missing = true,
                result => return result.map_err(sharing_error),
            }
            stale = Some(generation);
        }
    }

    /// A URL and its generation, which is later than `stale`. All callers that wait for a renewal share one query.
    async fn url(&self, key: &UrlKey, stale: Option<u64>) -> Result<(u64, sharing::Secret)> {
        let mut current = self.current.lock().await;
        if stale == Some(current.generation) {
            let reply = self.repeat(current.refresh_token.take()).await.map_err(|error| match error.status() {
                // The query was answered before, so this may be a replica that lags. The next plan will find out.
                Some(400) => Error::transient(format!("the URLs of {} cannot be renewed: {error}", self.table.name)),
                _ => sharing_error(error),
            })?;
            let urls = urls_in(&reply, reply.version == self.version);
            *current = IssuedUrls { generation: current.generation + 1, urls, refresh_token: reply.refresh_token };
        }
        let url = current.urls.get(key).ok_or_else(|| Error::transient("the table changed while it was being read"))?;
        Ok((current.generation, url.clone()))
    }

    async fn repeat(&self, token: Option<sharing::Secret>) -> sharing::Result<Reply> {
        if let Some(token) = token
            && let Ok(reply) = self.table.query(&self.query.clone().refresh(token)).await
        {
            return Ok(reply);
        }
        self.table.query(&self.query.clone().refreshable()).await
    }
}

/// Finds removes that have the URL of an add in the same version, but another id. It maps the index of each to the
/// add's id. A server may make ids from paths as the log spells them, and two writers may spell one path differently.
fn ids_of_matching_adds(files: &[FileAction]) -> HashMap<usize, String> {
    let removes = files.iter().enumerate().filter(|(_, file)| file.kind == FileKind::Remove);
    let removed: HashMap<_, _> = removes.map(|(index, file)| ((file.version, file.url.expose()), index)).collect();
    let matching = |add: &FileAction| {
        let index = *removed.get(&(add.version, add.url.expose()))?;
        (files[index].id != add.id).then(|| (index, add.id.clone()))
    };
    files.iter().filter(|file| file.kind == FileKind::Add).filter_map(matching).collect()
}

/// The reply's URLs. If it shows another version than the first reply did, its data files are still the same, but its
/// vectors are not. The caller then leaves them out.
fn urls_in(reply: &Reply, with_vectors: bool) -> HashMap<UrlKey, sharing::Secret> {
    let mut urls = HashMap::with_capacity(reply.files.len());
    for file in &reply.files {
        urls.insert(UrlKey::Data(file.id.clone()), file.url.clone());
        if let Some(vector) = file.deletion_vector.as_ref().filter(|_| with_vectors) {
            urls.insert(vector_key(file), vector.path_or_inline_dv.clone());
        }
    }
    urls
}

fn vector_key(file: &FileAction) -> UrlKey {
    UrlKey::Vector(file.id.clone(), file.kind, file.version)
}

fn descriptor(vector: &sharing::DeletionVector) -> Result<DeletionVector> {
    let unusable = || Error::failed("the server sent an unusable deletion vector").help("tell the table's provider");
    let inline = match vector.storage_type.as_str() {
        "i" => vector.path_or_inline_dv.expose(),
        "p" => "",
        _ => return Err(unusable()),
    };
    Ok(DeletionVector {
        storage_type: vector.storage_type.clone(),
        path_or_inline_dv: inline.to_owned(),
        offset: vector.offset.map(u32::try_from).transpose().map_err(|_| unusable())?,
        size_in_bytes: vector.size_in_bytes,
        cardinality: vector.cardinality,
    })
}

#[async_trait]
impl Blob for SignedFile {
    async fn read(&self, range: Option<Range<u64>>) -> Result<Bytes> {
        let client = &self.urls.table.client;
        let range = &range;
        self.urls.fetch(&self.key, |url| async move { client.download(&url, range.clone()).await }).await
    }

    async fn url(&self) -> Result<Secret> {
        Ok(self.urls.url(&self.key, None).await?.1.expose().into())
    }
}
