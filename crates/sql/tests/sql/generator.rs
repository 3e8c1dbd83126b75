//! Makes random expressions from a seed, out of the crate's own list of functions and their parameters.
//!
//! An argument mostly has the kind of type that its parameter asks for. Now and then it has any other, which tries the
//! implicit casts. Brackets are sometimes left out, which tries the precedence of operators.

use std::panic::{AssertUnwindSafe, catch_unwind};

use deltatap_sql::{FUNCTIONS, Function};
use fastrand::Rng;

use crate::{
    awkward::{COLUMNS, INTERVALS, TYPES, constants_for, values},
    table::Table,
    verdict::is_inexact,
};

const NUMBERS: &str = "tiny small n i l f d price wide huge fine";
/// Groups of columns whose values can meet in a comparison or a `CASE`.
const FAMILIES: [&str; 14] = [
    NUMBERS,
    NUMBERS,
    "tiny small n i l digits",
    "f d price digits",
    "s digits times",
    "dt ts ntz times",
    "flag",
    "bin s",
    "ints doubles",
    "tags",
    "items",
    "home",
    "m",
    "interval",
];

/// Forms that are not calls. Each `{parameter}` becomes an argument.
const FORMS: &[&str] = &[
    "CAST({anything} AS {type name})",
    "CAST({anything} AS {type name})",
    "CAST({value} AS {type name})",
    "CAST({number} AS {type name})",
    "CAST({text} AS {type name})",
    "TRY_CAST({anything} AS {type name})",
    "TRY_CAST({text} AS {type name})",
    "TRY_CAST({variant} AS {type name})",
    "CAST({anything} AS STRING)",
    "{number}::{type name}",
    "{value} IS NOT DISTINCT FROM {value}",
    "{value} IS DISTINCT FROM {value} AND {condition}",
    "{condition} IS NOT TRUE",
    "{condition} IS FALSE OR NOT {condition}",
    "{value} IS NULL",
    "{value} NOT IN ({value}, {value})",
    "{value} NOT BETWEEN {value} AND {value}",
    "{text} NOT LIKE {like_pattern} ESCAPE {escape}",
    "{text} LIKE ANY ({like_pattern}, {like_pattern})",
    "{text} NOT ILIKE ALL ({like_pattern}, {like_pattern})",
    "{text} RLIKE {regex}",
    "{text} || {anything} || {text}",
    "{number} + {number} * {number} - -{number}",
    "{integer} & {integer} | {integer} << {count} ^ ~{integer}",
    "{integer} DIV {integer} * {integer}",
    "{temporal} + {interval}",
    "{temporal} - {temporal}",
    "{temporal} - {interval}",
    "{date} + {count}",
    "{interval} * {number}",
    "{interval} / {number}",
    "CASE WHEN {condition} THEN {value} WHEN {condition} THEN {value} END",
    "CASE {value} WHEN {value} THEN {value} ELSE {value} END",
    "({number}, {text}) < ({number}, {text})",
    "home.zip",
    "items.qty",
    "items[{count}].sku",
    "{map}.a",
    "{variant}:a.b",
    "{variant}:n[0]::INT",
    "extract(SECOND FROM {temporal})",
    "trim(LEADING {characters} FROM {text})",
    "substring({text} FROM {position} FOR {count})",
    "position({search} IN {text})",
    "overlay({text} PLACING {text} FROM {position})",
    "named_struct('k', {anything}, 'v', {anything})",
    "map({key}, {value}, {key}, {value})",
    "decode({value}, {value}, {text}, {text})",
];

pub(crate) struct Generator<'a> {
    random: Rng,
    table: &'a Table,
    only_constants: bool,
    /// The parameters of the lambdas around the current expression.
    lambda_parameters: Vec<String>,
}

/// Every function's name with its parameters, and every form.
pub(crate) fn templates() -> Vec<(&'static str, Option<&'static Function>)> {
    let functions = FUNCTIONS.iter().flat_map(|(_, tables)| tables.iter().copied().flatten());
    let calls = functions.flat_map(|function| function.names().map(move |name| (name, Some(function))));
    // These stand for forms, and have no name that SQL could call.
    let calls = calls.filter(|(name, _)| !name.contains([' ', ':']) && *name != "extract");
    calls.chain(FORMS.iter().map(|form| (*form, None))).collect()
}

impl<'a> Generator<'a> {
    pub(crate) fn new(seed: u64, table: &'a Table) -> Self {
        let mut random = Rng::with_seed(seed);
        Self { only_constants: random.u8(..6) == 0, random, table, lambda_parameters: Vec::new() }
    }

