//! Throughput as inline SVG, which the style sheet sizes and colours.

use super::history::{INTERVAL, SAMPLES, Samples};

const HEIGHT: u64 = 100;
/// No bar is lower than this, so that a few rows can still be seen beside a first load.
const LOWEST_BAR: u64 = 4;

/// One bar for each interval that had rows, scaled to the highest.
pub(super) fn bars(samples: &Samples) -> String {
    let bar = |(index, rows): (usize, &u64)| {
        let height = (rows * HEIGHT / highest(samples)).max(LOWEST_BAR);
        format!("M{index} {HEIGHT}v-{height}h.8v{height}z")
    };
    let path: String = samples.iter().enumerate().filter(|(_, rows)| **rows > 0).map(bar).collect();
    let title = format!("Peak: {} rows a second", peak(samples));
    format!(
        r#"<svg role="img" viewBox="0 0 {SAMPLES} {HEIGHT}" preserveAspectRatio="none">
<title>{title}</title><path d="{path}"/></svg>"#
    )
}

/// The rate of the busiest interval, in rows a second.
pub(super) fn peak(samples: &Samples) -> String {
    match highest(samples) as f64 / INTERVAL.as_secs_f64() {
        0.0 => "0".into(),
        rate @ ..10.0 => format!("{rate:.1}"),
        rate => indicatif::HumanCount(rate.round() as u64).to_string(),
    }
}

fn highest(samples: &Samples) -> u64 {
    samples.iter().copied().max().unwrap_or_default()
}
