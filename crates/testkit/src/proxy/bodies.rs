//! Bodies of replies that never end properly.

use std::io;

use axum::body::{Body, Bytes};
use futures::{StreamExt, stream};

/// Sends nothing, for ever.
pub(super) fn silence() -> Body {
    Body::from_stream(stream::pending::<io::Result<Bytes>>())
}

/// Sends the first half of `bytes`, and then drops the connection.
pub(super) fn broken_off(bytes: Bytes) -> Body {
    let failure = async {
        // The server flushes the first half only when the body has nothing more ready.
        tokio::task::yield_now().await;
        Err(io::Error::other("cut short"))
    };
    Body::from_stream(stream::iter([Ok(bytes.slice(..bytes.len() / 2))]).chain(stream::once(failure)))
}
