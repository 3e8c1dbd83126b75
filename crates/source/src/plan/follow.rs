//! The three ways to learn what changed in a table, as the `follow` option chooses them.

use super::watermark::Watermark;

#[derive(Clone)]
pub(crate) enum Follow {
    /// Read each commit from the table's history.
    Changes,
    /// Read the whole table again whenever it has changed.
    Snapshots,
    /// Read the latest snapshot's recent rows.
    Watermark(Watermark),
}

impl Follow {
    pub(super) fn reads_history(&self) -> bool {
        matches!(self, Self::Changes)
    }

    /// Whether cursors need a [trail](crate::trail). A reload gives the right rows whatever became of the history.
    pub(super) fn keeps_a_trail(&self) -> bool {
        !matches!(self, Self::Snapshots)
    }
}
