use std::io::{BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::flags::Wire;
use super::output::note;
use crate::contract::{Contract, Schema};
use crate::generate::{Kind, Mix};
use crate::verdict::Verdict;

/// Write hard messages for a schema, valid and invalid, as JSON Lines
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  queuelab generate --schema reminder.schema.json --count 1000 --kind near-limit,escaped"
)]
pub struct Args {
    /// A JSON Schema, draft-07 or 2020-12
    #[arg(long, value_name = "FILE")]
    schema: PathBuf,
    /// How many messages to write
    #[arg(long, value_name = "N", default_value_t = 100)]
    count: u64,
    /// The same seed gives the same messages
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Only these kinds [default: a mix, mostly valid]
    #[arg(
        long,
        visible_alias = "kinds",
        value_name = "KIND,...",
        value_delimiter = ','
    )]
    kind: Vec<Kind>,
    /// Where a message holds its version [default: a required integer schema_version]
    #[arg(long, value_name = "POINTER")]
    version_field: Option<String>,
    /// Accepted for symmetry: the output is always JSON Lines
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    wire: Wire,
}

#[derive(Serialize)]
struct Line<'a> {
    kind: Kind,
    expect: Option<&'static str>,
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

pub fn execute(args: Args) -> Result<Verdict> {
    let schema = Schema::load(&args.schema)?;
    let transport = args.wire.transport();
    let contract = Contract::accepting(
        vec![schema.clone()],
        args.version_field.as_deref(),
        transport.room(),
    )?;
    let mut mix = Mix::new(&schema, contract, &transport, &args.kind, args.seed)?;
    note(&format!(
        "Encoder: {}; {transport}",
        transport.weights().encoder()
    ));
    mix.left_out
        .iter()
        .for_each(|reason| note(&format!("Left out {reason}")));
    crate::shape::unknown_keywords(schema.document())
        .iter()
        .for_each(|at| {
            note(
                &schema
                    .mistake(at, "this keyword is not understood, and was ignored")
                    .to_string(),
            )
        });
    let mut output = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
    let mut line = Vec::new();
    let mut written = Ok(());
    for _ in 0..args.count {
        let message = mix.next()?;
        let body = std::str::from_utf8(&message.body).ok();
        let body_base64 = body
            .is_none()
            .then(|| BASE64_STANDARD.encode(&message.body));
        let expect = message.expect.map(|code| code.as_str());
        line.clear();
        serde_json::to_writer(
            &mut line,
            &Line {
                kind: message.kind,
                expect,
                bytes: message.bytes,
                body,
                body_base64,
            },
        )?;
        line.push(b'\n');
        written = output.write_all(&line);
        if written.is_err() {
            break;
        }
    }
    match written.and_then(|()| output.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(Verdict::Pass),
    }
}
