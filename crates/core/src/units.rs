//! Durations, sizes and times, as people type them.

use std::{borrow::Cow, fmt, marker::PhantomData, str::FromStr, time::Duration};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};

/// A duration above zero, such as `10s`, `0.1s`, `30 seconds` or `1h 30m`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Interval(pub Duration);

/// A number of bytes, such as `512MB` or `1.5 GiB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

/// An ISO 8601 date or time. It is in UTC unless it names an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub DateTime<Utc>);

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Lower case also keeps `5M` from meaning five months.
        match humantime::parse_duration(&text.trim().to_lowercase()) {
            Ok(duration) if !duration.is_zero() => Ok(Self(duration)),
            _ => Err("expected a duration above zero with its unit, such as `10s`, `0.1s` or `5 minutes`".into()),
        }
    }
}

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let scale: Option<u64> = match unit.strip_suffix('b').unwrap_or(unit) {
            "" => Some(1),
            "k" => Some(1_000),
            "m" => Some(1_000_000),
            "g" => Some(1_000_000_000),
            "ki" => Some(1 << 10),
            "mi" => Some(1 << 20),
            "gi" => Some(1 << 30),
            _ => None,
        };
        match (number.trim().parse::<f64>(), scale) {
            (Ok(number), Some(scale)) if number * scale as f64 >= 1.0 => Ok(Self((number * scale as f64) as u64)),
            _ => Err("expected a size such as `512MB` or `2GiB`".into()),
        }
    }
}

impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_uppercase().replacen(' ', "T", 1);
        let zoneless = text.trim_end_matches('Z').trim_end_matches("UTC").trim_end();
        let parsed = text.parse::<DateTime<Utc>>().ok().or_else(|| {
            let time = zoneless.parse::<NaiveDateTime>();
            let minute = || NaiveDateTime::parse_from_str(zoneless, "%Y-%m-%dT%H:%M");
            let day = || zoneless.parse::<NaiveDate>().map(|day| day.and_time(NaiveTime::MIN));
            time.or_else(|_| minute()).or_else(|_| day()).ok().map(|time| time.and_utc())
        });
        // `01-02-03` parses as the year 1, but was not meant that way.
        let starts_with_year = text.split('-').next().is_some_and(|year| year.len() == 4);
        parsed.filter(|_| starts_with_year).map(Self).ok_or_else(|| {
            "expected a date or time with the year first, such as `2026-01-31` or `2026-01-31T08:00:00Z`".into()
        })
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

struct Parse<T>(PhantomData<T>);

impl<T: FromStr<Err = String>> de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! typed_as_text {
    ($($name:ident: $example:literal),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Parse(PhantomData))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "examples": [$example]})
            }
        }
    )*};
}

typed_as_text!(Interval: "10s", ByteSize: "128MB", Timestamp: "2026-01-31T00:00:00Z");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_take_any_spelling_of_it() {
        for (text, millis) in [("0.1s", 100), ("30 seconds", 30_000), ("5M", 300_000), ("1h 30m", 5_400_000)] {
            assert_eq!(text.parse(), Ok(Interval(Duration::from_millis(millis))), "{text}");
        }
        for text in ["10", "0s", "-1s", "soon"] {
            assert!(text.parse::<Interval>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_decimal_unless_they_say_binary() {
        for (text, bytes) in [("512MB", 512_000_000), ("1.5 GiB", 3 << 29), ("64k", 64_000), ("100", 100)] {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)), "{text}");
        }
        assert!("12 parsecs".parse::<ByteSize>().is_err());
    }

    #[test]
    fn times_are_utc_unless_they_name_an_offset() {
        for text in [
            "2026-01-31",
            "2026-01-31 00:00",
            "2026-01-31T00:00Z",
            "2026-01-31 00:00:00.000",
            "2026-01-31t00:00:00z",
            "2026-01-31 00:00:00 UTC",
            "2026-01-31T01:00:00+01:00",
        ] {
            assert_eq!(text.parse::<Timestamp>().unwrap().to_string(), "2026-01-31T00:00:00Z", "{text}");
        }
        for ambiguous in ["01/02/2026", "01-02-03", "1769817600"] {
            assert!(ambiguous.parse::<Timestamp>().is_err(), "{ambiguous}");
        }
    }
}
