//! Decides whether the process is doing its work, for `/readyz` and `/readyz/any`.

use deltatap_runtime::{Phase, metrics::Report};

#[derive(Clone, Copy)]
pub(super) enum ReadyWhen {
    EveryStream,
    /// One broken table among many must not hold up a rolling update. A mistake that breaks them all should.
    AnyStream,
}

/// Why the process is not ready, sorted, a line for each stream. Empty if it is ready.
pub(super) fn reasons(reports: &[Report], ready_when: ReadyWhen) -> Vec<String> {
    let flows = |report: &Report| matches!(report.status.phase, Phase::Loading { .. } | Phase::Following);
    if matches!(ready_when, ReadyWhen::AnyStream) && reports.iter().any(flows) {
        return Vec::new();
    }
    let mut reasons: Vec<_> = reports.iter().filter_map(reason).collect();
    reasons.sort();
    reasons
}

fn reason(Report { id, status, .. }: &Report) -> Option<String> {
    let cause = status.last_fault.as_ref().and_then(|fault| fault.message.lines().next());
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    let line = format!("{id} {}{cause}", status.phase.name());
    matches!(status.phase, Phase::Starting | Phase::Retrying | Phase::Failed)
        .then(|| line.replace(char::is_control, " "))
}

#[cfg(test)]
mod tests {
    use deltatap_core::StreamId;

    use super::*;

    /// The answers for `EveryStream` and for `AnyStream`.
    fn is_ready(phases: &[Phase]) -> [bool; 2] {
        let report = |phase: &Phase| {
            let id = StreamId { pipeline: "p".into(), sink: "s".into(), table: "t".into() };
            let mut report = Report::of_status(id, Default::default());
            report.status.phase = *phase;
            report
        };
        let reports: Vec<_> = phases.iter().map(report).collect();
        [ReadyWhen::EveryStream, ReadyWhen::AnyStream].map(|ready_when| reasons(&reports, ready_when).is_empty())
    }

    #[test]
    fn a_stream_that_moved_counts_neither_for_nor_against() {
        assert_eq!(is_ready(&[]), [true, true]);
        assert_eq!(is_ready(&[Phase::Replaced, Phase::Loading { read: 0, total: None }]), [true, true]);
        for broken in [Phase::Starting, Phase::Retrying, Phase::Failed] {
            assert_eq!(is_ready(&[Phase::Following, broken]), [false, true]);
            assert_eq!(is_ready(&[Phase::Replaced, broken]), [false, false]);
        }
    }
}
