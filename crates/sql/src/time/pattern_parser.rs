//! Reads a time by one of Spark's date patterns. The whole text must match, and must name a time that exists.

use chrono::Datelike;
use deltatap_core::{Error, Result};

use super::{
    Civil, HOUR, MINUTE, SECOND, in_cycle,
    pattern::{MONTHS, Pattern, Piece},
    text::{take, take_fraction},
    timestamp_at,
    zones::Zone,
};

#[derive(Debug, Clone)]
pub(crate) struct PatternParser(Pattern);

/// What a text has said so far.
#[derive(Clone, Default)]
struct Fields {
    /// Each pattern letter that has been read, with its number.
    numbers: Vec<(char, i64)>,
    zone: Option<Zone>,
}

/// A time on a clock, and the zone of that clock.
pub(crate) struct Parsed {
    pub(crate) local: i64,
    pub(crate) zone: Option<Zone>,
}

impl PatternParser {
    pub(crate) fn new(text: &str) -> Result<Self> {
        let pattern = Pattern::parse(text)?;
        // Spark does not parse with the first four. The others depend on Java's tables of names.
        if pattern.has("EFQqGzO") || text.contains("ZZZZ") && !text.contains("ZZZZZ") {
            return Err(Error::config(format!("the date pattern '{text}' can only write a time, and not read one"))
                .help("leave out the weekday, quarter, era and zone name, and cut them from the text with `substr`"));
        }
        Ok(Self(pattern))
    }

    pub(crate) fn parse(&self, mut text: &str) -> Option<Parsed> {
        let mut fields = Fields::default();
        fields.read(&self.0.0, &mut text)?;
        text.is_empty().then_some(())?;
        Some(Parsed { local: timestamp_at(fields.date()?, fields.time()?).ok()?, zone: fields.zone })
    }
}

