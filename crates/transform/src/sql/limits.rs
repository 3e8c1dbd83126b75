//! Refuses SQL that would take too much stack, memory or time to plan.
//!
//! Planning repeats some operands. For example, `x BETWEEN 1 AND 2` becomes `x >= 1 AND x <= 2`. So a short expression
//! can double in size with each level that it nests. Sizes are counted in parts, which are the nodes of its tree.

use std::{cell::Cell, collections::HashSet, ops::ControlFlow};

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{BinaryExpr, Expr, Operator};
use datafusion_sql::sqlparser::ast::{self, Visit, Visitor};
use deltatap_core::{Error, Result};

use super::{arithmetic::may_fail, spark_functions::plain_arguments};

pub(super) const MAX_DEPTH: usize = 200;
/// How many repeats of parts translating and simplifying may make, and then work on. The first four of each are free.
const MAX_REPEATS: usize = 2_000;
/// How many parts may be copied after simplifying. See [`CopyBudget`].
const MAX_COPIES: usize = 100_000;

pub(super) fn too_deep() -> Error {
    Error::config(format!("the SQL nests more than {MAX_DEPTH} levels deep"))
        .help("write a long chain of `OR`s as `column IN (...)`")
}

pub(super) fn too_intricate() -> Error {
    Error::config("the SQL nests too intricately to plan").help(
        "check its brackets, and flatten it: one `CASE` or `coalesce` with many parts, and fewer brackets around `AND` \
         and `OR`",
    )
}

/// Refuses parsed SQL that has a subquery, nests too deep, or would grow too much in planning.
pub(super) fn check(sql: &impl Visit) -> Result<()> {
    sql.visit(&mut ComplexityCheck::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct ComplexityCheck {
    /// For each expression that encloses the current one: its depth, and how many times planning will make it appear.
    enclosing: Vec<(usize, usize)>,
    /// The operands, not yet visited, that planning will write twice.
    repeated: HashSet<*const ast::Expr>,
    repeats: usize,
}

impl Visitor for ComplexityCheck {
    type Break = Error;

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<Error> {
        ControlFlow::Break(Error::config("a subquery cannot read other tables").help("use only the row's own columns"))
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<Error> {
        let (mut depth, mut times) = self.enclosing.last().copied().unwrap_or((0, 1));
        depth += 1;
        times *= if self.repeated.remove(&std::ptr::from_ref(expr)) { 2 } else { 1 };
        let repeated = match expr {
            ast::Expr::Between { expr, .. } => vec![&**expr],
            ast::Expr::Case { conditions, .. } => conditions.iter().map(|when| &when.condition).collect(),
            ast::Expr::Function(call) => {
                let mut arguments = plain_arguments(&call.args);
                let count = match call.name.to_string().to_lowercase().as_str() {
                    "coalesce" | "ifnull" | "nvl" => arguments.len().saturating_sub(1),
                    "if" | "nvl2" => 1,
                    "concat" => {
                        depth += arguments.len();
                        0
                    }
                    _ => 0,
                };
                arguments.truncate(count);
                arguments
            }
            _ => Vec::new(),
        };
        self.repeated.extend(repeated.into_iter().map(std::ptr::from_ref));
        self.repeats += times.saturating_sub(4);
        self.enclosing.push((depth, times));
        match (depth > MAX_DEPTH, self.repeats > MAX_REPEATS) {
            (true, _) => ControlFlow::Break(too_deep()),
            (_, true) => ControlFlow::Break(too_intricate()),
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<Error> {
        self.enclosing.pop();
        ControlFlow::Continue(())
    }
}

/// Counts the parts that a chain of queries copies, and fails past [`MAX_COPIES`]. There are two kinds of copy: a
/// computed column is written out wherever a later query uses it, and a guard repeats the right side of `AND` or `OR`.
#[derive(Default)]
pub(super) struct CopyBudget(Cell<usize>);

impl CopyBudget {
    /// Counts `uses` of the column that `expr` computes.
    pub(super) fn count_column(&self, expr: &Expr, uses: usize) -> Result<()> {
        self.add((size(expr, false) - 1) * uses)
    }

    /// Counts what [`short_circuit`](super::arithmetic::short_circuit) will add to `expr`.
    pub(super) fn count_guards(&self, expr: &Expr) -> Result<()> {
        self.add(size(expr, true) - size(expr, false))
    }

    fn add(&self, parts: usize) -> Result<()> {
        self.0.set(self.0.get().saturating_add(parts));
        if self.0.get() > MAX_COPIES { Err(too_intricate()) } else { Ok(()) }
    }
}

/// The number of parts in `expr`. With `guarded`, it is the number once `short_circuit` has added its guards.
fn size(expr: &Expr, guarded: bool) -> usize {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right })
            if guarded && may_fail(right) =>
        {
            size(right, true).saturating_mul(2).saturating_add(size(left, true)).saturating_add(6)
        }
        _ => {
            let mut parts = 1usize;
            let _ = expr.apply_children(|child| {
                parts = parts.saturating_add(size(child, guarded));
                Ok(TreeNodeRecursion::Continue)
            });
            parts
        }
    }
}
