//! What a tally amounts to: the verdict, what to fix first, and the caveats.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::groups::{Group, Groups, Place};
use super::tally::{Change, Fault, Large, MOST_IDS, Subset};
use super::{Judge, Tally};
use crate::capture::{DUMP_CAVEAT, Format, REBUILT_CAVEAT};
use crate::contract::Rejection;
use crate::size::{Distribution, FieldCost, Percentiles, costliest_fields};
use crate::units::{Share, grouped};
use crate::verdict::Verdict;

const FIELDS_SHOWN: usize = 3;

pub struct Rule {
    pub tolerated: Share,
    pub headroom: Share,
    /// The keys that the schemas name, which outputs may show.
    pub declared: HashSet<String>,
}

#[derive(Serialize)]
pub struct Summary {
    pub format: u32,
    pub verdict: Verdict,
    pub reason: String,
    /// A file was not read to its end.
    pub partial: bool,
    pub total: u64,
    pub valid: u64,
    pub rejected: u64,
    pub unjudged: u64,
    pub codes: BTreeMap<&'static str, u64>,
    pub code_places: BTreeMap<&'static str, Group>,
    pub bytes: Percentiles,
    pub limit: u64,
    pub budget: u64,
    pub over_budget: u64,
    pub encoder: Option<String>,
    pub wrap: Vec<String>,
    pub suggested_threshold: Option<Threshold>,
    pub sources: Vec<Read>,
    /// Most frequent first. A message counts under each of its faults.
    pub fields: Vec<Finding>,
    pub versions: Vec<Part<i64>>,
    pub tasks: Vec<Part<String>>,
    pub largest: Vec<Offender>,
    pub id_path: Option<String>,
    /// `None` with no id to look at.
    pub duplicate_ids: Option<Group>,
    pub redeliveries: Group,
    pub against: Option<Against>,
    pub skipped: BTreeMap<&'static str, u64>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub sizes: Distribution,
    #[serde(skip)]
    pub transport: String,
}

#[derive(Serialize)]
pub struct Threshold {
    pub bytes: u64,
    pub messages_over: u64,
}

#[derive(Serialize)]
pub struct Read {
    pub name: String,
    pub format: Format,
    pub messages: u64,
}

#[derive(Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub fault: Fault,
    #[serde(flatten)]
    pub group: Group,
}

#[derive(Serialize)]
pub struct Part<Name> {
    pub name: Option<Name>,
    #[serde(flatten)]
    pub counts: Subset,
    pub places: Vec<Place>,
}

#[derive(Serialize)]
pub struct Offender {
    #[serde(flatten)]
    pub message: Large,
    pub fields: Vec<FieldCost>,
}

#[derive(Serialize)]
pub struct Against {
    pub newly_rejected: Changed,
    pub newly_accepted: Changed,
}

#[derive(Serialize)]
pub struct Changed {
    pub count: u64,
    pub fields: Vec<Finding>,
}

impl Summary {
    pub fn of(
        tally: Tally,
        judge: &Judge,
        rule: &Rule,
        skipped: BTreeMap<&'static str, u64>,
        partial: bool,
    ) -> Self {
        let transport = &judge.transport;
        let budget = rule
            .headroom
            .budget(transport.limit.bytes())
            .saturating_sub(transport.overhead());
        let unjudged = tally.total - tally.valid - tally.rejected;
        let (verdict, reason) = decide(&tally, unjudged, rule.tolerated, partial);
        let changed = |change: &Change| Changed {
            count: change.messages,
            fields: findings(&change.faults),
        };
        let offender = |(large, message): &(Large, bytes::Bytes)| Offender {
            message: large.clone(),
            fields: serde_json::from_slice(message)
                .map(|value| {
                    costliest_fields(&value, transport.encoder, &rule.declared, FIELDS_SHOWN)
                })
                .unwrap_or_default(),
        };
        Self {
            format: 1,
            verdict,
            reason,
            partial,
            total: tally.total,
            valid: tally.valid,
            rejected: tally.rejected,
            unjudged,
            codes: tally
                .codes
                .iter()
                .map(|(code, group)| (*code, group.count))
                .collect(),
            bytes: tally.sizes.percentiles(),
            limit: transport.limit.bytes(),
            budget,
            over_budget: tally.sizes.over(budget),
            encoder: judge.re_encode.then(|| transport.encoder.to_string()),
            wrap: transport.wrappers.names(),
            suggested_threshold: threshold(&tally.sizes, budget),
            sources: tally
                .sources
                .iter()
                .map(|(source, messages)| Read {
                    name: source.name.clone(),
                    format: source.format,
                    messages: *messages,
                })
                .collect(),
            fields: findings(&tally.faults),
            versions: if judge.contract.version_field().is_some() {
                parts(&tally.versions)
            } else {
                Vec::new()
            },
            tasks: parts(&tally.tasks),
            largest: tally.largest.iter().map(offender).collect(),
            id_path: judge.id.as_ref().map(|id| id.as_str().to_owned()),
            against: judge.old.as_ref().map(|_| Against {
                newly_rejected: changed(&tally.newly_rejected),
                newly_accepted: changed(&tally.newly_accepted),
            }),
            notes: notes(&tally, judge, &skipped),
            skipped,
            duplicate_ids: judge.id.as_ref().map(|_| tally.duplicate_ids),
            redeliveries: tally.redeliveries,
            code_places: tally.codes,
            sizes: tally.sizes,
            transport: transport.to_string(),
        }
    }
}

