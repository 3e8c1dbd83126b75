//! Decides which staged rows take the place of live ones, in a mirror with `order_by`.
//!
//! The order is that of [`Ranks`]. The server settles only what it cannot get wrong: a difference in the leading
//! `order_by` columns, while those are numbers, times or text. Every other pair of rows is fetched and ranked here.
//!
//! In the statements, `t` is the live row, `s` a staged row, and `o` another staged row of the same key.

use deltatap_core::{Error, MergeOp, Result};
use deltatap_sort::{Precedence, Ranks};

use super::{
    held,
    staged::{Stage, is},
};
use crate::{
    connect::Transaction,
    error::classify,
    names::join,
    target::{Bound, Target},
    types::{Kind, natural},
};

/// The staged column for a [`Precedence`] that was worked out here.
pub(super) const STANDING: &str = "_deltatap_standing";
const TIES_AT_ONCE: usize = 1024;

/// SQL that holds when `s` is an offer that replaces `t`. It fails if a live row is retracted with no successor.
pub(super) async fn winning_offers(transaction: &Transaction, stage: &Stage<'_>) -> Result<String> {
    let target = stage.target;
    let leading = leading_columns(target);
    rank_ties(transaction, stage, &leading).await?;
    let stands = |row: &str, op, test: fn(Precedence) -> bool| {
        let passing = Precedence::ALL.into_iter().filter(|&standing| test(standing));
        let passing = join(", ", passing.map(|standing| (standing as u8).to_string()));
        format!("{} AND {} IN ({passing})", is(row, &[op]), standing(&leading, row))
    };
    let succeeded = sibling(stage, &stands("o", MergeOp::Offer, Precedence::may_succeed));
    let lost = format!("{} AND NOT {succeeded}", stands("s", MergeOp::Retract, Precedence::is_same));
    if let Some(key) = stage.first_key(transaction, &lost).await? {
        return Err(Error::history_lost(format!(
            "the source removed the latest row of the key {key}, and the mirror does not have the one before it"
        ))
        .help("set `on_history_lost: resync` to reload the mirror when this happens"));
    }
    let is_retracted = sibling(stage, &stands("o", MergeOp::Retract, Precedence::is_same));
    Ok(format!(
        "({}) OR ({} AND {is_retracted})",
        stands("s", MergeOp::Offer, Precedence::wins),
        is("s", &[MergeOp::Offer])
    ))
}

fn sibling(stage: &Stage<'_>, condition: &str) -> String {
    format!("EXISTS (SELECT FROM {} o WHERE {} AND {condition})", stage.name, stage.target.same_key("o", "s"))
}

/// The first columns of `order_by`, for as long as the server orders them as [`Ranks`] does.
fn leading_columns(target: &Target) -> Vec<&Bound> {
    let is_simple = |&&index: &&usize| match target.columns[index].real.kind {
        Kind::Boolean | Kind::Number(_) | Kind::Numeric { .. } | Kind::Uuid | Kind::Bytea => true,
        Kind::Date | Kind::Timestamp { .. } | Kind::Time { .. } => true,
        Kind::Text { .. } => natural(target.layout.schema.field(index).data_type()) == "text",
        Kind::Json | Kind::Jsonb | Kind::Interval | Kind::Array { .. } | Kind::Other => false,
    };
    target.layout.order_by.iter().take_while(is_simple).map(|&index| &target.columns[index]).collect()
}

/// Text goes by its bytes, whatever the column's collation and the database's encoding.
fn value(column: &Bound, row: &str) -> String {
    match column.real.kind {
        Kind::Text { .. } => format!("convert_to({row}.{}::text, 'UTF8')", column.quoted),
        _ => format!("{row}.{}", column.quoted),
    }
}

/// SQL for the [`Precedence`] of `row`. A tie that was not ranked counts as the same row.
fn standing(leading: &[&Bound], row: &str) -> String {
    let [lower, same, greater] =
        [Precedence::Lower, Precedence::Same, Precedence::Greater].map(|standing| standing as u8);
    let differences = leading.iter().map(|column| {
        let (ours, live) = (value(column, row), value(column, "t"));
        format!(
            "WHEN {ours} IS DISTINCT FROM {live}
             THEN CASE WHEN coalesce({ours} > {live}, {live} IS NULL) THEN {greater} ELSE {lower} END"
        )
    });
    format!("CASE WHEN {row}.{STANDING} IS NOT NULL THEN {row}.{STANDING} {} ELSE {same} END", join(" ", differences))
}

/// Stores the standing of each staged row that ties with its live row in the `leading` columns.
async fn rank_ties(transaction: &Transaction, stage: &Stage<'_>, leading: &[&Bound]) -> Result<()> {
    let Stage { target, name, same_key } = stage;
    let (staged, live) = (target.record("s"), target.record("t"));
    let tie = |column: &&Bound| format!("{} IS NOT DISTINCT FROM {}", value(column, "s"), value(column, "t"));
    let mut conditions = vec![is("s", &[MergeOp::Offer, MergeOp::Retract])];
    conditions.extend(leading.iter().map(tie));
    conditions.push(format!("{staged} *<> {live}"));
    if leading.len() == target.layout.order_by.len() {
        // An update of the live row. Any offer that ties with it succeeds it, so there is nothing to rank.
        let retracts_live = format!("{} AND {} *= {live}", is("o", &[MergeOp::Retract]), target.record("o"));
        conditions.push(format!("NOT {}", sibling(stage, &retracts_live)));
    }
    let declare = format!(
        "SET LOCAL cursor_tuple_fraction = 1; DECLARE ties NO SCROLL CURSOR FOR
         SELECT s.ctid::text, record_send({staged}), record_send({live})
         FROM {name} s JOIN {} t ON {same_key} WHERE {}",
        target.design.table,
        conditions.join(" AND ")
    );
    transaction.run(&declare).await?;
    let fetch = format!("FETCH {TIES_AT_ONCE} FROM ties");
    loop {
        let ties = transaction.client().query_typed(&fetch, &[]).await.map_err(classify)?;
        if !ties.is_empty() {
            let records: Vec<&[u8]> = ties.iter().flat_map(|tie| [tie.get(1), tie.get(2)]).collect();
            let standings = standings(target, &records)?;
            let store = |standing: Precedence| {
                let places = ties.iter().zip(&standings).filter(|(_, found)| **found == standing);
                let places = join(",", places.map(|(tie, _)| format!("\"{}\"", tie.get::<_, &str>(0))));
                format!("UPDATE {name} SET {STANDING} = {} WHERE ctid = ANY('{{{places}}}'::tid[])", standing as u8)
            };
            let found = Precedence::ALL.into_iter().filter(|standing| standings.contains(standing));
            transaction.run(&join("; ", found.map(store))).await?;
        }
        // The cursor closes with the transaction.
        if ties.len() < TIES_AT_ONCE {
            return Ok(());
        }
    }
}

/// `records` are pairs of a staged row and its live one.
fn standings(target: &Target, records: &[&[u8]]) -> Result<Vec<Precedence>> {
    let rows = held::decode(target, records)?;
    let ranks = Ranks::new(&rows, &target.layout.order_by, &Vec::from_iter(0..rows.num_columns()))?;
    Ok((0..records.len()).step_by(2).map(|staged| ranks.precedence(staged, &ranks, staged + 1)).collect())
}
