//! Bytes as text and back, URLs, and the functions that are named after a type and cast to it.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
    prelude::BASE64_STANDARD,
};
use datafusion_spark::function::{math, url};
use deltatap_core::{Error, Result};

use super::{
    Call, Function, apply,
    conditional::{null_on_failure, searched, when},
    function,
    library::from_library,
};
use crate::{
    datum::text_literal,
    expr::Expr,
    outcome::{Otherwise, Outcome, require},
    rows::function,
    syntax::parse_schema,
    types::Type,
};

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "string, boolean, tinyint, smallint, int, bigint, float, double, decimal, binary, date, timestamp",
        "anything",
        |call| call[0].cast(&parse_schema(call.name)?),
    ),
    function("hex", "text_or_bytes", |call| {
        let ty = match call[0].ty() {
            number if number.is_numeric() || *number == Type::Null => Type::Long,
            Type::Binary => Type::Binary,
            _ => Type::String,
        };
        from_library(&math::hex(), call.cast_all(&ty)?, &Type::String)
    }),
    function("unhex", "hex_text", |call| from_library(&math::unhex(), call.cast_all(&Type::String)?, &Type::Binary)),
    function("base64", "text_or_bytes", |call| {
        // As in email, a line has 76 characters.
        function!(call, |bytes: Bytes| -> Text {
            Vec::from_iter(bytes.chunks(57).map(|line| BASE64_STANDARD.encode(line))).join("\r\n")
        })
    }),
    function("unbase64", "base64_text", |call| function!(call, |text: Text| -> Bytes { unbase64(text)? })),
    function("to_binary", "hex_text, [binary_format]", to_binary),
    function("try_to_binary", "hex_text, [binary_format]", |call| null_on_failure(to_binary(call)?, &[])),
    function("encode", "text, charset", |call| {
        let charset = Charset::of(call)?;
        function!(call, |text: Text| -> Bytes {
            charset.encode(text).or_fail("text has a character that the charset lacks")?
        })
    }),
    function("decode", "text_or_bytes, charset, [...]", decode),
    function("is_valid_utf8", "text_or_bytes", |call| {
        function!(bytes_of(call)?, |bytes: Bytes| -> Boolean { str::from_utf8(bytes).is_ok() })
    }),
    function("make_valid_utf8", "text_or_bytes", |call| {
        function!(bytes_of(call)?, |bytes: Bytes| -> Text { String::from_utf8_lossy(bytes) })
    }),
    function("validate_utf8", "text_or_bytes", |call| call.arg(0, &Type::String)),
    function("try_validate_utf8", "text_or_bytes", |call| bytes_of(call)?[0].try_cast(&Type::String)),
    function("url_encode", "text", |call| {
        from_library(&url::url_encode(), call.cast_all(&Type::String)?, &Type::String)
    }),
    function("url_decode", "url", |call| {
        function!(call, |text: Text| -> Text {
            url_decode(text).or_fail("text has a `%` without two hexadecimal digits")?
        })
    }),
    function("try_url_decode", "url", |call| function!(call, |text: Text| -> Text { url_decode(text).or_null()? })),
    function("parse_url", "url, url_part, [url_key]", super::urls::parse_url),
    function("try_parse_url", "url, url_part, [url_key]", |call| null_on_failure(super::urls::parse_url(call)?, call)),
];

fn bytes_of<'a>(call: &Call<'a>) -> Result<Call<'a>> {
    let value = if *call[0].ty() == Type::Binary { call[0].clone() } else { call.arg(0, &Type::String)? };
    Ok(call.with([value.cast(&Type::Binary)?]))
}

/// Characters outside the alphabet are skipped, and padding may be left out.
fn unbase64(text: &str) -> Outcome<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_padding_mode(DecodePaddingMode::RequireNone)
            .with_decode_allow_trailing_bits(true),
    );
    const INVALID: &str = "text is not valid base64";
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let (body, after_padding) = text.split_once('=').map_or((text, None), |(body, rest)| (body, Some(rest)));
    let digits: Vec<u8> = body.bytes().filter(is_digit).collect();
    if let Some(rest) = after_padding {
        let is_padded_rightly = digits.len() % 4 == 3 || digits.len() % 4 == 2 && rest.starts_with('=');
        require(is_padded_rightly && !rest.as_bytes().iter().any(is_digit), INVALID)?;
    }
    LENIENT.decode(digits).or_fail(INVALID)
}

