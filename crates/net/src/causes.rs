//! Finds the root cause of a failed request.

use std::{error::Error, io, iter};

/// The last error in the chain of causes.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // An `io::Error` leaves the error that it wraps out of the chain of sources.
    let below =
        |&cause: &&'a (dyn Error + 'static)| match cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(inner) => Some(inner as _),
            None => cause.source(),
        };
    iter::successors(Some(error), below).last().unwrap_or(error)
}

/// Whether the server's certificate was refused. Trying again does not help then.
pub fn is_untrusted(error: &(dyn Error + 'static)) -> bool {
    matches!(root_cause(error).downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
}
