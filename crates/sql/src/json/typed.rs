//! Reads JSON as a given type, as `from_json` does. A value that does not suit its type becomes null.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use deltatap_core::{Error, Result};

use super::{
    document::{Document, Json, Kind, Leniency},
    variant,
    write::compact,
};
use crate::{
    cast::convert,
    datum::{Datum, constant_of},
    decimal::Wide,
    expr::Expr,
    outcome::fit,
    time::{SECOND, date_of, pattern::Pattern, pattern_parser::PatternParser, text, zones::Zone},
    types::Type,
};

/// The patterns that `to_json` writes times in.
pub(crate) struct Formats {
    pub(super) date: Pattern,
    pub(super) timestamp: Pattern,
    pub(super) timestamp_ntz: Pattern,
}

/// The patterns that `from_json` reads times in. Without one, it reads what `CAST` does.
pub(crate) struct Parsers {
    date: Option<PatternParser>,
    timestamp: Option<PatternParser>,
    timestamp_ntz: Option<PatternParser>,
}

/// The patterns for dates, timestamps and timestamps without a zone, from a map of options.
fn patterns(options: Option<&Expr>) -> Result<[Option<String>; 3]> {
    const NAMES: [&str; 3] = ["dateFormat", "timestampFormat", "timestampNTZFormat"];
    let mut patterns = [None, None, None];
    let Some(options) = options else { return Ok(patterns) };
    let unsupported = || Error::config(format!("its options must be a fixed map with the keys {}", NAMES.join(", ")));
    let entries = constant_of(options).filter(|_| *options.ty() == Type::map(Type::String, Type::String));
    for entry in entries.ok_or_else(unsupported)?.items() {
        let [Datum::Text(name), Datum::Text(pattern)] = entry.items() else { return Err(unsupported()) };
        let index = NAMES.iter().position(|known| known.eq_ignore_ascii_case(name)).ok_or_else(unsupported)?;
        patterns[index] = Some(pattern.to_string());
    }
    Ok(patterns)
}

impl Formats {
    pub(crate) fn new(options: Option<&Expr>) -> Result<Self> {
        let [date, timestamp, timestamp_ntz] = patterns(options)?;
        let pattern = |given: Option<String>, default| Pattern::parse(given.as_deref().unwrap_or(default));
        Ok(Self {
            date: pattern(date, "yyyy-MM-dd")?,
            timestamp: pattern(timestamp, "yyyy-MM-dd'T'HH:mm:ss.SSSXXX")?,
            timestamp_ntz: pattern(timestamp_ntz, "yyyy-MM-dd'T'HH:mm:ss.SSS")?,
        })
    }
}

impl Parsers {
    pub(crate) fn new(options: Option<&Expr>) -> Result<Self> {
        let [date, timestamp, timestamp_ntz] = patterns(options)?.map(|it| it.as_deref().map(PatternParser::new));
        Ok(Self {
            date: date.transpose()?,
            timestamp: timestamp.transpose()?,
            timestamp_ntz: timestamp_ntz.transpose()?,
        })
    }

