//! Fits a chain of queries to a table's schema: it finds their columns, gives them types, and applies Spark's rules.
//!
//! The result refers only to the table's own columns. For example, `select: a + 1 AS b` followed by `where: b > 2`
//! gives the filter `a + 1 > 2`. So a chain of any length runs as one set of filters and one set of outputs.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::{
    Column, DFSchema, DataFusionError,
    tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion},
};
use datafusion_expr::{Expr, ExprSchemable, Volatility, simplify::SimplifyContext};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_sql::{
    planner::{PlannerContext, SqlToRel},
    sqlparser::ast::{self, SelectItem},
};
use deltatap_core::{Error, Result, find_column};

use super::{
    arithmetic, catalog::CATALOG, char_padding, growth, limits::CopyBudget, names, query::Query, spark_functions,
    spark_types,
};

pub(super) struct BoundQueries {
    /// A row passes if all are true. A filter must not fail on a row that an earlier one has dropped.
    pub(super) filters: Vec<Expr>,
    /// One for each field of `schema`.
    pub(super) outputs: Vec<Expr>,
    pub(super) schema: SchemaRef,
    copies: CopyBudget,
}

impl BoundQueries {
    /// The start of a chain: every row and column of the table.
    pub(super) fn table(table: &Schema) -> Self {
        let outputs = table.fields().iter().map(|field| Expr::Column(Column::new_unqualified(field.name())));
        let fields = table.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        Self {
            filters: Vec::new(),
            outputs: outputs.collect(),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            copies: CopyBudget::default(),
        }
    }

    /// Adds `query` to the chain. It reads the columns that the chain gives so far.
    pub(super) fn then(mut self, query: &Query) -> Result<Self> {
        if let Some(sql) = &query.filter {
            self.filters.push(self.condition(sql).map_err(|error| error.at("where"))?);
        }
        if !query.select.is_empty() {
            let locate = |error: Error| if query.is_grouping { error } else { error.at("select") };
            let columns = self.select(&query.select).map_err(locate)?;
            let (fields, outputs): (Vec<_>, _) = columns.into_iter().unzip();
            self.schema = Arc::new(Schema::new(fields));
            self.outputs = outputs;
        }
        Ok(self)
    }

    fn condition(&self, sql: &ast::Expr) -> Result<Expr> {
        match self.expression(sql)? {
            (condition, DataType::Boolean) => Ok(condition),
            _ => Err(Error::config(format!("`{sql}` is not a condition")).help("compare it with something")),
        }
    }

    fn select(&self, items: &[SelectItem]) -> Result<Vec<(Field, Expr)>> {
        let mut columns: Vec<(Field, Expr)> = Vec::new();
        for item in items {
            match item {
                SelectItem::Wildcard(options) => columns.extend(self.all_except(options.opt_except.as_ref())?),
                SelectItem::UnnamedExpr(sql) => columns.push(self.column(self.default_name(sql)?, sql)?),
                SelectItem::ExprWithAlias { expr, alias } => columns.push(self.column(alias.value.clone(), expr)?),
                other => return Err(Error::config(format!("cannot select `{other}`")).help("name each column")),
            }
        }
        let mut names = std::collections::HashSet::new();
        match columns.iter().find(|(field, _)| !names.insert(field.name().to_lowercase())) {
            Some((field, _)) => Err(Error::config(format!("two columns are called `{}`", field.name()))
                .help("rename one with `AS`, or leave one out with `* EXCEPT (name)`")),
            None if columns.is_empty() => Err(Error::config("no column is selected")),
            None => Ok(columns),
        }
    }

    fn all_except(&self, except: Option<&ast::ExceptSelectItem>) -> Result<Vec<(Field, Expr)>> {
        let names = except.iter().flat_map(|list| [&list.first_element].into_iter().chain(&list.additional_elements));
        let left_out = names.map(|name| find_column(&self.schema, &name.value)).collect::<Result<Vec<_>>>()?;
        let kept = (0..self.outputs.len()).filter(|index| !left_out.contains(index));
        Ok(kept.map(|index| (self.schema.field(index).clone(), self.outputs[index].clone())).collect())
    }

