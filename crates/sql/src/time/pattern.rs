//! Spark's date patterns, such as `yyyy-MM-dd HH:mm`, and writing a time by one. Names are in American English.

use std::fmt::Write;

use chrono::Datelike;
use deltatap_core::{Error, Result};

use super::{Civil, DAY, HOUR, MINUTE, SECOND, date_of, in_cycle, weekday};

pub(crate) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(crate) const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

#[derive(Debug, Clone)]
pub(crate) struct Pattern(pub(super) Vec<Piece>);

#[derive(Debug, Clone)]
pub(super) enum Piece {
    Literal(char),
    /// A letter, and how many times it is repeated.
    Field(char, usize),
    /// What stands between `[` and `]`.
    Optional(Vec<Piece>),
}

/// How often each letter may be repeated.
fn is_valid(letter: char, count: usize) -> bool {
    match letter {
        'y' => count <= 6,
        'M' | 'L' | 'E' | 'Q' | 'q' | 'G' | 'z' => count <= 4,
        'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's' => count <= 2,
        'D' => count <= 3,
        'a' | 'F' => count == 1,
        'S' => count <= 9,
        'X' | 'x' | 'Z' => count <= 5,
        'V' => count == 2,
        'O' => count == 1 || count == 4,
        _ => false,
    }
}

impl Pattern {
    pub(crate) fn parse(pattern: &str) -> Result<Self> {
        let invalid = |reason: String| {
            Error::config(format!("the date pattern '{pattern}' {reason}"))
                .help("write it as in Spark, with other letters in single quotes: \"yyyy-MM-dd'T'HH:mm:ss\"")
        };
        // The pieces so far, of the whole pattern and of each optional part that is open.
        let mut open = vec![Vec::new()];
        let mut letters = pattern.chars().peekable();
        let mut is_quoted = false;
        while let Some(letter) = letters.next() {
            let piece = match letter {
                // Two quotes stand for one. Outside quotes, a third makes the first one open them.
                '\'' if letters.peek() == Some(&'\'') && (is_quoted || letters.clone().nth(1) != Some('\'')) => {
                    letters.next();
                    Piece::Literal('\'')
                }
                '\'' => {
                    is_quoted = !is_quoted;
                    continue;
                }
                _ if is_quoted => Piece::Literal(letter),
                '[' if open.len() < 16 => {
                    open.push(Vec::new());
                    continue;
                }
                ']' if open.len() > 1 => Piece::Optional(open.pop().unwrap_or_default()),
                _ if letter.is_ascii_alphabetic() || "[]{}#".contains(letter) => {
                    let count = 1 + std::iter::from_fn(|| letters.next_if_eq(&letter)).count();
                    if !is_valid(letter, count) {
                        return Err(invalid(format!("cannot have `{}`", letter.to_string().repeat(count))));
                    }
                    Piece::Field(letter, count)
                }
                _ => Piece::Literal(letter),
            };
            open.last_mut().expect("the whole pattern is open").push(piece);
        }
        match (open.pop(), open.is_empty() && !is_quoted) {
            (Some(pieces), true) => Ok(Self(pieces)),
            _ => Err(invalid("has a quote or a bracket that is not closed".into())),
        }
    }

    pub(super) fn has(&self, letters: &str) -> bool {
        fn any(pieces: &[Piece], letters: &str) -> bool {
            pieces.iter().any(|piece| match piece {
                Piece::Literal(_) => false,
                Piece::Field(letter, _) => letters.contains(*letter),
                Piece::Optional(inner) => any(inner, letters),
            })
        }
        any(&self.0, letters)
    }

    /// Writes a time in UTC.
    pub(crate) fn format(&self, timestamp: i64) -> String {
        let days = date_of(timestamp);
        let moment = Moment { days, date: Civil::of(days), time: timestamp.rem_euclid(DAY), has_era: self.has("G") };
        let mut text = String::with_capacity(32);
        moment.write(&self.0, &mut text);
        text
    }
}

struct Moment {
    days: i64,
    date: Civil,
    time: i64,
    /// If so, the year before 1 AD is 1 BC and not 0.
    has_era: bool,
}

impl Moment {
    fn write(&self, pieces: &[Piece], out: &mut String) {
        for piece in pieces {
            match piece {
                Piece::Literal(letter) => out.push(*letter),
                Piece::Optional(inner) => self.write(inner, out),
                Piece::Field(letter, count) => _ = self.write_field(*letter, *count, out),
            }
        }
    }

    fn write_field(&self, letter: char, count: usize, out: &mut String) -> std::fmt::Result {
        let Civil { year, month, day } = self.date;
        let hour = self.time / HOUR;
        let quarter = (month + 2) / 3;
        let name = |full: &'static str| if count == 4 { full } else { &full[..3] };
        let number = match (letter, count) {
            ('y', _) => {
                let year = if self.has_era && year < 1 { 1 - year } else { year };
                let is_too_long = count >= 4 && year >= 10_i64.pow(count as u32);
                *out += if count != 2 && year < 0 {
                    "-"
                } else if is_too_long {
                    "+"
                } else {
                    ""
                };
                if count == 2 { year.abs() % 100 } else { year.abs() }
            }
            ('M' | 'L', ..=2) => month,
            ('Q' | 'q', ..=2) => quarter,
            ('d', _) => day,
            ('D', _) => in_cycle(self.days).ordinal().into(),
            ('F', _) => (day - 1) % 7 + 1,
            ('H', _) => hour,
            ('k', _) => (hour + 23) % 24 + 1,
            ('K', _) => hour % 12,
            ('h', _) => (hour + 11) % 12 + 1,
            ('m', _) => self.time % HOUR / MINUTE,
            ('s', _) => self.time % MINUTE / SECOND,
            ('S', _) => self.time % SECOND * 1000 / 10_i64.pow(9 - count as u32),
            ('Q' | 'q', 3) => return write!(out, "Q{quarter}"),
            ('Q' | 'q', _) => return write!(out, "{} quarter", ["1st", "2nd", "3rd", "4th"][quarter as usize - 1]),
            _ => {
                return out.write_str(match (letter, count) {
                    ('M' | 'L', _) => name(MONTHS[month as usize - 1]),
                    ('E', _) => name(WEEKDAYS[weekday(self.days) as usize]),
                    ('a', _) => ["AM", "PM"][usize::from(hour >= 12)],
                    ('G', 4) => ["Before Christ", "Anno Domini"][usize::from(year > 0)],
                    ('G', _) => ["BC", "AD"][usize::from(year > 0)],
                    ('z', 4) => "Coordinated Universal Time",
                    ('z' | 'V', _) => "UTC",
                    ('O', _) | ('Z', 4) => "GMT",
                    ('X', _) | ('Z', 5) => "Z",
                    ('x', 1) => "+00",
                    ('x', 3 | 5) => "+00:00",
                    _ => "+0000",
                });
            }
        };
        write!(out, "{number:0count$}")
    }
}
