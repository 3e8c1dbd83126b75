//! Calls functions that are written for DataFusion.
//!
//! Such a function fails for a whole batch at once. To find which rows are to blame, the batch is tried in halves.

use std::sync::{Arc, LazyLock};

use arrow::{
    array::{ArrayRef, UInt32Array, new_null_array},
    compute::{CastOptions, cast_with_options, concat, take},
    datatypes::{Field, FieldRef},
};
use datafusion_common::{DataFusionError, ScalarValue, config::ConfigOptions};
use datafusion_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, type_coercion::functions::fields_with_udf,
};
use deltatap_core::{Error, Result, strict_cast};

use crate::{
    expr::{Expr, Input, Nulls, conform},
    outcome::Reason,
    types::Type,
    values::Values,
};

static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

/// A function with the types of one call.
pub(super) struct LibraryCall {
    function: Arc<ScalarUDF>,
    parameters: Vec<FieldRef>,
    result: FieldRef,
}

/// For a function that gives null for any null argument. `args` already have the types that Spark would cast them to.
pub(super) fn from_library(function: &Arc<ScalarUDF>, args: Vec<Expr>, result: &Type) -> Result<Expr> {
    LibraryCall::new(function, &args)?.into_expr(args, result.clone(), Nulls::Propagate)
}

impl LibraryCall {
    pub(super) fn new(function: &Arc<ScalarUDF>, args: &[Expr]) -> Result<Self> {
        let refused = |_| {
            let types: Vec<_> = args.iter().map(|arg| arg.ty().to_string()).collect();
            Error::config(format!("`{}` does not take ({})", function.name(), types.join(", ")))
        };
        let given: Vec<_> = args.iter().map(|arg| Arc::new(Field::new("", arg.ty().to_arrow(), true))).collect();
        let parameters = fields_with_udf(&given, &**function).map_err(refused)?;
        let scalar = |arg: &Expr| ScalarValue::try_from_array(&arg.as_constant()?.array, 0).ok();
        let scalars: Vec<_> = args.iter().map(scalar).collect();
        let scalar_arguments = &Vec::from_iter(scalars.iter().map(Option::as_ref));
        let result = function.return_field_from_args(ReturnFieldArgs { arg_fields: &parameters, scalar_arguments });
        Ok(Self { function: function.clone(), result: result.map_err(refused)?, parameters })
    }

    pub(super) fn result_type(&self) -> Type {
        Type::from_arrow(self.result.data_type())
    }

    pub(super) fn into_expr(self, args: Vec<Expr>, result: Type, nulls: Nulls) -> Result<Expr> {
        Expr::kernel(result, args, nulls, move |input| self.run(input))
    }

    fn run(&self, input: &Input<'_>) -> Result<Values> {
        let is_wanted = |row: &u32| input.wanted.as_ref().is_none_or(|wanted| wanted.is_valid(*row as usize));
        let rows = UInt32Array::from_iter_values((0..input.rows as u32).filter(is_wanted));
        let mut pieces = vec![new_null_array(&input.result.to_arrow(), 0)];
        let mut failures = Vec::new();
        self.run_in_halves(input, &rows, &mut pieces, &mut failures);
        let mut array = concat(&Vec::from_iter(pieces.iter().map(|piece| &**piece)))?;
        if rows.len() < input.rows {
            let mut next = 0..;
            let places =
                UInt32Array::from_iter((0..input.rows as u32).map(|row| is_wanted(&row).then(|| next.next())?));
            array = take(&array, &places, None)?;
        }
        Ok(Values { array, is_constant: false, failures })
    }

    fn run_in_halves(
        &self,
        input: &Input<'_>,
        rows: &UInt32Array,
        pieces: &mut Vec<ArrayRef>,
        failures: &mut Vec<(usize, Reason)>,
    ) {
        match (rows.len(), (!rows.is_empty()).then(|| self.invoke(input, rows))) {
            (_, None) => {}
            (_, Some(Ok(piece))) => pieces.push(piece),
            (1, Some(Err(cause))) => {
                failures.push((rows.value(0) as usize, cause.find_root().message().into_owned().into()));
                pieces.push(new_null_array(&input.result.to_arrow(), 1));
            }
            (count, Some(Err(_))) => {
                self.run_in_halves(input, &rows.slice(0, count / 2), pieces, failures);
                self.run_in_halves(input, &rows.slice(count / 2, count - count / 2), pieces, failures);
            }
        }
    }

    fn invoke(&self, input: &Input<'_>, rows: &UInt32Array) -> Result<ArrayRef, DataFusionError> {
        let mut args = Vec::new();
        for (values, parameter) in input.values.iter().zip(&self.parameters) {
            let is_whole = values.is_constant || rows.len() == input.rows;
            let array = if is_whole { values.array.clone() } else { take(&values.array, rows, None)? };
            let array = strict_cast(&array, parameter.data_type())?;
            args.push(if values.is_constant { ScalarValue::try_from_array(&array, 0)?.into() } else { array.into() });
        }
        let name = self.function.name();
        let array = if name.contains("cast") {
            // DataFusion's planner turns `arrow_cast` and its kin into casts, so they have no code of their own.
            let options = CastOptions { safe: name.contains("try"), ..CastOptions::default() };
            cast_with_options(&ColumnarValue::to_array(&args[0], rows.len())?, self.result.data_type(), &options)?
        } else {
            let call = ScalarFunctionArgs {
                args,
                arg_fields: self.parameters.clone(),
                number_rows: rows.len(),
                return_field: self.result.clone(),
                config_options: OPTIONS.clone(),
            };
            self.function.invoke_with_args(call)?.into_array(rows.len())?
        };
        conform(&array, input.result).map_err(|error| DataFusionError::Execution(error.to_string()))
    }
}
