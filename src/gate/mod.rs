//! The CI gate on size headroom: from a schema's worst case, or from sizes seen.

mod baseline;
mod seen;
mod worst_case;

use std::collections::BTreeMap;

use serde::Serialize;

pub use baseline::Baseline;
pub use seen::Seen;
pub use worst_case::{Narrowing, WorstCase};

use crate::size::{Batch, Transport};
use crate::units::Share;
use crate::verdict::{Check, Verdict};

/// What sizes are held to.
#[derive(Clone, Debug)]
pub struct Rule {
    pub transport: Transport,
    /// Whether the user chose the transport's encoder.
    pub has_encoder: bool,
    pub headroom: Share,
    pub batch: Option<Batch>,
}

impl Rule {
    pub fn budget(&self) -> u64 {
        self.headroom.budget(self.transport.limit.bytes())
    }

    /// The largest wrapped message that leaves the headroom.
    pub fn room(&self) -> u64 {
        self.budget().saturating_sub(self.transport.overhead())
    }
}

#[derive(Serialize)]
pub struct Summary {
    pub format: u32,
    pub verdict: Verdict,
    pub limit: u64,
    pub limit_name: Option<String>,
    pub headroom: Share,
    pub budget: u64,
    /// Attributes, framing and the reserve, which share the budget with the message.
    pub overhead_bytes: u64,
    /// `None` where messages were counted as they are.
    pub encoder: Option<String>,
    pub wrap: Vec<String>,
    pub assumptions: Vec<String>,
    pub worst_case: WorstCase,
    pub seen: Vec<Seen>,
    pub checks: Vec<Check>,
    #[serde(skip)]
    pub setting: String,
}

impl Summary {
    pub fn new(rule: &Rule, worst_case: Option<WorstCase>, seen: Vec<Seen>) -> Self {
        let transport = &rule.transport;
        let mut checks = transport.attribute_checks();
        checks.extend(
            worst_case
                .iter()
                .flat_map(|worst_case| worst_case.checks(rule)),
        );
        checks.extend(seen.iter().flat_map(|seen| seen.checks(rule)));
        let worst_case = worst_case.unwrap_or_else(|| WorstCase::of_seen(&seen));
        let encoder = worst_case
            .encoder
            .or(rule.has_encoder.then_some(transport.encoder));
        let named = match encoder {
            Some(encoder) if rule.has_encoder || transport.wrappers.starts_with_celery() => {
                encoder.to_string()
            }
            Some(encoder) => {
                format!("{encoder} (the costliest for this schema; name yours with --encoder)")
            }
            None => "none (counted as captured)".into(),
        };
        Self {
            format: 1,
            verdict: Verdict::worst(checks.iter().map(|check| check.verdict)),
            limit: transport.limit.bytes(),
            limit_name: transport.limit.broker().map(|broker| broker.name.clone()),
            headroom: rule.headroom,
            budget: rule.budget(),
            overhead_bytes: transport.overhead(),
            encoder: encoder.map(|encoder| encoder.to_string()),
            wrap: transport.wrappers.names(),
            assumptions: worst_case.assumptions.clone(),
            setting: format!("Encoder: {named}; {transport}"),
            worst_case,
            seen,
            checks,
        }
    }

    pub fn add(&mut self, check: Check) {
        self.verdict = self.verdict.max(check.verdict);
        self.checks.push(check);
    }

    /// Every size that a baseline keeps, by name. An unbounded one is `None`.
    fn sizes(&self) -> BTreeMap<String, Option<u64>> {
        let mut sizes = BTreeMap::new();
        if self.worst_case.bounded.is_some() {
            sizes.insert("worst_case".to_owned(), self.worst_case.bytes);
        }
        for seen in &self.seen {
            let named = [
                ("p50", seen.bytes.p50),
                ("p95", seen.bytes.p95),
                ("max", seen.bytes.max),
            ];
            sizes.extend(named.map(|(name, bytes)| (format!("{}.{name}", seen.name), bytes)));
        }
        sizes
    }
}
