//! Keeps the table shared and changing, for someone who has no share of their own yet.

use std::{path::Path, time::Duration};

use deltatap_core::Result;
use deltatap_server::Server;
use deltatap_synth::Orders;
use tempfile::TempPath;

use super::setup::{LARGEST_EDIT, TABLE, failed};
use crate::commands::output::{create, print};

const PROFILE: &str = "config.share";
const COMMIT_PAUSE: Duration = Duration::from_secs(2);
/// The demo ends after an hour of commits, because nothing vacuums the table and it must not grow for ever.
const COMMITS: usize = 1_800;

pub(super) async fn run(mut orders: Orders, server: Server) -> Result<()> {
    create(Path::new(PROFILE), &server.profile(), true).map_err(|error| error.help("run this in an empty folder"))?;
    let _removed_at_the_end = TempPath::try_from_path(PROFILE).map_err(failed)?;
    print(format!(
        "Sharing a table of orders that changes every {COMMIT_PAUSE:?}, for an hour or until Ctrl-C. \
         In another terminal, in this folder:\n\n  \
         deltatap read {PROFILE}#{TABLE} --limit 5\n  \
         deltatap init {PROFILE}#{TABLE} --to console"
    ))?;
    for _ in 0..COMMITS {
        tokio::time::sleep(COMMIT_PAUSE).await;
        orders.random_edit(LARGEST_EDIT).map_err(failed)?;
    }
    print("The hour is over.")
}
