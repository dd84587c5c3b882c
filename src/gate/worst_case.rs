//! The largest message that a schema allows: an upper bound, and a valid witness near it.

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::Value;

use super::{Rule, Seen};
use crate::contract::Schema;
use crate::generate::{Generator, Style};
use crate::shape::{Assumption, Bounds, Graph, Growth, UNBOUNDED, unknown_keywords};
use crate::size::{Encoder, FieldCost, Transport, costliest_fields, declared_keys};
use crate::units::grouped;
use crate::verdict::{Check, Verdict};

/// A witness is not grown past this, or twice the limit: it has made its point.
const LARGEST_WITNESS: u64 = 8 << 20;

/// Bounds to suggest, from generous to tight: characters, items or entries, and free-form bytes.
const SUGGESTED: [(u64, u64, u64); 10] = [
    (4096, 100, 16384),
    (2048, 50, 8192),
    (1024, 50, 4096),
    (512, 50, 2048),
    (254, 40, 1024),
    (254, 20, 1024),
    (128, 20, 512),
    (100, 10, 256),
    (64, 5, 128),
    (32, 2, 64),
];

/// What the user promises about the producer, beyond the schema.
#[derive(Clone, Debug, Default)]
pub struct Narrowing {
    pub closed: bool,
    pub assumptions: Vec<Assumption>,
}

#[derive(Default, Serialize)]
pub struct WorstCase {
    /// `None` without a schema: sizes seen bound nothing.
    pub bounded: Option<bool>,
    /// The upper bound, or without a schema the largest size seen.
    pub bytes: Option<u64>,
    pub unbounded: Vec<String>,
    pub witness_bytes: Option<u64>,
    /// The costliest fields of the witness, before wrappers.
    pub fields: Vec<FieldCost>,
    pub causes: Vec<Cause>,
    /// `--assume` values under which the schema would fit.
    pub would_fit_with: Vec<String>,
    pub closing_helps: bool,
    pub unknown_keywords: Vec<String>,
    #[serde(skip)]
    pub witness: Option<Value>,
    #[serde(skip)]
    pub encoder: Option<Encoder>,
    #[serde(skip)]
    pub assumptions: Vec<String>,
}

#[derive(Serialize)]
pub struct Cause {
    pub path: String,
    pub line: Option<usize>,
    pub reason: &'static str,
    pub fix: String,
}

impl WorstCase {
    pub fn of_seen(seen: &[Seen]) -> Self {
        Self {
            bytes: seen.iter().filter_map(|seen| seen.bytes.max).max(),
            ..Self::default()
        }
    }

