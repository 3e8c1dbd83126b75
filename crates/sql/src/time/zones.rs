//! Time zones, by the names that Java takes.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;

use super::{Civil, DAY, HOUR, MINUTE, SECOND, date_of, weekday};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Zone {
    /// Microseconds ahead of UTC.
    Fixed(i64),
    Region(Tz),
}

/// The old three-letter names that Java still knows.
const SHORT_NAMES: &str = "ACT=Australia/Darwin AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires \
    ART=Africa/Cairo AST=America/Anchorage BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare \
    CNT=America/St_Johns CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris EST=-05:00 \
    HST=-10:00 IET=America/Indiana/Indianapolis IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia MST=-07:00 \
    NET=Asia/Yerevan NST=Pacific/Auckland PLT=Asia/Karachi PNT=America/Phoenix PRT=America/Puerto_Rico \
    PST=America/Los_Angeles SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh";

impl Zone {
    pub(crate) const UTC: Self = Self::Fixed(0);

    pub(crate) fn parse(name: &str) -> Option<Self> {
        let offset = ["UTC", "GMT", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        if name == "Z" || offset.is_empty() && !name.is_empty() {
            return Some(Self::UTC);
        }
        if offset.starts_with(['+', '-']) {
            return parse_offset(offset).map(Self::Fixed);
        }
        let meaning = |entry: &'static str| entry.strip_prefix(name)?.strip_prefix('=');
        match (name.len() == 3).then(|| SHORT_NAMES.split(' ').find_map(meaning)).flatten() {
            Some(full_name) => Self::parse(full_name),
            None => name.parse().ok().map(Self::Region),
        }
    }

    /// How far the zone's clocks are ahead of UTC at an instant.
    pub(crate) fn offset_at(self, instant: i64) -> i64 {
        match self {
            Self::Fixed(offset) => offset,
            Self::Region(region) => {
                let time = DateTime::from_timestamp_micros(within_known_years(instant)).expect("the year is in range");
                i64::from(region.offset_from_utc_datetime(&time.naive_utc()).fix().local_minus_utc()) * SECOND
            }
        }
    }

    pub(crate) fn to_local(self, instant: i64) -> Option<i64> {
        instant.checked_add(self.offset_at(instant))
    }

    /// A time that happens twice is taken for the first. A time that is skipped is read with the offset from before.
    pub(crate) fn to_instant(self, local: i64) -> Option<i64> {
        let before = self.offset_at(local.saturating_sub(DAY));
        let after = self.offset_at(local.saturating_add(DAY));
        let applies = |offset: &i64| self.offset_at(local.saturating_sub(*offset)) == *offset;
        local.checked_sub([before, after].into_iter().find(applies).unwrap_or(before))
    }
}

/// chrono-tz lists changes of the clocks only up to 2099, while Java repeats the last rule for ever. So a later instant
/// is moved to a listed year that has the same calendar.
fn within_known_years(instant: i64) -> i64 {
    const YEAR_1000: i64 = -354_285 * DAY;
    const YEAR_2099: i64 = 47_117 * DAY;
    if instant < YEAR_2099 {
        return instant.max(YEAR_1000);
    }
    let first_day = |year| Civil { year, month: 1, day: 1 }.days().unwrap_or_default();
    let calendar = |year| (weekday(first_day(year)), first_day(year + 1) - first_day(year));
    let year = Civil::of(date_of(instant)).year;
    let alike = (2070..2099).rfind(|other| calendar(*other) == calendar(year)).unwrap_or(2098);
    instant - (first_day(year) - first_day(alike)) * DAY
}

/// `+1`, `-08`, `+0530`, `+5:30` or `+05:30:15`.
fn parse_offset(text: &str) -> Option<i64> {
    let digits = &text[1..];
    let parts: Vec<&str> = match digits.len() {
        _ if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') => return None,
        _ if digits.contains(':') => digits.split(':').collect(),
        1 => vec![digits],
        2 | 4 | 6 => (0..digits.len()).step_by(2).map(|at| &digits[at..at + 2]).collect(),
        _ => return None,
    };
    let is_short_too_early = parts.len() == 3 && parts[1..].iter().any(|part| part.len() != 2);
    if parts.len() > 3 || is_short_too_early || parts.iter().any(|part| part.len() > 2) {
        return None;
    }
    let mut offset = 0;
    for (part, unit) in parts.iter().zip([HOUR, MINUTE, SECOND]) {
        offset += part.parse::<i64>().ok().filter(|number| *number < 60)? * unit;
    }
    (offset <= 18 * HOUR).then_some(if text.starts_with('-') { -offset } else { offset })
}
