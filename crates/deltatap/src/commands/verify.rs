use deltatap_core::Result;
use deltatap_format::printable;
use deltatap_runtime::{Difference, Mismatch, RowComparison, Stream, Verdict};
use serde_json::{Value, json};

use super::{
    App,
    output::{ListFormat, Listing, print},
    selection::Selection,
};
use crate::exit::Exit;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    listing: Listing,
}

pub(crate) async fn run(app: &App, args: Args) -> Result<Exit> {
    let mut differs = false;
    let show = |stream: &Stream, verdict: Verdict| {
        differs |= matches!(&verdict, Verdict::Compared(_, found) if !found.is_equal());
        match args.listing.format {
            ListFormat::Json => print(as_json(stream, &verdict)),
            ListFormat::Table => print(format!("{}: {}", stream.id, as_text(&verdict))),
        }
    };
    let exit = args.selection.load(app).await?.for_each(deltatap_runtime::verify, show).await?;
    Ok(if differs { Exit::Failed } else { exit })
}

fn as_json(stream: &Stream, verdict: &Verdict) -> Value {
    let mut item = json!({"pipeline": stream.id.pipeline, "table": stream.id.table, "sink": stream.id.sink});
    match verdict {
        Verdict::Skipped(reason) => (item["result"], item["reason"]) = ("skipped".into(), json!(reason)),
        Verdict::Compared(version, found) => {
            item["result"] = if found.is_equal() { "equal" } else { "differs" }.into();
            item["version"] = json!(version);
            json!(found).as_object().into_iter().flatten().for_each(|(name, value)| item[name] = value.clone());
        }
    }
    item
}

fn as_text(verdict: &Verdict) -> String {
    let (place, found) = match verdict {
        Verdict::Skipped(reason) => return format!("skipped: {reason}"),
        Verdict::Compared(label, found) => (label.phrase(), found),
    };
    let RowComparison { source_rows, target_rows, missing, extra, different, examples } = found;
    if found.is_equal() {
        return format!("equal at {place}, {source_rows} rows");
    }
    let example = |Difference { key, problem, columns }: &Difference| match problem {
        Mismatch::Missing => format!("\n  missing    {}", printable(key)),
        Mismatch::Extra => format!("\n  extra      {}", printable(key)),
        Mismatch::Different => format!("\n  different  {} in {}", printable(key), printable(&columns.join(", "))),
    };
    format!(
        "differs at {place}: {missing} missing, {extra} extra, {different} different \
         ({source_rows} rows in the source, {target_rows} in the target){}",
        examples.iter().map(example).collect::<String>()
    )
}
