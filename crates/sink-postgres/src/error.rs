//! Sorts the driver's errors by what to do about them.

use std::{error::Error as _, io};

use deltatap_core::{Error, ErrorKind};
use deltatap_format::printable;
use tokio_postgres::error::DbError;

use crate::names::join;

const REACH: &str = "check that Postgres is running, and the host and port in `url`";
pub(crate) const FIT: &str =
    "change the column in Postgres, or convert or leave out the value with `select` or `where`";

pub(crate) fn classify(error: tokio_postgres::Error) -> Error {
    if let Some(refusal) = error.as_db_error() {
        return refused(refusal);
    }
    let io = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    if io.and_then(io::Error::get_ref).is_some_and(|cause| cause.is::<rustls::Error>()) && is_tls(&error) {
        return Error::config("cannot set up TLS")
            .caused_by(error)
            .help("set `sslrootcert` in `url` to the provider's CA file, and use the host name in its certificate");
    }
    // The driver tells these apart only by their text.
    let text = error.to_string();
    if text.starts_with("authentication error") || text.starts_with("invalid configuration") {
        Error::unauthorized("cannot log in").caused_by(error).help("check the password and `channel_binding` in `url`")
    } else if is_tls(&error) && io.is_none() {
        Error::config("cannot set up TLS")
            .caused_by(error)
            .help("turn on TLS in Postgres, or change `sslmode` in `url`")
    } else {
        Error::transient("no connection to Postgres").caused_by(error).help(REACH)
    }
}

pub(crate) fn timed_out() -> Error {
    Error::transient("Postgres did not answer in time").help(REACH)
}

pub(crate) fn is_tls(error: &tokio_postgres::Error) -> bool {
    error.to_string().contains("TLS handshake")
}

fn refused(refusal: &DbError) -> Error {
    use ErrorKind::{Config, Data, Failed, Transient, Unauthorized};
    let code = refusal.code().code();
    if let Some(key) = refusal.detail().filter(|_| code == "23505").and_then(clashing_key) {
        return Error::repeated_key(&key).caused_by(refusal.message());
    }
    let (kind, remedy) = match (code.get(..2).unwrap_or_default(), code) {
        ("28", _) => (Unauthorized, "check the user and password in `url`, and the server's pg_hba.conf"),
        (_, "42501") => (Unauthorized, "grant the privilege, or have an owner run what `deltatap check` prints"),
        (_, "3D000") => (Config, "create the database, or correct its name in `url`"),
        (_, "3F000") => (Config, "name a schema in `table`, such as `public.orders`"),
        ("22" | "23" | "P0", _) | (_, "54000") => (Data, FIT),
        (_, "55P03") => (Transient, "end the session that holds a lock on the table; pg_locks shows it"),
        (_, "25006") => (Transient, "point `url` at the primary server"),
        (_, "42P01") => (Transient, "a table was dropped or renamed while in use"),
        ("53", _) => (Transient, "free disk space, memory or connections on the server, or lower `max_connections`"),
        ("08" | "40" | "57" | "58", _) | (_, "25P03" | "55006") => (Transient, "if this lasts, see the server's log"),
        _ => (Failed, "see the server's log, which has the statement"),
    };
    let mut message = format!("Postgres says: {}", printable(refusal.message()));
    // The detail of other refused values holds the whole row, which does not belong in a log.
    let shows_key = matches!(code, "23503" | "23505" | "23P01");
    if let Some(detail) = refusal.detail().filter(|_| shows_key || kind != Data) {
        message = format!("{message}: {}", printable(detail));
    }
    let copying = refusal.where_().into_iter().flat_map(str::lines).find(|line| line.starts_with("COPY "));
    if let Some((_, column)) = copying.and_then(|line| line.split_once(", column ")) {
        message = format!("column `{column}`: {message}");
    }
    let error = Error::new(kind, message).help(remedy);
    if matches!(code, "23505" | "23P01") { error.among_rows() } else { error }
}

/// Turns `Key (id, region)=(7, eu) already exists.` into `id=7, region=eu`, unless a comma makes that ambiguous.
fn clashing_key(detail: &str) -> Option<String> {
    let (names, values) = detail.get(detail.find('(')? + 1..detail.rfind(')')?)?.split_once(")=(")?;
    let (names, values): (Vec<_>, Vec<_>) = (names.split(", ").collect(), values.split(", ").collect());
    let pairs = names.iter().zip(&values).map(|(name, value)| format!("{}={value}", name.trim_matches('"')));
    (names.len() == values.len()).then(|| printable(&join(", ", pairs)).into_owned())
}
