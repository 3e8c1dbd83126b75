//! The two kinds of partitioned folder, and how each escapes text in a folder's name.

use std::fmt::Write;

/// Where readers find a file's partition values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    /// In its path.
    Hive,
    /// In a Delta log.
    Delta,
}

/// Escapes a column's name or value for a folder's name: `a/b` becomes `a%2Fb`.
///
/// With [`Flavor::Hive`], letters outside ASCII stay as they are, because Spark decodes each escaped byte as a whole
/// character. With [`Flavor::Delta`] they are escaped. Engines spell such letters differently in the log, and Spark's
/// `VACUUM` deletes a file whose spelling is not its own.
pub(crate) fn escape(text: &str, flavor: Flavor) -> String {
    // Readers skip a folder that begins with `_` or `.`, and DuckDB reads a bare `null` as null. Escaping the first
    // letter prevents both.
    let hides = text.starts_with(['_', '.']) || text.eq_ignore_ascii_case("null");
    let mut escaped = String::new();
    for (at, letter) in text.char_indices() {
        let is_plain = match letter.is_ascii() {
            true => letter.is_ascii_alphanumeric() || "-_.".contains(letter),
            false => flavor == Flavor::Hive,
        };
        if is_plain && !(hides && at == 0) {
            escaped.push(letter);
        } else {
            for byte in letter.encode_utf8(&mut [0; 4]).bytes() {
                write!(escaped, "%{byte:02X}").expect("a string takes any text");
            }
        }
    }
    escaped
}
