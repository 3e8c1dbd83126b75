//! Finds a size of batch that the sink can commit in time.
//!
//! When a sink says that a batch was too large, the next is half of it. Every few commits the limit doubles, so a
//! stream gets its speed back once the link is well again.

/// A limit that overshoots costs one failed batch, so most batches should be of a size that is known to work.
const COMMITS_BEFORE_GROWING: u32 = 8;

/// The size of what one commit holds.
#[derive(Debug, Clone, Copy)]
pub(super) enum Size {
    /// A whole part of a plan, by the bytes of its source files.
    Part(u64),
    /// A slice of a part, by its rows.
    Slice(u64),
}

#[derive(Debug)]
pub(crate) struct Sizing {
    part_bytes: u64,
    slice_rows: u64,
    under_way: Option<Size>,
    /// Commits since the limits last changed.
    commits: u32,
}

impl Default for Sizing {
    fn default() -> Self {
        Self { part_bytes: u64::MAX, slice_rows: u64::MAX, under_way: None, commits: 0 }
    }
}

impl Sizing {
    /// The most bytes to plan into one part.
    pub(crate) fn part_bytes(&self) -> u64 {
        self.part_bytes
    }

    /// The most rows to put into one slice.
    pub(super) fn slice_rows(&self) -> u64 {
        self.slice_rows
    }

    /// Notes the size of the commit that is being tried, in case it turns out to be too large.
    pub(super) fn trying(&mut self, size: Size) {
        self.under_way = Some(size);
    }

    pub(super) fn committed(&mut self) {
        self.under_way = None;
        self.commits += 1;
        if self.commits == COMMITS_BEFORE_GROWING {
            self.commits = 0;
            self.part_bytes = self.part_bytes.saturating_mul(2);
            self.slice_rows = self.slice_rows.saturating_mul(2);
        }
    }

    /// Limits batches to half of the one under way. Returns false if they were limited to that already, which means
    /// that this batch cannot be cut: it is a single version, file or row.
    pub(crate) fn shrink(&mut self) -> bool {
        self.commits = 0;
        let (limit, failed) = match self.under_way.take() {
            None | Some(Size::Part(0) | Size::Slice(0)) => return false,
            Some(Size::Part(bytes)) => (&mut self.part_bytes, bytes),
            Some(Size::Slice(rows)) => (&mut self.slice_rows, rows),
        };
        let half = (failed / 2).max(1);
        let is_lower = half < *limit;
        *limit = half.min(*limit);
        is_lower
    }
}
