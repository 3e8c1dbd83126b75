//! A progress bar for each snapshot that is loading.

use deltatap_runtime::{Phase, Stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::logging::BARS;

const WITH_TOTAL: &str = "{prefix} {wide_bar} {human_pos}/{human_len} rows, {eta} left";
const WITHOUT_TOTAL: &str = "{prefix} {spinner} {human_pos} rows in {elapsed}";

/// Shows a bar while `stream` loads a snapshot. The future never ends, and dropping it clears the bar.
pub(super) async fn show(stream: &Stream) -> std::convert::Infallible {
    let mut status = stream.status.subscribe();
    let mut bar = None;
    while !BARS.is_hidden() && status.changed().await.is_ok() {
        match status.borrow().phase {
            Phase::Loading { read, total } => bar.get_or_insert_with(|| new_bar(stream, total)).set_position(read),
            _ => bar = None,
        }
    }
    std::future::pending().await
}

fn new_bar(stream: &Stream, total: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template(if total.is_some() { WITH_TOTAL } else { WITHOUT_TOTAL });
    let bar = BARS.add(total.map_or_else(ProgressBar::no_length, ProgressBar::new));
    bar.with_style(style.expect("the templates are valid"))
        .with_prefix(stream.id.to_string())
        .with_finish(ProgressFinish::AndClear)
}