fn to_binary(call: &Call<'_>) -> Result<Expr> {
    let call = call.or(1, text_literal("hex"));
    match call.expect_text(1)?.fixed_text(1)?.map(|format| format.to_lowercase()).as_deref() {
        None => Ok(Expr::null(&Type::Binary)),
        Some("utf-8" | "utf8") => apply("encode", [&call[0], &text_literal("UTF-8")]),
        Some("hex") => function!(call, |text: Text| -> Bytes {
            hex::decode(if text.len() % 2 == 1 { format!("0{text}") } else { text.into() })
                .or_fail("text is not hexadecimal")?
        }),
        Some("base64") => function!(call, |text: Text| -> Bytes {
            let is_allowed =
                |letter: char| letter.is_ascii_alphanumeric() || "+/=".contains(letter) || letter.is_whitespace();
            let padding = text.matches('=').count();
            let length = text.chars().filter(|letter| !letter.is_whitespace()).count();
            require(
                text.chars().all(is_allowed) && (padding == 0 || padding <= 2 && length % 4 == 0),
                "text is not valid base64",
            )?;
            unbase64(text)?
        }),
        Some(_) => Err(Error::config("the format must be 'hex', 'base64' or 'utf-8'")),
    }
}

/// With two arguments it decodes bytes. With more it is a `CASE`, in which a null matches a null.
fn decode(call: &Call<'_>) -> Result<Expr> {
    if call.len() > 2 {
        return when(&call.with(searched("<=>", call)?));
    }
    let charset = Charset::of(call)?;
    function!(call, |bytes: Bytes| -> Text { charset.decode(bytes).or_fail("bytes are not valid in the charset")? })
}

#[derive(Clone, Copy)]
enum Charset {
    Utf8,
    /// One byte for each character up to this one.
    SingleByte(char),
    Utf16 {
        is_big_endian: bool,
        has_mark: bool,
    },
}

impl Charset {
    fn of(call: &Call<'_>) -> Result<Self> {
        Ok(match call.fixed_text(1)?.unwrap_or_default().to_uppercase().as_str() {
            "UTF-8" => Self::Utf8,
            "US-ASCII" => Self::SingleByte('\x7f'),
            "ISO-8859-1" => Self::SingleByte('\u{ff}'),
            "UTF-16" => Self::Utf16 { is_big_endian: true, has_mark: true },
            "UTF-16BE" => Self::Utf16 { is_big_endian: true, has_mark: false },
            "UTF-16LE" => Self::Utf16 { is_big_endian: false, has_mark: false },
            _ => {
                return Err(Error::config(
                    "the charset must be UTF-8, UTF-16, UTF-16BE, UTF-16LE, US-ASCII or ISO-8859-1",
                )
                .help("for other encodings there are `hex`, `unhex`, `base64` and `unbase64`"));
            }
        })
    }

    fn encode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Utf8 => Some(text.into()),
            Self::SingleByte(last) => text.chars().map(|letter| (letter <= last).then_some(letter as u8)).collect(),
            Self::Utf16 { is_big_endian, has_mark } => {
                let units = (has_mark && !text.is_empty()).then_some(0xfeff).into_iter().chain(text.encode_utf16());
                Some(units.flat_map(if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes }).collect())
            }
        }
    }

    fn decode(self, bytes: &[u8]) -> Option<String> {
        match (self, bytes) {
            (Self::Utf8, _) => String::from_utf8(bytes.into()).ok(),
            (Self::SingleByte(last), _) => {
                bytes.iter().map(|byte| Some(char::from(*byte)).filter(|it| *it <= last)).collect()
            }
            (Self::Utf16 { has_mark: true, .. }, [first @ 0xfe, 0xff, rest @ ..] | [first @ 0xff, 0xfe, rest @ ..]) => {
                Self::Utf16 { is_big_endian: *first == 0xfe, has_mark: false }.decode(rest)
            }
            (Self::Utf16 { is_big_endian, .. }, _) => {
                let (pairs, []) = bytes.as_chunks() else { return None };
                let units =
                    pairs.iter().copied().map(if is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes });
                String::from_utf16(&Vec::from_iter(units)).ok()
            }
        }
    }
}

/// Bytes that are not UTF-8 become replacement characters.
fn url_decode(text: &str) -> Option<String> {
    let mut escapes = text.split('%').skip(1);
    escapes
        .all(|rest| rest.as_bytes().get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit)))
        .then_some(())?;
    Some(percent_encoding::percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into())
}