    /// The name of an item that has no `AS`. A column or a struct's field keeps its name, as the table spells it. Any
    /// other expression is named by its SQL.
    fn default_name(&self, sql: &ast::Expr) -> Result<String> {
        let mut resolved = sql.clone();
        names::resolve(&mut resolved, &self.schema)?;
        Ok(match resolved {
            ast::Expr::Identifier(name) => name.value,
            ast::Expr::CompoundIdentifier(mut path) => path.pop().expect("a path has parts").value,
            _ => sql.to_string(),
        })
    }

    fn column(&self, name: String, sql: &ast::Expr) -> Result<(Field, Expr)> {
        let (expr, computed) = self.expression(sql)?;
        let delivered = spark_types::delivered_type(&computed);
        let expr = if delivered == computed { expr } else { datafusion_expr::cast(expr, delivered.clone()) };
        // A column that is only renamed keeps its metadata, so that the next query still knows a `CHAR` column.
        let renamed = match sql {
            ast::Expr::Identifier(column) => Some(self.schema.field(find_column(&self.schema, &column.value)?)),
            _ => None,
        };
        let metadata = renamed.map(|field| field.metadata().clone()).unwrap_or_default();
        Ok((Field::new(name, delivered, true).with_metadata(metadata), expr))
    }

    /// Turns `sql` into an expression over the table's own columns, and gives its type.
    fn expression(&self, sql: &ast::Expr) -> Result<(Expr, DataType)> {
        let mut resolved = sql.clone();
        names::resolve(&mut resolved, &self.schema)?;
        char_padding::exempt_between(&mut resolved, &self.schema)?;
        spark_functions::translate(&mut resolved)?;
        let unusable = |cause| unusable(sql, &cause);
        let schema = Arc::new(DFSchema::try_from(self.schema.clone()).map_err(unusable)?);
        let planned = SqlToRel::new(&*CATALOG).sql_to_expr(resolved, &schema, &mut PlannerContext::new());
        let planned = planned.map_err(unusable)?;
        refuse_varying(&planned)?;
        let fold = |constant: &Expr| simplify(constant.clone(), &schema).map(|(folded, _)| folded);
        let padded = char_padding::pad_comparisons(planned, &schema, &fold).map_err(unusable)?;
        let (simplified, data_type) = simplify(padded, &schema).map_err(unusable)?;
        growth::check_constants(&simplified).map_err(|cause| unusable(cause).help("ask for a smaller value"))?;
        let output = |column: &Column| schema.index_of_column(column).map(|index| &self.outputs[index]);
        for (column, uses) in simplified.column_refs_counts() {
            self.copies.count_column(output(column).map_err(unusable)?, uses)?;
        }
        let over_table = simplified.transform_up(|expr| match &expr {
            Expr::Column(column) => Ok(Transformed::yes(output(column)?.clone())),
            _ => Ok(Transformed::no(expr)),
        });
        let over_table = over_table.data().map_err(unusable)?;
        self.copies.count_guards(&over_table)?;
        Ok((over_table, data_type))
    }
}

fn simplify(planned: Expr, schema: &Arc<DFSchema>) -> datafusion_common::Result<(Expr, DataType)> {
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
    let coerced = spark_types::assign(planned, schema)?;
    let simplified = simplifier.simplify(growth::limit_sizes(arithmetic::make_checked(coerced, schema)?, schema)?)?;
    let data_type = simplified.get_type(schema.as_ref())?;
    Ok((simplified, data_type))
}

/// Refuses functions such as `now()` and `random()`, whose result depends on more than their arguments.
fn refuse_varying(expr: &Expr) -> Result<()> {
    let mut varying = None;
    let _ = expr.apply(|part| {
        if let Expr::ScalarFunction(call) = part
            && call.func.signature().volatility != Volatility::Immutable
        {
            varying = Some(call.name().to_owned());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    varying.map_or(Ok(()), |name| {
        Err(Error::config(format!("`{name}()` varies from call to call, so a replay or a delete would not match"))
            .help("use a fixed value, or compute it where the rows are read, for example in a view"))
    })
}

fn unusable(sql: &ast::Expr, cause: &DataFusionError) -> Error {
    let reason = cause.find_root().message().lines().take(2).collect::<Vec<_>>().join(" ");
    Error::config(format!("cannot use `{sql}`: {reason}"))
        .help("check the function's name and the types of the values; `CAST(value AS type)` converts one")
}
