//! An expression gives Spark's type and values, or it is refused.
//!
//! `EXPRESSIONS=20000` generates more expressions than CI does, and `FIRST_SEED=n` other ones.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{
    awkward,
    cell::Answer,
    filters::Filters,
    generator::{Generator, templates},
    oracle::spark,
    table::Table,
    verdict::{Verdict, judge},
};

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

#[test]
#[ignore = "needs Spark: run tests/run"]
fn generated_expressions_give_what_spark_gives() {
    let mut spark = spark();
    let folder = tempfile::tempdir().unwrap();
    let table = Table::of(&mut spark, &awkward::table_query(), Some(folder.path()));
    let mut filters = Filters::new(folder.path());
    let templates = templates();
    let first = number("FIRST_SEED").unwrap_or(0);
    let mut counts = BTreeMap::<&str, u64>::new();
    for seed in first..first + number("EXPRESSIONS").unwrap_or(templates.len() as u64) {
        let sql =
            Generator::new(seed, &table).expression(templates[seed as usize % templates.len()]).unwrap_or_default();
        let (outcome, difference) = match judge(&mut spark, &table, &sql) {
            Verdict::AsSpark => ("as Spark", filters.difference(&mut spark, &table, &sql, seed)),
            Verdict::Different(how) => ("different", Some(how)),
            Verdict::Refused(_) => ("not generated", None),
            Verdict::PastALimit => ("past a limit", None),
        };
        difference.as_ref().inspect(|how| println!("seed {seed}: {sql}\n    {how}"));
        *counts.entry(if difference.is_some() { "different" } else { outcome }).or_default() += 1;
    }
    println!("{counts:?}, of which {} were pushed down", filters.pushed_down);
    assert!(!counts.contains_key("different"));
    let total: u64 = counts.values().sum();
    assert!(counts["as Spark"] * 100 >= total * 95 && filters.pushed_down * 20 >= total, "too few were compared");
}

#[test]
#[ignore = "needs Spark: run tests/run"]
fn corner_cases_give_what_spark_gives() {
    let mut spark = spark();
    let table = Table::of(&mut spark, "SELECT 1 AS id", None);
    let verdicts = awkward::CORNERS.iter().map(|sql| (sql, judge(&mut spark, &table, sql)));
    let wrong = Vec::from_iter(verdicts.filter(|(_, verdict)| !matches!(verdict, Verdict::AsSpark)));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[ignore = "needs Spark: run tests/run"]
fn most_examples_of_sparks_manual_give_its_value_and_none_gives_another() {
    let mut spark = spark();
    let table = Table::of(&mut spark, "SELECT 1 AS id", None);
    let (manual, _) = spark.ask(json!({"ask": "manual"}));
    let mut counts = BTreeMap::<&str, u64>::new();
    for (sql, group) in manual["examples"].as_object().unwrap() {
        // Some examples read a table, select several expressions, or need a setting.
        let sql = &format!("({sql})");
        if !matches!(spark.evaluate(sql, true), Some(Answer::Rows { cells, .. }) if !cells[0].has_failed()) {
            continue;
        }
        let (outcome, detail) = match judge(&mut spark, &table, sql) {
            Verdict::AsSpark => ("as Spark", None),
            Verdict::PastALimit => ("refused", None),
            Verdict::Refused(why) => ("refused", Some(why)),
            Verdict::Different(how) => ("different", Some(format!("{sql}: {how}"))),
        };
        detail.inspect(|detail| println!("{outcome} {group}: {detail}"));
        *counts.entry(outcome).or_default() += 1;
    }
    println!("{counts:?}");
    assert!(!counts.contains_key("different"));
    assert!(counts["as Spark"] * 100 >= counts.values().sum::<u64>() * 80);

    let names = manual["names"].as_array().unwrap();
    let in_both: Vec<_> =
        deltatap_sql::datafusion_names().into_iter().filter(|name| names.contains(&json!(name))).collect();
    assert!(in_both.is_empty(), "these would mean something else than in Spark: {in_both:?}");
}
