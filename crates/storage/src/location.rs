//! A folder or a file, on the local disk or in an object store.

use std::{fmt, path::PathBuf, sync::Arc};

use deltatap_core::{Context, Error, Result};
use object_store::{ObjectStore, local::LocalFileSystem, path::Path, signer::Signer};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{StorageOptions, cloud};

/// A folder or a file: a store, and a prefix within it. It displays without secrets, and is cheap to clone.
#[derive(Clone)]
pub struct Location {
    root: Arc<StoreRoot>,
    prefix: Path,
}

/// A bucket or the local disk, with the options that it was opened with.
struct StoreRoot {
    /// Such as `s3://bucket`. Empty for the local disk.
    bucket: String,
    store: Arc<dyn ObjectStore>,
    signer: Option<Arc<dyn Signer>>,
    options: StorageOptions,
    context: Context,
}

impl Location {
    /// Opens a path, or a `file://`, `s3://`, `az://`, `abfss://` or `gs://` URL. Nothing is contacted or created.
    pub fn open(text: &str, options: &StorageOptions, context: &Context) -> Result<Self> {
        let text = text.trim();
        if text.is_empty() {
            return Err(Error::config("the location is empty").help("give a folder, or a URL such as s3://bucket/x"));
        }
        let (bucket, path) = split(text)?;
        if bucket.is_empty() && !options.is_empty() {
            let error = Error::config("`storage` has no effect on a local folder");
            return Err(error.help("remove it, or give a URL such as s3://bucket/x").at("storage"));
        }
        // People paste bucket paths as their consoles show them, so only file URLs are percent-decoded.
        let prefix = match (bucket.is_empty(), has_scheme(text)) {
            (true, true) => local_prefix(decode(path)?.into())?,
            (true, false) => local_prefix(context.path(text))?,
            (false, _) => parse(path)?,
        };
        Ok(Self { root: StoreRoot::open(bucket, options, context)?, prefix })
    }

    /// A local folder or file.
    pub fn local(path: impl Into<PathBuf>) -> Result<Self> {
        let root = StoreRoot::open(String::new(), &StorageOptions::default(), &Context::default())?;
        Ok(Self { root, prefix: local_prefix(path.into())? })
    }

    /// The top of a store that the caller made, such as one in memory.
    pub fn in_store(store: Arc<dyn ObjectStore>) -> Self {
        let root = StoreRoot {
            bucket: store.to_string(),
            store,
            signer: None,
            options: StorageOptions::default(),
            context: Context::default(),
        };
        Self { root: Arc::new(root), prefix: Path::default() }
    }

    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.root.store
    }

    /// The path within [`store`](Self::store).
    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    /// Makes pre-signed URLs. The local disk has none.
    pub fn signer(&self) -> Option<&Arc<dyn Signer>> {
        self.root.signer.as_ref()
    }

    /// The absolute path, if this is on the local disk.
    pub fn local_path(&self) -> Option<PathBuf> {
        self.root.bucket.is_empty().then(|| format!("/{}", self.prefix).into())
    }

    /// The location at `relative` below this one. `relative` may have several segments, and is not percent-decoded.
    pub fn join(&self, relative: &str) -> Result<Self> {
        Ok(Self { root: self.root.clone(), prefix: self.prefix.parts().chain(parse(relative)?.parts()).collect() })
    }

    /// The location that a percent-encoded URI names, as in a Delta log. The URI is absolute, or relative to this one.
    ///
    /// A URI in another bucket is opened with the same options. A cloud location never leads to the local disk.
    pub fn resolve(&self, uri: &str) -> Result<Self> {
        if !has_scheme(uri) {
            let path = decode(uri)?;
            return match path.starts_with('/') {
                true => Ok(Self { root: self.root.clone(), prefix: parse(&path)? }),
                false => self.join(&path),
            };
        }
        let (bucket, path) = split(uri)?;
        let root = match bucket {
            bucket if bucket == self.root.bucket => self.root.clone(),
            bucket if bucket.is_empty() => return Err(Error::failed(format!("{self} refers to a local file, {uri}"))),
            bucket => StoreRoot::open(bucket, &self.root.options, &self.root.context)?,
        };
        Ok(Self { root, prefix: parse(&decode(path)?)? })
    }

    /// Whether `other` is this location or lies below it.
    pub fn contains(&self, other: &Self) -> bool {
        self.root.bucket == other.root.bucket && other.prefix.prefix_matches(&self.prefix)
    }
}

impl StoreRoot {
    fn open(bucket: String, options: &StorageOptions, context: &Context) -> Result<Arc<Self>> {
        let (store, signer) = if bucket.is_empty() {
            (Arc::new(LocalFileSystem::new().with_fsync(true)) as _, None)
        } else {
            let url = Url::parse(&bucket).map_err(|cause| Error::config("the URL is not valid").caused_by(cause))?;
            let (store, signer) = cloud::open(&url, options, context)?;
            (store, Some(signer))
        };
        Ok(Arc::new(Self { bucket, store, signer, options: options.clone(), context: context.clone() }))
    }
}

