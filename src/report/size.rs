//! Sizes and limits for a terminal.

use std::fmt::Write;

use super::text::columns;
use crate::size::{Broker, Measured};
use crate::units::grouped;

/// More messages than this are shown as the largest few.
const SHOWN: usize = 10;

pub fn messages(measured: &[Measured], limit: u64) -> String {
    let mut shown: Vec<&Measured> = measured.iter().collect();
    let mut text = String::new();
    if shown.len() > SHOWN {
        shown.sort_by_key(|message| std::cmp::Reverse((message.code.is_some(), message.bytes)));
        shown.truncate(SHOWN);
        let _ = writeln!(
            text,
            "The {SHOWN} worst of {} messages; --json lists all.",
            grouped(measured.len() as u64)
        );
    }
    for message in shown {
        let judgement = match (message.code, message.over_at) {
            (Some(code), Some(layer)) => format!("{code}, from the layer `{layer}` on"),
            (Some(code), None) => code.to_owned(),
            (None, _) => "fits".to_owned(),
        };
        let share = 100.0 * message.counted_bytes as f64 / limit as f64;
        let _ = writeln!(
            text,
            "\nLine {}: {} bytes, {share:.1}% of the limit: {judgement}",
            message.line,
            grouped(message.bytes)
        );
        let row = |kind: &str, name: &str, bytes| {
            vec![format!("  {kind}"), name.to_owned(), grouped(bytes)]
        };
        let layers = message
            .layers
            .iter()
            .map(|layer| row("layer", layer.name, layer.bytes));
        let extras = (message.counted_bytes > message.bytes).then(|| {
            row(
                "total",
                "with attributes and reserve",
                message.counted_bytes,
            )
        });
        let fields = message
            .fields
            .iter()
            .map(|field| row("field", &field.path, field.bytes));
        text += &columns(&layers.chain(extras).chain(fields).collect::<Vec<_>>(), 2);
    }
    text
}

pub fn limits(brokers: &[Broker]) -> String {
    let mut text = String::new();
    for broker in brokers {
        let standing = if broker.confirmed {
            ""
        } else {
            " (unconfirmed)"
        };
        let _ = writeln!(
            text,
            "{}: {} bytes{standing}, {}",
            broker.name,
            grouped(broker.bytes),
            broker.system
        );
        let _ = writeln!(
            text,
            "  counts: {}\n  source: {} ({})",
            broker.counts, broker.source, broker.date
        );
    }
    text + "\nUse a name with --limit, or override it: --limit sqs=256KiB keeps SQS's rules at another size.\n"
}
