//! Reads a rollup's `group_by` and `aggregate`.

use deltatap_core::{Aggregate, Error, Result};

use crate::{
    Query,
    datum::boolean_literal,
    syntax::{Item, Syntax},
};

impl Query {
    /// The query that gives the columns of `group_by` and then each aggregate's argument, under the aggregate's name.
    pub fn grouping(group_by: &[String], aggregate: &[String]) -> Result<(Self, Vec<Aggregate>)> {
        let mut query = Self::default();
        query.groups = true;
        query.select = query.read_items("group_by", group_by)?;
        let mut aggregates = Vec::new();
        for call in query.read_items("aggregate", aggregate)? {
            let (aggregate, argument) = split(&call).ok_or_else(|| unknown(&call))?;
            aggregates.push(aggregate);
            query.select.push(argument);
        }
        Ok((query, aggregates))
    }
}

fn split(call: &Item) -> Option<(Aggregate, Item)> {
    let Syntax::Call(name, arguments) = &call.syntax else { return None };
    let aggregate = Aggregate::named(name)?;
    let syntax = match &arguments[..] {
        [Syntax::Star { .. }] => (aggregate == Aggregate::Count).then(|| Syntax::Literal(boolean_literal(true)))?,
        [argument] => argument.clone(),
        _ => return None,
    };
    let default_name = match &syntax {
        Syntax::Name(column) => format!("{}_{column}", aggregate.name()),
        _ => aggregate.name().into(),
    };
    let aliases = if call.aliases.is_empty() { vec![default_name] } else { call.aliases.clone() };
    Some((aggregate, Item { syntax, aliases, text: call.text.clone() }))
}

fn unknown(call: &Item) -> Error {
    Error::config(format!("`{}` is not an aggregate that a rollup can keep", call.text))
        .help("write `count(*)`, or `count`, `sum`, `avg`, `min` or `max` of one expression; do the rest in a view")
        .at("aggregate")
}