/// The least and the most digits of a field that is a number.
fn widths(piece: &Piece) -> Option<(usize, usize)> {
    match *piece {
        Piece::Field('y', 2) => Some((2, 2)),
        Piece::Field('y', count) => Some((count, 19)),
        Piece::Field('D', count @ 2..) => Some((count, 3)),
        Piece::Field('M' | 'L' | 'D' | 'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's', 1) => Some((1, 19)),
        Piece::Field('M' | 'L' | 'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's', 2) => Some((2, 2)),
        _ => None,
    }
}

impl Fields {
    fn read(&mut self, pieces: &[Piece], text: &mut &str) -> Option<()> {
        for (index, piece) in pieces.iter().enumerate() {
            match piece {
                Piece::Literal(letter) => *text = text.strip_prefix(|it: char| it.eq_ignore_ascii_case(letter))?,
                Piece::Optional(inner) => {
                    let mut attempt = self.clone();
                    let mut rest = *text;
                    if attempt.read(inner, &mut rest).is_some() {
                        *self = attempt;
                        *text = rest;
                    }
                }
                Piece::Field(letter, count) if let Some(widths) = widths(piece) => {
                    // In `yyyyMMdd`, the year must leave four digits for the fields after it.
                    let fixed =
                        pieces[index + 1..].iter().map_while(|it| self::widths(it).filter(|(min, max)| min == max));
                    let number = read_number(text, *letter, widths, fixed.map(|(width, _)| width).sum())?;
                    self.set(*letter, if (*letter, *count) == ('y', 2) { 2000 + number } else { number })?;
                }
                Piece::Field(letter, count) => self.read_other(*letter, *count, text)?,
            }
        }
        Some(())
    }

    fn read_other(&mut self, letter: char, count: usize, text: &mut &str) -> Option<()> {
        match letter {
            'M' | 'L' => self.set('M', 1 + read_name(text, &MONTHS.map(|it| if count == 4 { it } else { &it[..3] }))?),
            'a' => self.set('a', read_name(text, &["AM", "PM"])?),
            'S' => {
                let length = text.bytes().take(count).take_while(u8::is_ascii_digit).count();
                let (mut digits, rest) = (length > 0).then(|| text.split_at(length))?;
                *text = rest;
                self.set('S', take_fraction(&mut digits))
            }
            'V' => {
                let longest =
                    text.bytes().take(40).take_while(|it| it.is_ascii_alphanumeric() || b"/_+-:".contains(it)).count();
                let known = |length| Some((length, zone_id(&text[..length])?));
                let (length, zone) = (1..=longest).rev().find_map(known)?;
                *text = &text[length..];
                self.zone = Some(zone);
                Some(())
            }
            _ => {
                self.zone = Some(read_offset(text, letter, count)?);
                Some(())
            }
        }
    }

    /// A field that comes twice must say the same both times.
    fn set(&mut self, letter: char, number: i64) -> Option<()> {
        let letter = if letter == 'L' { 'M' } else { letter };
        self.get(letter).is_none_or(|earlier| earlier == number).then(|| self.numbers.push((letter, number)))
    }

    fn get(&self, letter: char) -> Option<i64> {
        self.numbers.iter().find(|(read, _)| *read == letter).map(|(_, number)| *number)
    }

    fn date(&self) -> Option<i64> {
        let year = self.get('y').unwrap_or(1970);
        let Some(ordinal) = self.get('D') else {
            return Civil { year, month: self.get('M').unwrap_or(1), day: self.get('d').unwrap_or(1) }.days();
        };
        let days = Civil { year, month: 1, day: 1 }.days()?.checked_add(ordinal - 1)?;
        let date = Civil::of(days);
        let agrees = self.get('M').is_none_or(|it| it == date.month) && self.get('d').is_none_or(|it| it == date.day);
        (agrees && i64::from(in_cycle(days).ordinal()) == ordinal).then_some(days)
    }

    fn time(&self) -> Option<i64> {
        // `None` if the field is out of range, and `Some(None)` if the text does not have it.
        let within = |letter, low: i64, high: i64| match self.get(letter) {
            Some(number) => (low..=high).contains(&number).then_some(Some(number % (high - low + 1))),
            None => Some(None),
        };
        let agreeing = |a: Option<i64>, b: Option<i64>| a.zip(b).is_none_or(|(a, b)| a == b).then_some(a.or(b));
        let of_day = agreeing(within('H', 0, 23)?, within('k', 1, 24)?)?;
        let of_half_day = agreeing(within('K', 0, 11)?, within('h', 1, 12)?)?;
        let half = self.get('a');
        let hour = of_day.unwrap_or(of_half_day.unwrap_or(0) + 12 * half.unwrap_or(0));
        (half.is_none_or(|half| half == hour / 12) && of_half_day.is_none_or(|it| it == hour % 12)).then_some(())?;
        let minute = within('m', 0, 59)?.unwrap_or(0);
        let second = within('s', 0, 59)?.unwrap_or(0);
        Some(hour * HOUR + minute * MINUTE + second * SECOND + self.get('S').unwrap_or(0))
    }
}

fn read_number(text: &mut &str, letter: char, (least, most): (usize, usize), reserved: usize) -> Option<i64> {
    // A year of four or more letters has a plus sign exactly when it has more digits than that.
    let is_padded_year = letter == 'y' && least >= 4;
    let is_negative = letter == 'y' && least != 2 && take(text, '-');
    let has_plus = is_padded_year && !is_negative && take(text, '+');
    let available = text.bytes().take(most + reserved).take_while(u8::is_ascii_digit).count();
    let length = if least == most { least } else { available.saturating_sub(reserved).max(least) };
    let is_signed_rightly = !is_padded_year || is_negative || has_plus == (length > least);
    (length <= available && is_signed_rightly).then_some(())?;
    let (digits, rest) = text.split_at(length);
    *text = rest;
    let number: i64 = digits.parse().ok()?;
    if is_negative { (number != 0).then_some(-number) } else { Some(number) }
}

/// The index of the name that comes next, in any letter case.
fn read_name(text: &mut &str, names: &[&str]) -> Option<i64> {
    let index = names.iter().position(|name| text.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name)))?;
    *text = &text[names[index].len()..];
    Some(index as i64)
}

fn read_offset(text: &mut &str, letter: char, count: usize) -> Option<Zone> {
    let count = if letter == 'Z' && count < 4 { 2 } else { count };
    if (letter == 'X' || count == 5 && letter == 'Z') && (take(text, 'Z') || take(text, 'z')) {
        return Some(Zone::UTC);
    }
    let shapes: &[&str] = match count {
        1 => &["+0000", "+00"],
        2 => &["+0000"],
        3 => &["+00:00"],
        4 => &["+000000", "+0000"],
        _ => &["+00:00:00", "+00:00"],
    };
    let is_like = |(wanted, found): (u8, u8)| match wanted {
        b'+' => b"+-".contains(&found),
        b'0' => found.is_ascii_digit(),
        _ => found == wanted,
    };
    let shape = shapes.iter().find(|it| text.len() >= it.len() && it.bytes().zip(text.bytes()).all(is_like))?;
    let (offset, rest) = text.split_at(shape.len());
    *text = rest;
    Zone::parse(offset)
}

/// Java takes fewer spellings of a zone here than elsewhere, but in any letter case.
fn zone_id(name: &str) -> Option<Zone> {
    let offset = name.trim_start_matches(char::is_alphabetic);
    match chrono_tz::TZ_VARIANTS.iter().find(|region| region.name().eq_ignore_ascii_case(name)) {
        Some(region) => Some(Zone::Region(*region)).filter(|_| !["EST", "MST", "HST", "ROC"].contains(&region.name())),
        None if name.eq_ignore_ascii_case("Z") => Some(Zone::UTC),
        None => Zone::parse(&name.to_uppercase()).filter(|_| [6, 9].contains(&offset.len()) && offset.contains(':')),
    }
}
