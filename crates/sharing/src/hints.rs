//! Filters that are sent with a query, as `jsonPredicateHints`.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// A filter that a server may use to leave out files. It is only a hint: the caller still filters the rows.
#[derive(Debug, Clone, PartialEq)]
pub enum Predicate {
    Column(String, ValueType),
    /// A value as text: a date is `YYYY-MM-DD`, and a timestamp is ISO 8601 in UTC.
    Literal(String, ValueType),
    IsNull(Box<Predicate>),
    Equal(Box<[Predicate; 2]>),
    LessThan(Box<[Predicate; 2]>),
    LessThanOrEqual(Box<[Predicate; 2]>),
    GreaterThan(Box<[Predicate; 2]>),
    GreaterThanOrEqual(Box<[Predicate; 2]>),
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
    Not(Box<Predicate>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ValueType {
    Bool,
    Int,
    Long,
    String,
    Date,
    Float,
    Double,
    Timestamp,
}

impl Predicate {
    pub(crate) fn to_json(&self) -> Value {
        let node = |op: &str, children: &[Self]| json!({"op": op, "children": children});
        match self {
            Self::Column(name, kind) => json!({"op": "column", "name": name, "valueType": kind}),
            Self::Literal(value, kind) => json!({"op": "literal", "value": value, "valueType": kind}),
            // The protocol needs at least two operands, so a single one is sent by itself.
            Self::And(operands) | Self::Or(operands) if operands.len() == 1 => operands[0].to_json(),
            Self::And(operands) => node("and", operands),
            Self::Or(operands) => node("or", operands),
            Self::IsNull(operand) => node("isNull", std::slice::from_ref(operand)),
            Self::Not(operand) => node("not", std::slice::from_ref(operand)),
            Self::Equal(sides) => node("equal", &**sides),
            Self::LessThan(sides) => node("lessThan", &**sides),
            Self::LessThanOrEqual(sides) => node("lessThanOrEqual", &**sides),
            Self::GreaterThan(sides) => node("greaterThan", &**sides),
            Self::GreaterThanOrEqual(sides) => node("greaterThanOrEqual", &**sides),
        }
    }
}

impl Serialize for Predicate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_predicate_takes_the_protocols_shape() {
        let sides = [Predicate::Column("id".into(), ValueType::Long), Predicate::Literal("7".into(), ValueType::Long)];
        let predicate = Predicate::Not(Box::new(Predicate::And(vec![Predicate::LessThan(Box::new(sides))])));
        let expected = json!({"op": "not", "children": [{"op": "lessThan", "children": [
            {"op": "column", "name": "id", "valueType": "long"},
            {"op": "literal", "value": "7", "valueType": "long"},
        ]}]});
        assert_eq!(predicate.to_json(), expected);
    }
}