fn decide(tally: &Tally, unjudged: u64, tolerated: Share, partial: bool) -> (Verdict, String) {
    let allowed = tolerated.of(tally.total);
    let (total, rejected) = (grouped(tally.total), grouped(tally.rejected));
    let share = 100.0 * tally.rejected as f64 / tally.total as f64;
    let found = match tally.rejected {
        0 => format!("None of {total} messages would be rejected"),
        _ => format!("{rejected} of {total} messages ({share:.2}%) would be rejected"),
    };
    if tally.rejected > allowed {
        (Verdict::Fail, format!("{found}."))
    } else if partial {
        (
            Verdict::Inconclusive,
            format!("{found}, but reading was interrupted."),
        )
    } else if tally.rejected + unjudged > allowed || unjudged == tally.total {
        (
            Verdict::Inconclusive,
            format!("{found}, but {} could not be judged.", grouped(unjudged)),
        )
    } else if tally.rejected + unjudged > 0 {
        (
            Verdict::Pass,
            format!(
                "{found} and {} could not be judged, which is within the tolerated {tolerated}.",
                grouped(unjudged)
            ),
        )
    } else {
        (Verdict::Pass, format!("{found}."))
    }
}

/// A round size with room above nearly all of today's messages, and never over the budget.
fn threshold(sizes: &Distribution, budget: u64) -> Option<Threshold> {
    let bytes = (sizes.percentile(990)? * 5 / 4)
        .max(1024)
        .next_power_of_two()
        .min(budget);
    Some(Threshold {
        bytes,
        messages_over: sizes.over(bytes),
    })
}

fn findings(faults: &Groups<Fault>) -> Vec<Finding> {
    let mut found: Vec<_> = faults
        .iter()
        .map(|(fault, group)| Finding {
            fault: fault.clone(),
            group: group.clone(),
        })
        .collect();
    found
        .iter_mut()
        .filter(|finding| finding.fault.code.is_empty())
        .for_each(|rest| rest.fault.reason = "other faults, too varied to list");
    found.sort_by_key(|finding| Reverse(finding.group.count));
    found
}

fn parts<Name: Ord + Clone>(groups: &Groups<Option<Name>, Subset>) -> Vec<Part<Name>> {
    groups
        .iter()
        .map(|(name, counts)| Part {
            name: name.clone(),
            counts: counts.clone(),
            places: counts.first.places.clone(),
        })
        .collect()
}

fn notes(tally: &Tally, judge: &Judge, skipped: &BTreeMap<&'static str, u64>) -> Vec<String> {
    let is_dump = tally
        .sources
        .iter()
        .any(|(source, _)| source.format.is_broker_dump());
    let is_encoded_twice = tally
        .faults
        .iter()
        .any(|(fault, _)| fault.reason == Rejection::ENCODED_TWICE);
    let counted =
        |count: u64, text: &str| (count > 0).then(|| format!("{} {text}", grouped(count)));
    let notes = [
        is_dump.then(|| DUMP_CAVEAT.to_owned()),
        (tally.rebuilt > 0 && !judge.re_encode).then(|| REBUILT_CAVEAT.to_owned()),
        counted(tally.celery, "Celery messages were sized whole, and their arguments judged. --task picks one task."),
        counted(tally.sns_left_whole, "bodies are SNS notifications. Add --unwrap sns to judge the message inside."),
        is_encoded_twice.then(|| "Some bodies were encoded twice. Mend the producer, or add --unwrap json-string if that is by design.".to_owned()),
        counted(tally.with_attributes, "messages have attributes, which count toward the limit but not in the sizes shown."),
        counted(tally.received_before, "messages had been received before. Each read of a live queue is a delivery."),
        judge.id.is_none().then(|| "No id was found in the schema, so duplicates were not sought. Name it with --id.".to_owned()),
        tally.ids.has_overflowed.then(|| format!("Only repeats of the first {} ids were sought.", grouped(MOST_IDS as u64))),
    ];
    let passed_over = skipped
        .iter()
        .map(|(what, count)| format!("Passed over: {} {what}.", grouped(*count)));
    notes.into_iter().flatten().chain(passed_over).collect()
}
