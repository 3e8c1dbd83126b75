//! The HTTP client. Sinks share one, so that a pipeline of many tables does not keep an idle connection for each.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

use deltatap_core::{Context, Error, Result};
use deltatap_net::{SetupError, http_client_builder};
use reqwest::{
    Client, StatusCode,
    redirect::{Attempt, Policy},
};

const MAX_REDIRECTS: usize = 5;

/// One client for each `tls.ca_file`, which is the only setting that a client depends on.
static CLIENTS: Mutex<BTreeMap<Option<PathBuf>, Weak<Client>>> = Mutex::new(BTreeMap::new());

pub(crate) fn shared(context: &Context) -> Result<Arc<Client>> {
    let mut clients = CLIENTS.lock().expect("no holder panics");
    if let Some(client) = clients.get(&context.ca_file).and_then(Weak::upgrade) {
        return Ok(client);
    }
    let policy = Policy::custom(|attempt| if may_follow(&attempt) { attempt.follow() } else { attempt.stop() });
    let client = http_client_builder(context.ca_file.as_deref())
        .and_then(|builder| builder.redirect(policy).build().map_err(SetupError::from))
        .map_err(|cause| Error::config("cannot set up TLS").caused_by(cause).help("check `tls.ca_file`"))?;
    let client = Arc::new(client);
    clients.insert(context.ca_file.clone(), Arc::downgrade(&client));
    Ok(client)
}

/// Follows only a 307 or 308 to the same origin. Another status would turn the request into a GET and drop the rows.
/// Another origin would be given the rows and the secrets.
fn may_follow(attempt: &Attempt<'_>) -> bool {
    matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
        && attempt.previous().len() <= MAX_REDIRECTS
        && attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin())
}