    pub fn of_schema(schema: &Schema, narrowing: &Narrowing, rule: &Rule) -> Result<Self> {
        let mut graph = Graph::read(schema)?;
        graph.keep_only_objects();
        let assumptions = narrow(&mut graph, narrowing)?;
        let transport = if rule.has_encoder {
            rule.transport.clone()
        } else {
            costliest(&graph, &rule.transport)
        };
        let (bounds, bytes) = bound(&graph, &transport);
        let places = graph.unbounded(&bounds);
        let suggested = bytes
            .is_none()
            .then(|| suggest(&graph, &transport, rule.room()))
            .flatten()
            .unwrap_or_default();
        let causes = places.iter().map(|place| {
            let most = suggested
                .iter()
                .find(|assumption| assumption.path == place.keyword_path())
                .map(|assumption| assumption.most);
            let (reason, fix) = advice(place.growth, most);
            Cause {
                path: place.path.clone(),
                line: schema.line_of(&place.schema),
                reason,
                fix,
            }
        });
        let mut closed = graph.clone();
        closed.close();
        let mut worst_case = Self {
            bounded: Some(bytes.is_some()),
            bytes,
            unbounded: places.iter().map(|place| place.path.clone()).collect(),
            causes: causes.collect(),
            would_fit_with: suggested.iter().map(Assumption::to_string).collect(),
            closing_helps: closed.unbounded(&bound(&closed, &transport).0).len() < places.len(),
            unknown_keywords: unknown_keywords(schema.document()),
            encoder: Some(bounds.weights.encoder()),
            assumptions,
            ..Self::default()
        };
        let mut generator = Generator::new(schema, graph, &transport, 0)?;
        let limit = transport.limit.bytes();
        let largest = LARGEST_WITNESS.max(limit.saturating_mul(2));
        let witness = match bytes {
            // Room to spare, so that every field is filled.
            Some(bytes) if bytes <= largest && !transport.wrappers.compresses() => generator.valid(
                Style::Maximal,
                bounds.most(generator.graph().root) * 2 + 1000,
            ),
            Some(bytes) => generator
                .at_least(bytes.min(largest))
                .map(|(value, _)| value),
            None => generator
                .at_least(limit + limit / 16)
                .map(|(value, _)| value),
        };
        let witness = witness.map_or_else(|| generator.ordinary(Style::Typical), Ok)?;
        let as_sent = transport
            .wrappers
            .starts_with_celery()
            .then(|| generator.graph().with_python_types(&witness));
        let as_sent = as_sent.as_ref().unwrap_or(&witness);
        worst_case.witness_bytes = Some(generator.wrapped_bytes(as_sent));
        worst_case.fields = costliest_fields(
            as_sent,
            bounds.weights.encoder(),
            &declared_keys(schema.document()),
            5,
        );
        worst_case.witness = Some(witness);
        Ok(worst_case)
    }

    pub(super) fn checks(&self, rule: &Rule) -> Vec<Check> {
        let (room, witness) = (rule.room(), self.witness_bytes.unwrap_or(0));
        let budget = format!("the budget of {} bytes", grouped(room));
        let found = format!("a valid message of {} bytes", grouped(witness));
        let blame = self.fields.first().map_or(String::new(), |field| {
            format!("; {} costs most", field.path)
        });
        let (verdict, detail) = match self.bytes {
            None => (
                Verdict::Fail,
                format!(
                    "nothing bounds {}; found {found}, against {budget}",
                    list(&self.unbounded)
                ),
            ),
            Some(bound) if bound <= room => {
                let nearest = if witness == bound {
                    String::new()
                } else {
                    format!(" (the largest found has {})", grouped(witness))
                };
                (
                    Verdict::Pass,
                    format!(
                        "no valid message is over {} bytes{nearest}, within {budget}",
                        grouped(bound)
                    ),
                )
            }
            Some(bound) if witness > room => {
                let bound = if witness == bound {
                    String::new()
                } else {
                    format!(" (the upper bound is {})", grouped(bound))
                };
                (
                    Verdict::Fail,
                    format!("{found}{bound} is over {budget}{blame}"),
                )
            }
            Some(bound) => {
                let detail = format!(
                    "the upper bound of {} bytes is over {budget}, but the largest found is {found}{blame}",
                    grouped(bound)
                );
                (Verdict::Inconclusive, detail)
            }
        };
        let mut checks = vec![Check::new("worst_case", verdict, detail)];
        if !self.unknown_keywords.is_empty() {
            let detail = format!(
                "not understood: {}; correct the spelling, or start the name with x-",
                list(&self.unknown_keywords)
            );
            checks.push(Check::new("keywords", Verdict::Inconclusive, detail));
        }
        if let (Some(batch), Some(bound)) = (rule.batch, self.bytes) {
            let whole = |bytes: u64| {
                (bytes + rule.transport.overhead()).saturating_mul(batch.messages as u64)
            };
            let mut check = batch.check(whole(bound));
            if check.verdict == Verdict::Fail && whole(witness) <= batch.limit {
                check.verdict = Verdict::Inconclusive;
            }
            checks.push(check);
        }
        checks
    }
}

