//! Hashes.

use datafusion_spark::function::hash;
use deltatap_core::{Error, Result};
use md5::Md5;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use twox_hash::XxHash64;

use super::{Call, Function, function, library::from_library};
use crate::{
    datum::Datum,
    expr::{Expr, Nulls},
    outcome::NoValue,
    rows::{each_row, function, kinds, per_row},
    types::Type,
    values::Values,
};

pub(super) const FUNCTIONS: &[Function] = &[
    function("md5", "text_or_bytes", |call| function!(call, |bytes: Bytes| -> Text { Hex::of(&Md5::digest(bytes)) })),
    function("sha1, sha", "text_or_bytes", |call| {
        from_library(&hash::sha1(), call.cast_all(&Type::Binary)?, &Type::String)
    }),
    function("sha2", "text_or_bytes, bits", sha2),
    function("crc32", "text_or_bytes", |call| from_library(&hash::crc32(), call.cast_all(&Type::Binary)?, &Type::Long)),
    function("hash", "value...", |call| hash_all(call, Type::Int, |bytes, seed| murmur(bytes, seed as u32).into())),
    function("xxhash64", "value...", |call| hash_all(call, Type::Long, |bytes, seed| XxHash64::oneshot(seed, bytes))),
];

/// A digest in hexadecimal, which needs no allocation.
struct Hex {
    digits: [u8; 128],
    length: usize,
}

impl Hex {
    fn of(digest: &[u8]) -> Self {
        let mut hex = Self { digits: [0; 128], length: 2 * digest.len() };
        // Arithmetic, unlike a table, lets the compiler do many digits at once.
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
        for (pair, byte) in hex.digits.chunks_exact_mut(2).zip(digest) {
            pair.copy_from_slice(&[digit(byte >> 4), digit(byte & 15)]);
        }
        hex
    }
}

impl AsRef<str> for Hex {
    fn as_ref(&self) -> &str {
        str::from_utf8(&self.digits[..self.length]).expect("hexadecimal is ASCII")
    }
}

fn sha2(call: &Call<'_>) -> Result<Expr> {
    per_row!(Type::String, call.cast_to(&[Type::Binary, Type::Int])?, |bytes: Bytes, bits: Int| -> Text {
        match bits {
            224 => Hex::of(&Sha224::digest(bytes)),
            0 | 256 => Hex::of(&Sha256::digest(bytes)),
            384 => Hex::of(&Sha384::digest(bytes)),
            512 => Hex::of(&Sha512::digest(bytes)),
            _ => return Err(NoValue::Null),
        }
    })
}

type HashBytes = fn(&[u8], u64) -> u64;

fn hash_all(call: &Call<'_>, result: Type, hash_bytes: HashBytes) -> Result<Expr> {
    if let Some(arg) = call.iter().find(|arg| !arg.ty().can_be_compared()) {
        return Err(Error::config(format!("values of {} cannot be hashed", arg.ty())));
    }
    Expr::kernel(result, call.to_vec(), Nulls::Handle, move |input| {
        each_row::<kinds::Long, _>(input, |row| {
            let next = |seed, (it, arg): (&Values, &Expr)| {
                hash_value(&Datum::read(&it.array, it.index(row)), arg.ty(), seed, hash_bytes)
            };
            Ok(input.values.iter().zip(input.args).fold(42, next) as i64)
        })
    })
}

/// Each value's hash is the seed for the next, and a null leaves the seed as it is.
fn hash_value(value: &Datum<'_>, ty: &Type, seed: u64, hash_bytes: HashBytes) -> u64 {
    let hash = |bytes: &[u8]| hash_bytes(bytes, seed);
    match (value, ty) {
        (Datum::Boolean(flag), _) => hash(&u32::from(*flag).to_le_bytes()),
        (Datum::Integer(number), _) => hash(&number.to_le_bytes()[..ty.bits().max(32) as usize / 8]),
        (Datum::Double(number), Type::Float) => {
            hash(&if number.is_nan() { f32::NAN } else { *number as f32 + 0.0 }.to_le_bytes())
        }
        (Datum::Double(number), _) => hash(&if number.is_nan() { f64::NAN } else { number + 0.0 }.to_le_bytes()),
        (Datum::Decimal(number), Type::Decimal(..=18, _)) => hash(&(number.digits as i64).to_le_bytes()),
        (Datum::Decimal(number), _) => hash(&num_bigint::BigInt::from(number.digits).to_signed_bytes_be()),
        (Datum::Text(text), _) => hash(text.as_bytes()),
        (Datum::Binary(bytes), _) => hash(bytes),
        (Datum::Items(elements), Type::Array(element)) => {
            elements.iter().fold(seed, |seed, it| hash_value(it, element, seed, hash_bytes))
        }
        (Datum::Items(values), Type::Struct(fields)) => {
            values.iter().zip(fields.iter()).fold(seed, |seed, (it, (_, ty))| hash_value(it, ty, seed, hash_bytes))
        }
        _ => seed,
    }
}

/// It is not the standard Murmur3, which libraries have: each byte after the last whole word counts as a signed word.
fn murmur(bytes: &[u8], seed: u32) -> u32 {
    let (words, tail) = bytes.as_chunks();
    let words = words.iter().map(|word| u32::from_le_bytes(*word)).chain(tail.iter().map(|byte| *byte as i8 as u32));
    let mixed = words.fold(seed, |hash, word| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    let hash = mixed ^ bytes.len() as u32;
    let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}
