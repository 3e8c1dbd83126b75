//! The promises that every sink keeps, as tests. Implement [`Rig`] and call [`conformance!`](crate::conformance).
//!
//! Most run the real runtime over a scripted table, in each mode that the sink has, and judge only by what a reader of
//! the target sees. A sink that holds no position may repeat rows, but may lose none.

mod faults;
mod harness;
pub mod promises;
mod script;

use std::sync::Arc;

use deltatap_core::{Mode, Sink};

/// A sink and a reader of its target. The rows have an `id` (a 64-bit integer) and a `value` (text), and a mirror's
/// key is `id`.
pub trait Rig: Sized + Sync {
    /// Sets up a new, empty target.
    fn start() -> impl Future<Output = Self>;

    /// The sink, built afresh as a new process would.
    fn sink(&self) -> Arc<dyn Sink>;

    /// The `id` and `value` of every row that another program finds in the target, in any order. There are none if
    /// the target does not exist yet.
    fn visible(&self, mode: Mode) -> impl Future<Output = Vec<(i64, String)>>;
}

/// Declares a module with one test for each promise: `conformance!(postgres, PostgresRig, #[ignore = "..."]);`
#[macro_export]
macro_rules! conformance {
    ($module:ident, $rig:ty $(, #[$attribute:meta])?) => {
        $crate::conformance!(@tests $module, $rig, [$(#[$attribute])?],
            a_crash_before_a_commit_loses_and_repeats_nothing
            a_crash_while_rows_are_read_loses_and_repeats_nothing
            a_crash_during_a_commit_loses_and_repeats_nothing
            a_crash_after_a_commit_loses_and_repeats_nothing
            a_lost_reply_loses_and_repeats_nothing
            a_paused_process_does_not_block_the_next
            a_lost_checkpoint_loses_and_repeats_nothing
            a_replaced_writer_adds_nothing
            a_commit_from_the_wrong_position_adds_nothing
            looking_writes_nothing_and_fences_nobody
            a_renamed_stream_is_refused_until_it_adopts_its_progress
            a_reset_stream_starts_again
        );
    };
    (@tests $module:ident, $rig:ty, $attributes:tt, $($promise:ident)*) => {
        mod $module {
            use super::*;
            $($crate::conformance!(@test $promise, $rig, $attributes);)*
        }
    };
    (@test $promise:ident, $rig:ty, [$($attribute:tt)*]) => {
        #[tokio::test(flavor = "multi_thread")]
        $($attribute)*
        async fn $promise() {
            $crate::conformance::promises::$promise::<$rig>().await;
        }
    };
}
