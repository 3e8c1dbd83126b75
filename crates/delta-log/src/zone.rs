//! The time zone of an engine that writes a table.

use std::fmt;

use arrow::array::timezone::Tz;
use chrono::{NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone};
use deltatap_core::{Error, Result};

/// The default is UTC.
#[derive(Debug, Clone, Copy, Default)]
pub struct WriterZone(Option<Tz>);

impl WriterZone {
    /// Takes `Europe/Paris` or `+01:00`, and Java's `GMT+1`.
    pub fn parse(name: &str) -> Result<Self> {
        let name = name.trim();
        if ["UTC", "Etc/UTC", "GMT", "UT", "Z"].iter().any(|utc| utc.eq_ignore_ascii_case(name)) {
            return Ok(Self(None));
        }
        let offset = ["UTC", "GMT", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let zone = match offset.split_at_checked(1) {
            Some((sign @ ("+" | "-"), digits)) => {
                let (hours, minutes) = digits.split_once(':').unwrap_or((digits, ""));
                format!("{sign}{hours:0>2}{minutes}").parse()
            }
            _ => name.parse(),
        };
        zone.map(|zone| Self(Some(zone))).map_err(|_| {
            Error::config(format!("`{name}` is not a time zone"))
                .help("write a name such as `America/New_York`, or an offset such as `+02:00`")
        })
    }

    pub fn is_utc(self) -> bool {
        self.0.is_none()
    }

    /// The time in UTC at which clocks in this zone showed `local`. As in Spark, a time that came twice is taken as the
    /// earlier one. A time that the clocks skipped gets the offset from before the change.
    pub(crate) fn to_utc(self, local: NaiveDateTime) -> Option<NaiveDateTime> {
        let Some(zone) = self.0 else { return Some(local) };
        let offset = match zone.offset_from_local_datetime(&local).earliest() {
            Some(offset) => offset,
            None => zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1))?),
        };
        local.checked_sub_offset(offset.fix())
    }

    /// The zone's offset in seconds outside summer time, as it was when Spark drew up its tables for the legacy calendar.
    pub(crate) fn standard_offset(self) -> i32 {
        let Some(zone) = self.0 else { return 0 };
        let in_month = |month| {
            let day = NaiveDate::from_ymd_opt(2022, month, 15).expect("every month has this day");
            zone.offset_from_utc_datetime(&day.and_time(NaiveTime::MIN)).fix().local_minus_utc()
        };
        in_month(1).min(in_month(7))
    }
}

impl fmt::Display for WriterZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(zone) => zone.fmt(f),
            None => f.write_str("UTC"),
        }
    }
}

impl PartialEq for WriterZone {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_times_are_read_as_spark_reads_them() {
        for (zone, local, utc) in [
            ("America/New_York", "2026-01-01T00:00:00", "2026-01-01 05:00:00"),
            ("America/New_York", "2026-03-08T02:30:00", "2026-03-08 07:30:00"),
            ("America/New_York", "2026-11-01T01:30:00", "2026-11-01 05:30:00"),
            ("GMT+8", "2026-01-01T08:00:00", "2026-01-01 00:00:00"),
            ("-03:30", "2026-01-01T00:00:00", "2026-01-01 03:30:00"),
        ] {
            let found = WriterZone::parse(zone).unwrap().to_utc(local.parse().unwrap()).unwrap();
            assert_eq!(found.to_string(), utc, "{zone} {local}");
        }
        assert!(WriterZone::parse("New York").is_err());
    }
}
