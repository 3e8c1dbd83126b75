//! Signed URLs, made by a table's object store or else by this server.
//!
//! Invariant: a URL gives one file inside one table's folder, and ends no later than the token that asked for it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::http::Method;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use chrono::Utc;
use deltatap_core::{Error, ErrorKind};
use deltatap_delta_log::{DeletionVector, FileAction};
use deltatap_storage::{Location, classify};
use object_store::signer::{Signer, Url};
use serde::{Deserialize, Serialize};

use crate::{access::Granted, audit::Notes, failure::Failure, service::App, signing::has_passed, table::ServedTable};

/// A store's signer computes without ever yielding the thread.
const SIGNED_AT_ONCE: usize = 64;

/// A file's path from its table's folder, with nothing escaped.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct FilePath(String);

impl FilePath {
    /// Whoever can write a log must not be able to share other files through it.
    pub(crate) fn of(table: &ServedTable, logged: &str) -> Result<Self, Failure> {
        let root = table.log.location();
        let file = root.resolve(logged).ok().filter(|file| root.contains(file) && file.prefix() != root.prefix());
        let file = file.ok_or_else(Failure::outside_table)?;
        Ok(Self(file.prefix().as_ref()[root.prefix().as_ref().len()..].trim_start_matches('/').into()))
    }

    /// `None` for a vector that the log itself holds.
    pub(crate) fn of_vector(table: &ServedTable, vector: &DeletionVector) -> Result<Option<Self>, Failure> {
        vector.path()?.map(|path| Self::of(table, &path)).transpose()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// The URLs of one reply. An add and a remove of one file get the same URL, because readers pair them by it.
pub(crate) struct Urls {
    granted: Granted,
    base_url: String,
    pub expiry: i64,
    from_store: HashMap<FilePath, String>,
}

impl Urls {
    pub(crate) fn new(granted: &Granted, host: &str) -> Self {
        let (base_url, expiry) = (granted.app.base_url(host), granted.url_expiry());
        Self { granted: granted.clone(), base_url, expiry, from_store: HashMap::new() }
    }

    fn store_signer(&self) -> Option<Arc<dyn Signer>> {
        let table = &self.granted.table;
        table.log.location().signer().filter(|_| !table.relay).cloned()
    }

    /// Has the table's store, if it signs URLs, do so for these data files and their deletion vectors.
    pub(crate) async fn presign(&mut self, files: Vec<(&str, Option<&DeletionVector>)>) -> Result<(), Failure> {
        let Some(signer) = self.store_signer() else { return Ok(()) };
        let table = &self.granted.table;
        let root = table.log.location();
        for files in files.chunks(SIGNED_AT_ONCE) {
            let mut paths = Vec::new();
            for (path, vector) in files {
                paths.push(FilePath::of(table, path)?);
                paths.extend(vector.map(|vector| FilePath::of_vector(table, vector)).transpose()?.flatten());
            }
            paths.retain(|path| !self.from_store.contains_key(path));
            let keys = paths.iter().map(|path| Ok(root.join(&path.0)?.prefix().clone()));
            let keys = keys.collect::<Result<Vec<_>, Error>>()?;
            let left = Duration::from_millis((self.expiry - Utc::now().timestamp_millis()).try_into().unwrap_or(0));
            let urls = signer.signed_urls(Method::GET, &keys, left).await.map_err(|cause| cannot_sign(root, cause))?;
            let usable = paths.into_iter().zip(urls).filter(|(_, url)| !is_missigned(url));
            self.from_store.extend(usable.map(|(path, url)| (path, url.into())));
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub(crate) fn url(&self, path: &FilePath) -> String {
        if let Some(url) = self.from_store.get(path) {
            return url.clone();
        }
        // Clients re-escape URLs in ways of their own, so nothing here needs escaping.
        let (table, path, holder) = (&self.granted.table.id, BASE64.encode(&path.0), &self.granted.pass.id);
        let Self { base_url, expiry, .. } = self;
        let signature = self.granted.app.signer.sign(&Claim { table, path: &path, holder, expires: *expiry });
        // The Delta kernel knows a pre-signed URL by parameters such as `sp`.
        format!("{base_url}/files/{table}/{path}?sp=r&holder={holder}&expires={expiry}&sig={signature}")
    }
}

/// An action's data file and deletion vector, as [`Urls::presign`] takes them.
pub(crate) fn files_of(action: &FileAction) -> (&str, Option<&DeletionVector>) {
    let vector = match action {
        FileAction::Add(add) => add.deletion_vector.as_ref(),
        FileAction::Remove(remove) => remove.deletion_vector.as_ref(),
        FileAction::Cdc(_) => None,
    };
    (action.path(), vector)
}

/// object_store signs an Azure path as it is escaped, but Azure checks it unescaped. Such a file is relayed instead.
fn is_missigned(url: &Url) -> bool {
    url.path().contains('%') && url.query_pairs().any(|(name, _)| name == "sr")
}

fn cannot_sign(table: &Location, cause: object_store::Error) -> Error {
    match classify(table, cause).about("cannot sign URLs") {
        error if error.kind() == ErrorKind::Transient => error,
        error => error.help("give credentials that can sign, or set `relay: true` on the table"),
    }
}

/// What this server's signature covers.
#[derive(Serialize)]
struct Claim<'a> {
    table: &'a str,
    path: &'a str,
    holder: &'a str,
    expires: i64,
}

/// The query of one of this server's URLs.
#[derive(Deserialize)]
pub(crate) struct Signature {
    holder: String,
    expires: i64,
    sig: String,
}

impl Signature {
    /// The file of a URL, as long as the token that asked for it could ask again.
    pub(crate) fn open(
        &self,
        app: &App,
        table: &str,
        path: &str,
        notes: &Notes,
    ) -> Result<(Arc<ServedTable>, FilePath), Failure> {
        let catalog = app.catalog()?;
        let claim = Claim { table, path, holder: &self.holder, expires: self.expires };
        let open = || {
            let pass = catalog.pass_with_id(&self.holder).filter(|_| app.signer.verify(&claim, &self.sig))?;
            notes.caller(pass);
            let table = pass.tables.iter().find(|granted| granted.id == table)?;
            let path = String::from_utf8(BASE64.decode(path).ok()?).ok()?;
            notes.download(&table.name, &path);
            (pass.token.ended().is_none() && !has_passed(self.expires)).then(|| (table.clone(), FilePath(path)))
        };
        open().ok_or_else(Failure::bad_url)
    }
}