fn has_scheme(text: &str) -> bool {
    text.split_once(":/")
        .is_some_and(|(scheme, _)| scheme.len() > 1 && scheme.bytes().all(|b| b.is_ascii_alphanumeric()))
}

/// Splits `s3a://lake/sales` into the bucket `s3://lake` and the path `/sales`. The local disk has an empty bucket.
fn split(text: &str) -> Result<(String, &str)> {
    let Some((scheme, rest)) = text.split_once(':').filter(|_| has_scheme(text)) else {
        return Ok((String::new(), text));
    };
    let (host, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", rest),
    };
    let scheme = match scheme.to_lowercase().as_str() {
        "file" if matches!(host, "" | "localhost") => return Ok((String::new(), path)),
        "file" => return Err(Error::config("a file URL needs three slashes").help("write file:///data/table")),
        "s3" | "s3a" | "s3n" => "s3",
        "az" | "azure" => "az",
        "abfs" | "abfss" | "wasb" | "wasbs" => "abfss",
        "gs" => "gs",
        other => {
            return Err(Error::config(format!("{other}:// locations are not supported"))
                .help("give a folder, or an s3://, az://, abfss:// or gs:// URL"));
        }
    };
    if host.is_empty() || host.contains(':') || (host.contains('@') && scheme != "abfss") || rest.contains('?') {
        return Err(Error::config("the URL must be a bucket and a path, and no more")
            .help("put credentials and the endpoint under `storage`"));
    }
    Ok((format!("{scheme}://{host}"), path))
}

fn decode(path: &str) -> Result<String> {
    let decoded = percent_decode_str(path).decode_utf8();
    Ok(decoded.map_err(|cause| Error::failed(format!("{path} is not a valid path")).caused_by(cause))?.into_owned())
}

fn parse(path: &str) -> Result<Path> {
    let segments: Vec<_> = path.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
    Path::parse(segments.join("/")).map_err(|cause| Error::config("the path is not valid").caused_by(cause))
}

fn local_prefix(path: PathBuf) -> Result<Path> {
    let invalid = |cause| Error::config(format!("cannot resolve {}", path.display())).caused_by(cause);
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(std::path::Path::new(".").join(&path)).map_err(invalid)?.components() {
        if component == std::path::Component::ParentDir {
            // Stores refuse `..`, so it is resolved here. Links are followed first, because `..` after a link means
            // the parent of the link's target.
            resolved = resolved.canonicalize().unwrap_or(resolved);
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    Path::from_absolute_path(&resolved).map_err(|cause| Error::config("the path is not valid").caused_by(cause))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.root.bucket, self.prefix)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use object_store::ObjectStoreExt;

    use super::*;

    fn bucket(url: &str) -> Result<Location> {
        let options = [("access_key_id", "test"), ("secret_access_key", "test"), ("endpoint", "http://127.0.0.1:9")];
        Location::open(url, &StorageOptions::from_iter(options), &Context::default())
    }

    #[tokio::test]
    async fn a_local_folder_is_made_by_writing_and_not_by_reading() {
        let base = tempfile::tempdir().unwrap();
        let context = Context { base_dir: base.path().join("pipelines"), ..Context::default() };
        let folder = Location::open("../a b%/t", &StorageOptions::default(), &context).unwrap();
        assert_eq!(folder.store().list(Some(folder.prefix())).count().await, 0);
        assert!(!base.path().join("a b%").exists());
        folder.store().put(folder.join("x/y").unwrap().prefix(), "hi".into()).await.unwrap();
        assert_eq!(std::fs::read(base.path().join("a b%/t/x/y")).unwrap(), b"hi");
    }

    #[test]
    fn log_paths_are_decoded_once_and_may_be_absolute() {
        let table = bucket("s3a://lake/sales/").unwrap();
        for (uri, expected) in [
            ("day=a%252Fb/x%20y.parquet", "s3://lake/sales/day=a%2Fb/x y.parquet"),
            ("at=10:30/x", "s3://lake/sales/at=10:30/x"),
            ("s3://other/x%2By", "s3://other/x+y"),
        ] {
            assert_eq!(table.resolve(uri).unwrap().to_string(), expected);
        }
        assert!(table.resolve("file:/data/x").is_err());
        assert_eq!(Location::local("/t").unwrap().resolve("file:/data/x").unwrap().to_string(), "/data/x");
    }

    #[test]
    fn a_url_with_credentials_is_refused_without_showing_them() {
        for url in ["s3://me:hunter2@lake/t", "az://lake/t?sig=hunter2", "https://lake/t?sig=hunter2"] {
            assert!(!format!("{:?}", bucket(url).unwrap_err()).contains("hunter2"));
        }
    }
}
