//! Parses the text of a column's declared type, such as `char(4)` or `struct<code:char(2),name:string>`.
//!
//! Spark gives a `CHAR` column the type `string`, and keeps this text in the column's metadata.

/// The 4 of `char(4)`. `None` for any other type.
pub(crate) fn char_length(declared: &str) -> Option<u32> {
    declared.trim().to_lowercase().strip_prefix("char(")?.split_once(')')?.0.trim().parse().ok()
}

/// The arguments of a nested type. For `map<string,decimal(10,2)>`, they are `string` and `decimal(10,2)`.
pub(crate) fn arguments(declared: &str) -> Vec<&str> {
    let Some(inside) = declared.split_once('<').and_then(|(_, rest)| rest.trim_end().strip_suffix('>')) else {
        return Vec::new();
    };
    let mut depth = 0;
    let is_outer_comma = |character| {
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' => depth -= 1,
            _ => {}
        }
        character == ',' && depth == 0
    };
    inside.split(is_outer_comma).collect()
}
