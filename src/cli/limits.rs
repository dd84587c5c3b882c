use anyhow::Result;
use serde_json::json;

use super::flags::Output;
use crate::report;
use crate::size::Broker;
use crate::verdict::Verdict;

/// List brokers' size limits, with their sources
#[derive(clap::Args)]
#[command(after_help = "Example:\n  queuelab limits")]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub fn execute(args: Args) -> Result<Verdict> {
    let summary = json!({"format": 1, "limits": Broker::all()});
    args.output
        .print_and_save(&summary, || report::size::limits(Broker::all()))?;
    Ok(Verdict::Pass)
}