fn list(paths: &[String]) -> String {
    let more = paths
        .len()
        .checked_sub(3)
        .filter(|more| *more > 0)
        .map_or(String::new(), |more| format!(" and {more} more"));
    paths[..paths.len().min(3)].join(", ") + &more
}

fn narrow(graph: &mut Graph, narrowing: &Narrowing) -> Result<Vec<String>> {
    let mut sentences = Vec::new();
    if narrowing.closed {
        graph.close();
        sentences.push("--closed: the producer writes only declared properties".to_owned());
    }
    for assumption in &narrowing.assumptions {
        let units: Vec<&str> = graph.assume(assumption).into_iter().collect();
        if units.is_empty() {
            bail!(
                "--assume {assumption}: the schema has nothing there that can grow; copy a path from the list of unbounded ones"
            );
        }
        sentences.push(format!(
            "--assume {assumption}: at most {} {}",
            grouped(assumption.most),
            units.join(" or ")
        ));
    }
    Ok(sentences)
}

fn bound(graph: &Graph, transport: &Transport) -> (Bounds, Option<u64>) {
    let bounds = Bounds::new(
        graph,
        transport.weights(),
        transport.wrappers.starts_with_celery(),
    );
    let most = bounds.most(graph.root);
    let bytes = (most != UNBOUNDED).then(|| bounds.weights.ceiling(most));
    (bounds, bytes)
}

/// Where the schema is unbounded, the profile that a character can cost most in.
fn costliest(graph: &Graph, transport: &Transport) -> Transport {
    let cost = |transport: &Transport| {
        let (bounds, bytes) = bound(graph, transport);
        (bytes, bounds.weights.character('😀'), bounds.comma)
    };
    let all = Encoder::ALL
        .into_iter()
        .rev()
        .map(|encoder| transport.with_encoder(encoder));
    all.max_by_key(cost).unwrap_or_else(|| transport.clone())
}

/// The most generous of the usual bounds under which the schema fits.
fn suggest(graph: &Graph, transport: &Transport, room: u64) -> Option<Vec<Assumption>> {
    SUGGESTED
        .into_iter()
        .find_map(|(characters, items, free_bytes)| {
            let (mut graph, mut made) = (graph.clone(), Vec::new());
            // Paths that share a name or a definition come into view a round later.
            for _ in 0..4 {
                let (bounds, bytes) = bound(&graph, transport);
                if let Some(bytes) = bytes {
                    return (bytes <= room).then_some(made);
                }
                for place in graph.unbounded(&bounds).into_iter().take(300) {
                    let most = match place.growth {
                        Growth::Characters => characters,
                        Growth::KeyCharacters => characters.min(64),
                        Growth::Items | Growth::Entries => items,
                        Growth::UndeclaredMembers | Growth::AnyValue | Growth::Recursion => {
                            free_bytes
                        }
                    };
                    let assumption = Assumption {
                        path: place.keyword_path(),
                        most,
                        in_bytes: place.growth == Growth::Recursion,
                    };
                    graph.assume(&assumption);
                    made.push(assumption);
                }
            }
            None
        })
}

fn advice(growth: Growth, most: Option<u64>) -> (&'static str, String) {
    let add = |keyword: &str| {
        most.map_or(format!("add {keyword}"), |most| {
            format!("add {keyword}: {most}")
        })
    };
    match growth {
        Growth::Characters => ("a string of any length", add("maxLength")),
        Growth::Items => ("any number of items", add("maxItems")),
        Growth::Entries => ("any number of entries", add("maxProperties")),
        Growth::KeyCharacters => ("keys of any length", add("propertyNames with maxLength")),
        Growth::UndeclaredMembers => (
            "an open object",
            "set additionalProperties to false, or bound its keys and values".into(),
        ),
        Growth::AnyValue => ("any value", "give it a type and bounds".into()),
        Growth::Recursion => (
            "nests to any depth",
            "spell out the levels that you need".into(),
        ),
    }
}