    /// An expression that deltatap takes or panics on, with this template outermost.
    pub(crate) fn expression(&mut self, template: (&str, Option<&Function>)) -> Option<String> {
        (0..50).find_map(|_| {
            let depth = self.random.usize(..3);
            Some(self.fill(template, depth))
                .filter(|sql| catch_unwind(AssertUnwindSafe(|| self.table.compile(sql).is_ok())).unwrap_or(true))
        })
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn fill(&mut self, (name, function): (&str, Option<&Function>), depth: usize) -> String {
        let family = self.pick(&FAMILIES);
        let Some(function) = function else {
            let pieces = name.split(['{', '}']).enumerate();
            return pieces
                .map(|(index, it)| if index % 2 == 0 { it.into() } else { self.operand(it, family, depth) })
                .collect();
        };
        let mut parameters = Vec::new();
        let omitted = self.random.usize(..3).min(function.parameters().filter(|it| it.starts_with('[')).count());
        for parameter in function.parameters().filter(|it| *it != "[...]") {
            let repeats = if parameter.contains("...") { self.random.usize(1..4) } else { 1 };
            parameters.extend(std::iter::repeat_n(parameter, repeats));
        }
        for _ in 0..omitted {
            parameters.iter().rposition(|it| it.starts_with('[')).map(|last| parameters.remove(last));
        }
        let mut args = |argument: fn(&mut Self, &str, &str, usize) -> String| {
            Vec::from_iter(parameters.iter().map(|it| argument(self, it.trim_matches(['[', ']', '.']), family, depth)))
        };
        match name {
            "[]" => args(Self::operand).join("[") + "]",
            "~" => format!("~{}", args(Self::operand)[0]),
            "and" | "or" | "div" => args(Self::operand).join(&format!(" {name} ")),
            _ if !name.starts_with(char::is_alphabetic) => args(Self::operand).join(&format!(" {name} ")),
            "in" | "not" | "when" => format!("`{name}`({})", args(Self::argument).join(", ")),
            _ => format!("{name}({})", args(Self::argument).join(", ")),
        }
    }

    fn operand(&mut self, parameter: &str, family: &str, depth: usize) -> String {
        let argument = self.argument(parameter, family, depth);
        let is_fixed = parameter == "type name" || constants_for(parameter).is_some();
        if is_fixed || self.random.u8(..4) == 0 { argument } else { format!("({argument})") }
    }

    fn argument(&mut self, parameter: &str, family: &str, depth: usize) -> String {
        if let Some((names, result)) = parameter.split_once(" -> ") {
            return self.lambda(names, result, family, depth);
        }
        if let Some(constants) = constants_for(parameter).or((parameter == "type name").then_some(TYPES)) {
            let may_vary = ["separator", "search", "characters", "padding", "unit"].contains(&parameter);
            if !may_vary || self.random.u8(..5) > 0 {
                return self.pick(&values(constants)).into();
            }
        }
        let columns = match self.random.u8(..30) {
            0 => return "NULL".into(),
            1..4 => self.pick(&FAMILIES),
            _ => columns_for(parameter, family),
        };
        let name = self.pick(&Vec::from_iter(columns.split(' ')));
        if !self.lambda_parameters.is_empty() && self.random.bool() {
            return self.lambda_parameters[self.random.usize(..self.lambda_parameters.len())].clone();
        }
        let (_, type_name, list) =
            COLUMNS.iter().find(|(known, ..)| *known == name).unwrap_or(&("", "INTERVAL", INTERVALS));
        if depth > 0
            && self.random.bool()
            && let Some(nested) = self.nested(type_name, depth - 1)
        {
            return nested;
        }
        let is_constant = self.only_constants || name == "interval" || self.random.u8(..10) < 3;
        if is_constant { self.pick(&values(list)).into() } else { name.into() }
    }

    /// An expression whose type is of the same kind as `type_name`.
    fn nested(&mut self, type_name: &str, depth: usize) -> Option<String> {
        let kind = |name: &str| name.to_lowercase().replace("big", "").chars().take(4).collect::<String>();
        let templates = templates();
        (0..15).find_map(|_| {
            let template = self.pick(&templates);
            let sql = Some(self.fill(template, depth)).filter(|sql| !is_inexact(sql))?;
            let is_in_lambda = !self.lambda_parameters.is_empty();
            (is_in_lambda || self.table.type_of(&sql).is_some_and(|own| kind(&own) == kind(type_name))).then_some(sql)
        })
    }

    fn lambda(&mut self, names: &str, result: &str, family: &str, depth: usize) -> String {
        let outer = self.lambda_parameters.len();
        let count = names.split(';').count() + usize::from(names == "x" && self.random.u8(..4) == 0);
        self.lambda_parameters.extend((outer..outer + count).map(|number| format!("p{number}")));
        let forms: &[&str] = match result {
            "condition" => {
                &["{value} > {value}", "{value} IS NULL", "10 / {number} < {number}", "{text} LIKE {like_pattern}"]
            }
            _ => &[
                "{number} + {number}",
                "concat({text}, {text})",
                "coalesce({value}, {value})",
                "{value}",
                "{number} * {count}",
            ],
        };
        let form = self.pick(forms);
        let body = if self.random.u8(..4) == 0 {
            self.argument(result, family, depth.max(1))
        } else {
            self.fill((form, None), depth)
        };
        let names = self.lambda_parameters.split_off(outer).join(", ");
        if count == 1 { format!("{names} -> {body}") } else { format!("({names}) -> {body}") }
    }
}

fn columns_for<'a>(parameter: &str, family: &'a str) -> &'a str {
    match parameter {
        "value" => family,
        "anything" => {
            "flag tiny small n i l f d price wide huge fine s digits times bin dt ts ntz ints tags doubles grid items m codes home v interval"
        }
        "condition" => "flag",
        "number" | "total" => NUMBERS,
        "operand" => "tiny small n i l f d price wide huge fine digits dt ts interval",
        "integer" => "tiny small n i l",
        "count" | "position" => "n n n n tiny i",
        "double" => "f d",
        "number_text" => "digits",
        "time_text" => "times times times dt ts ntz",
        "text_or_bytes" => "s s digits bin",
        "text_or_array" => "s s digits bin tags ints",
        "bytes" => "bin",
        "json" => "js",
        "url" => "url",
        "date" => "dt dt ts times",
        "timestamp" => "ts ts ntz dt times",
        "temporal" => "dt ts ntz times interval",
        "bound" => "n tiny dt ts",
        "interval" => "interval",
        "array" => "ints ints tags doubles grid items",
        "nested_array" => "grid",
        "entries" => "items",
        "map" => "m codes",
        "array_or_map" => "ints tags items m codes",
        "element" | "key" => "n n s d ints",
        "nested" => "ints doubles items m codes home grid v",
        "variant" => "v",
        _ => "s s s digits times",
    }
}
