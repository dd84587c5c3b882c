use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::experiment::point_to;
use super::flags::{Output, Wire};
use super::output::note;
use crate::capture::{self, Capture, Listener};
use crate::contract::path::Pointer;
use crate::contract::{Contract, Schema};
use crate::report::{self, shadow::Sheet};
use crate::shadow::{Judge, Pipeline, Rule, Step, Summary, Tally, guess_id};
use crate::size::declared_keys;
use crate::units::{Share, grouped};
use crate::verdict::Verdict;

const QUIET: Duration = Duration::from_millis(100);
const TOTALS_EVERY: Duration = Duration::from_secs(1);
/// After Ctrl-C, what a live source has already sent is judged for this long.
const LAST_CALL: Duration = Duration::from_secs(1);

/// Judge captured messages against a contract, with nothing sent
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  queuelab shadow capture.jsonl --schema new.schema.json --against old.schema.json --out shadow"
)]
pub struct Args {
    /// Files or folders, gzipped or not; - follows standard input
    #[arg(required_unless_present = "listen")]
    capture: Vec<PathBuf>,
    /// The contract; repeat to accept several versions
    #[arg(long, value_name = "FILE", required = true)]
    schema: Vec<PathBuf>,
    /// Today's schema, to show what the change newly rejects and accepts
    #[arg(long, value_name = "FILE")]
    against: Vec<PathBuf>,
    /// Where the version is, if not in schema_version
    #[arg(long, value_name = "POINTER")]
    version_field: Option<String>,
    /// Where the job's id is, for finding duplicates [default: guessed from the schema]
    #[arg(long, value_name = "POINTER")]
    id: Option<String>,
    /// The share of messages that may be rejected without failing
    #[arg(long, value_name = "SHARE", default_value = "0%")]
    tolerate: Share,
    /// The share of the limit that the budget leaves free
    #[arg(long, value_name = "SHARE", default_value = "20%")]
    headroom: Share,
    /// Take mirrored HTTP publishes until Ctrl-C; a port alone is on loopback
    #[arg(long, value_name = "[HOST:]PORT", conflicts_with_all = ["capture", "format"], value_parser = parse_address)]
    listen: Option<SocketAddr>,
    #[command(flatten, next_help_heading = "Reading captures")]
    reading: capture::Options,
    #[command(flatten)]
    wire: Wire,
    #[command(flatten)]
    output: Output,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text
        .trim_start_matches(':')
        .parse()
        .ok()
        .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback
        .or_else(|| text.to_socket_addrs().ok()?.next())
        .ok_or("write it as 8080 or 127.0.0.1:8080")
}

pub fn execute(args: Args) -> Result<Verdict> {
    let (judge, rule) = args.judge()?;
    let interruptions = crate::signals::interruptions()?;
    let (pipeline, skipped) = match args.listen {
        Some(address) => {
            let listener = Listener::start(address, &args.reading)?;
            note(&format!(
                "Listening on http://{}. Ctrl-C gives the report.",
                listener.address()
            ));
            let skipped = listener.skipped();
            (Pipeline::start(listener, judge.clone()), skipped)
        }
        None => {
            let capture = Capture::open(&args.capture, &args.reading)?;
            let skipped = capture.skipped();
            (Pipeline::start(capture, judge.clone()), skipped)
        }
    };
    let mut sheet = args.output.out.as_deref().map(Sheet::create).transpose()?;
    let is_live = args
        .capture
        .iter()
        .all(|path| path.as_os_str() == "-" || !(path.is_file() || path.is_dir()));
    let mut tally = Tally::default();
    let (mut last_totals, mut interrupted_at) = ((Instant::now(), 0), None);
    let partial = loop {
        if interruptions.try_recv().is_ok() {
            interrupted_at = Some(Instant::now());
        }
        match pipeline.next(QUIET)? {
            Step::Ended => break false,
            Step::Idle if interrupted_at.is_some() => break !is_live,
            Step::Idle => {}
            Step::Judged(batch) => batch.iter().for_each(|judged| {
                tally.add(judged);
                sheet.iter_mut().for_each(|sheet| sheet.add(judged));
            }),
        }
        if interrupted_at.is_some_and(|at| !is_live || at.elapsed() > LAST_CALL) {
            break !is_live;
        }
        if is_live && last_totals.0.elapsed() >= TOTALS_EVERY && last_totals.1 < tally.total {
            note(&format!(
                "{} messages so far: {} valid, {} rejected",
                grouped(tally.total),
                grouped(tally.valid),
                grouped(tally.rejected)
            ));
            last_totals = (Instant::now(), tally.total);
        }
    };
    if tally.total == 0 {
        let passed_over: String = skipped
            .counts()
            .iter()
            .map(|(what, count)| format!("; passed over {count} {what}"))
            .collect();
        bail!("the capture is empty: it holds no messages to judge{passed_over}");
    }
    let summary = Summary::of(tally, &judge, &rule, skipped.counts(), partial);
    args.output
        .print_and_save(&summary, || report::shadow::terminal(&summary))?;
    if let Some((folder, sheet)) = args.output.out.as_ref().zip(sheet) {
        sheet.finish()?;
        report::save(&folder.join("report.html"), report::shadow::html(&summary)?)?;
        point_to(folder);
    }
    Ok(summary.verdict)
}

impl Args {
    fn judge(&self) -> Result<(Arc<Judge>, Rule)> {
        let load = |paths: &[PathBuf]| paths.iter().map(Schema::load).collect::<Result<Vec<_>>>();
        let (schemas, old) = (load(&self.schema)?, load(&self.against)?);
        let transport = self.wire.transport();
        let contract = |schemas: &[Schema]| {
            Contract::accepting(
                schemas.to_vec(),
                self.version_field.as_deref(),
                transport.room(),
            )
        };
        let rule = Rule {
            tolerated: self.tolerate,
            headroom: self.headroom,
            declared: schemas
                .iter()
                .chain(&old)
                .flat_map(|schema| declared_keys(schema.document()))
                .collect(),
        };
        let judge = Judge {
            contract: contract(&schemas)?,
            old: (!old.is_empty()).then(|| contract(&old)).transpose()?,
            re_encode: self.wire.encoder.is_some(),
            id: self
                .id
                .as_deref()
                .map(Pointer::new)
                .or_else(|| schemas.iter().find_map(guess_id)),
            transport,
        };
        Ok((Arc::new(judge), rule))
    }
}
