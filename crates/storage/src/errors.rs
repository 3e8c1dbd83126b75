//! Turns the errors of object stores into deltatap's, which say whether to retry.
//!
//! Invariant: an error never shows a signature or a session token.

use std::{error::Error as StdError, fmt::Display, io};

use deltatap_core::{Error, Result};
use deltatap_net::{DESCRIPTOR_REMEDY, is_out_of_descriptors, is_untrusted, root_cause};
use object_store::{
    RetryError,
    client::{HttpError, HttpErrorKind},
};

/// Turns "not found" into `None`, and passes any other error to [`classify`].
pub fn if_found<T>(subject: impl Display, result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(classify(subject, error)),
    }
}

/// Turns a store's error about `subject` into ours. The cause is kept only as text, without any signature.
pub fn classify(subject: impl Display, error: object_store::Error) -> Error {
    let reply = cause::<RetryError>(&error);
    let status = reply.and_then(RetryError::status).map(|status| status.as_u16());
    let code = reply.and_then(RetryError::body).and_then(error_code).unwrap_or_default();
    let message = match status {
        // A refusal's body may quote the signature and the session token.
        Some(status) => format!("{subject}: the store answered {status} {code}").trim_end().to_owned(),
        None => format!("{subject}: {}", safe_text(&error)),
    };
    if matches!(code, "NoSuchBucket" | "ContainerNotFound" | "FilesystemNotFound") {
        return Error::config(format!("{subject}: the bucket or container does not exist"))
            .help("create it, or correct its name");
    }
    if matches!(status, Some(401 | 403)) || matches!(code, "ExpiredToken" | "InvalidToken") {
        return Error::unauthorized(message).help("check the credentials in `storage` or the environment");
    }
    if is_out_of_descriptors(&error) {
        return Error::transient(message).help(DESCRIPTOR_REMEDY);
    }
    if is_untrusted(&error) {
        return Error::config(message).help("give the store's authority in `tls.ca_file`");
    }
    let transport = cause::<HttpError>(&error).is_some_and(|error| error.kind() != HttpErrorKind::InvalidRequest);
    let disk = cause::<io::Error>(&error).map(io::Error::kind);
    if transport || matches!(status, Some(408 | 429 | 500..)) || code == "RequestTimeout" {
        return Error::transient(message);
    }
    match (&error, disk) {
        (object_store::Error::NotFound { .. }, _) => Error::failed(format!("{subject} does not exist")),
        (_, Some(io::ErrorKind::StorageFull)) => Error::transient(message).help("free some disk space"),
        (_, Some(io::ErrorKind::PermissionDenied)) => Error::failed(message).help("check the folder's permissions"),
        _ if reply.is_some() => Error::failed(message).help("check the URL, and the region and endpoint in `storage`"),
        _ => Error::failed(message),
    }
}

fn cause<T: StdError + 'static>(error: &object_store::Error) -> Option<&T> {
    std::iter::successors(Some(error as &dyn StdError), |error| (*error).source())
        .find_map(|cause| cause.downcast_ref())
}

fn error_code(body: &str) -> Option<&str> {
    Some(body.split_once("<Code>")?.1.split_once("</Code>")?.0)
}

/// The error and its root cause, without the query string of any URL.
pub(crate) fn safe_text(error: &object_store::Error) -> String {
    let text = error.to_string();
    let root = root_cause(error).to_string();
    let text = if text.contains(&root) { text } else { format!("{text}: {root}") };
    text.split_whitespace().filter_map(|word| word.split('?').next()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use deltatap_core::{Context, ErrorKind};
    use object_store::ObjectStoreExt;

    use super::*;
    use crate::{Location, StorageOptions};

    async fn error_for(reply: &'static str) -> Error {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut connection in listener.incoming().flatten() {
                let _ = connection.read(&mut [0; 4096]).and_then(|_| connection.write_all(reply.as_bytes()));
            }
        });
        let options = [("account_name", "acme"), ("sas_token", "sv=1&sig=hunter2"), ("endpoint", &endpoint)];
        let location = Location::open("az://box/t", &StorageOptions::from_iter(options), &Context::default()).unwrap();
        classify(&location, location.store().get(location.prefix()).await.unwrap_err())
    }

    #[test]
    fn running_out_of_descriptors_passes() {
        let source = io::Error::other(io::Error::from_raw_os_error(24)).into();
        let error = classify("a file", object_store::Error::Generic { store: "disk", source });
        assert_eq!((error.kind(), error.remedy()), (ErrorKind::Transient, Some(DESCRIPTOR_REMEDY)));
    }

    #[tokio::test]
    async fn failures_get_their_kind_and_never_show_a_signature() {
        for (reply, kind) in [
            ("HTTP/1.0 404 No\r\n\r\n<Code>ContainerNotFound</Code>", ErrorKind::Config),
            ("HTTP/1.0 403 No\r\n\r\n<Code>AuthenticationFailed</Code> hunter2", ErrorKind::Unauthorized),
            ("HTTP/1.0 503 Busy\r\n\r\n", ErrorKind::Transient),
            ("", ErrorKind::Transient),
        ] {
            let error = error_for(reply).await;
            assert_eq!(error.kind(), kind, "{error}");
            assert!(!format!("{error:?}").contains("hunter2"), "{error}");
        }
    }
}
