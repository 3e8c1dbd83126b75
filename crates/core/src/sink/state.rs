//! What a sink reports when it is asked about a stream. The runtime decides from this where the stream resumes.

use crate::{Epoch, Position, StreamId};

/// What a sink knows of a stream and its target.
#[derive(Debug, Clone, Default)]
pub struct TargetState {
    /// The epoch of the run that last opened the stream.
    pub epoch: Epoch,
    pub position: Option<Position>,
    /// Whether the target that `position` was committed to has since been removed, even if another has its name now.
    pub target_gone: bool,
    /// What someone else has done to a mirror or a rollup since `position` was committed, such as emptying it.
    pub damage: Option<String>,
    /// Whether the target has any rows, whoever wrote them.
    pub has_rows: bool,
    /// The positions of other streams that write to the same target.
    pub others: Vec<(StreamId, Position)>,
}