    /// Text that is no JSON gives a struct whose fields are all null.
    pub(crate) fn read<'a>(&self, text: &'a str, ty: &Type) -> Datum<'a> {
        if text.bytes().all(|byte| b" \t\r\n".contains(&byte)) {
            return Datum::Null;
        }
        let value = Document::parse(text, Leniency::TYPED).and_then(|document| match (document.root(), ty) {
            (root, _) if root.kind() == Kind::Null && *ty != Type::Variant => None,
            (root, Type::Array(element)) if root.kind() == Kind::Object && matches!(**element, Type::Struct(_)) => {
                Some(Datum::Items(vec![self.value(root, element)?]))
            }
            (root, _) => self.value(root, ty),
        });
        match (value, ty) {
            (None, Type::Struct(fields)) => Datum::Items(vec![Datum::Null; fields.len()]),
            (value, _) => value.unwrap_or_default(),
        }
    }

    /// `None` if the value does not suit. That makes an array or a map around it unsuitable too, but not a struct.
    fn value<'a>(&self, json: Json<'a, '_>, ty: &Type) -> Option<Datum<'a>> {
        Some(match (json.kind(), ty) {
            (_, Type::Variant) => variant::from_json(json).ok()?,
            (Kind::Null, _) => Datum::Null,
            (Kind::Text, Type::String) => Datum::Text(json.text()),
            (_, Type::String) => Datum::Text(compact(json)),
            (Kind::Text, _) => self.text(&json.text(), ty)?,
            (Kind::Boolean, Type::Boolean) => Datum::Boolean(json.source() == "true"),
            // Jackson also reads an unsigned byte.
            (Kind::Integer, Type::Byte) => {
                Datum::Integer(json.source().parse().ok().filter(|it| (-128..256).contains(it))?)
            }
            (Kind::Integer, _) if ty.is_integral() => {
                Datum::Integer(fit(json.source().parse::<i64>().ok()?, ty.bits()).ok()?)
            }
            (Kind::Integer, Type::Timestamp) => Datum::Integer(json.source().parse::<i64>().ok()?.wrapping_mul(SECOND)),
            (Kind::Integer, _) if ty.is_floating() && json.source() == "-0" => Datum::Double(0.0),
            (Kind::Integer | Kind::Float, Type::Double) => Datum::Double(json.double()),
            (Kind::Integer | Kind::Float, Type::Float) => Datum::Double(json.source().parse::<f32>().ok()?.into()),
            (Kind::Integer | Kind::Float, Type::Decimal(..)) => {
                Datum::Decimal(Wide::parse(json.source())?.to(ty).ok()?)
            }
            (Kind::Array, Type::Array(element)) => {
                Datum::Items(json.elements().map(|it| self.value(it, element)).collect::<Option<_>>()?)
            }
            (Kind::Object, Type::Map(_, value)) => {
                let entry = |(key, json)| Some(Datum::Items(vec![Datum::Text(key), self.value(json, value)?]));
                Datum::Items(json.fields().map(entry).collect::<Option<_>>()?)
            }
            (Kind::Object, Type::Struct(fields)) => {
                let mut values = vec![Datum::Null; fields.len()];
                for (key, json) in json.fields() {
                    if let Some(index) = fields.iter().rposition(|(name, _)| *name == key)
                        && let Some(value) = self.value(json, &fields[index].1)
                    {
                        values[index] = value;
                    }
                }
                Datum::Items(values)
            }
            _ => return None,
        })
    }

    fn text(&self, text: &str, ty: &Type) -> Option<Datum<'static>> {
        const BASE64: GeneralPurpose = GeneralPurpose::new(
            &alphabet::STANDARD,
            GeneralPurposeConfig::new()
                .with_decode_padding_mode(DecodePaddingMode::RequireCanonical)
                .with_decode_allow_trailing_bits(true),
        );
        let number = match ty {
            Type::Binary => {
                return Some(Datum::Binary(
                    BASE64.decode(String::from_iter(text.split_ascii_whitespace())).ok()?.into(),
                ));
            }
            Type::Float | Type::Double => {
                let is_known = ["NaN", "Infinity", "+Infinity", "-Infinity", "+INF", "-INF"].contains(&text);
                return text.parse().ok().filter(|_| is_known).map(Datum::Double);
            }
            Type::Decimal(..) => return Wide::parse(&text.replace(',', ""))?.to(ty).ok().map(Datum::Decimal),
            Type::Date if let Some(parser) = &self.date => date_of(parser.parse(text)?.local),
            // Old versions of Spark wrote a date as its number of days.
            Type::Date => text::parse_date(text).or_else(|| text.parse::<i32>().ok().map(i64::from))?,
            Type::Timestamp if let Some(parser) = &self.timestamp => {
                let parsed = parser.parse(text)?;
                parsed.zone.unwrap_or(Zone::UTC).to_instant(parsed.local)?
            }
            Type::Timestamp => text::parse_timestamp(text)?,
            Type::TimestampNtz if let Some(parser) = &self.timestamp_ntz => {
                parser.parse(text).filter(|parsed| parsed.zone.is_none())?.local
            }
            Type::TimestampNtz => text::parse_local(text).filter(|_| !text::has_zone(text))?,
            _ if ty.is_interval() => convert(Datum::text(text), &Type::String, ty, false).ok()?.as_integer()?,
            _ => return None,
        };
        Some(Datum::Integer(number))
    }
}
