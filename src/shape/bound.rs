//! The least and the most that each place in a message can weigh.

use serde_json::Value;

use super::{Alphabet, Entry, Graph, List, Member, Node, NodeId, Record, Shape, Text};
use crate::size::Weights;

/// The most for a value that can grow without end, and the least for one that cannot exist.
pub const UNBOUNDED: u64 = u64::MAX;

/// Above any broker's limit. A finite bound stops here, so that it is not taken for no bound.
const HUGE: u64 = 1 << 53;

/// Weights of a graph's nodes under one encoder and stack of wrappers.
pub struct Bounds {
    pub weights: Weights,
    /// Dates, UUIDs and decimals travel in kombu's tagged forms.
    tags_python_types: bool,
    pub(super) least: Vec<u64>,
    most: Vec<u64>,
    heaviest_character: u64,
    pub comma: u64,
    pub colon: u64,
    pub quotes: u64,
}

fn sum(parts: impl IntoIterator<Item = u64>) -> u64 {
    let add = |sum: u64, part: u64| {
        if sum.max(part) == UNBOUNDED {
            UNBOUNDED
        } else {
            sum.saturating_add(part).min(HUGE)
        }
    };
    parts.into_iter().fold(0, add)
}

fn times(count: u64, each: u64) -> u64 {
    match (count, each) {
        (0, _) | (_, 0) => 0,
        (UNBOUNDED, _) | (_, UNBOUNDED) => UNBOUNDED,
        _ => count.saturating_mul(each).min(HUGE),
    }
}

impl Bounds {
    pub fn new(graph: &Graph, weights: Weights, tags_python_types: bool) -> Self {
        let (comma, colon) = weights.encoder().separators();
        let mut bounds = Self {
            tags_python_types,
            least: vec![UNBOUNDED; graph.nodes.len()],
            most: vec![UNBOUNDED; graph.nodes.len()],
            heaviest_character: Alphabet::any().heaviest(&|c| weights.character(c)),
            comma: weights.encoded(comma),
            colon: weights.encoded(colon),
            quotes: weights.encoded("\"\""),
            weights,
        };
        // Both start unbounded and only fall, so a node on a cycle keeps no upper bound.
        while bounds.improve(graph, |bounds| &mut bounds.least, Self::least_of_node) {}
        while bounds.improve(
            graph,
            |bounds| &mut bounds.most,
            |bounds, node| bounds.most_of_node(graph, node),
        ) {}
        bounds
    }

    /// One pass, children first as far as the order allows. Says whether anything fell.
    fn improve(
        &mut self,
        graph: &Graph,
        table: fn(&mut Self) -> &mut Vec<u64>,
        weigh: impl Fn(&Self, &Node) -> u64,
    ) -> bool {
        let mut changed = false;
        for (id, node) in graph.nodes.iter().enumerate().rev() {
            let weight = weigh(self, node);
            changed |= weight < table(self)[id];
            table(self)[id] = weight;
        }
        changed
    }

    pub fn least(&self, id: NodeId) -> u64 {
        self.least[id]
    }

    pub fn most(&self, id: NodeId) -> u64 {
        self.most[id]
    }

    pub fn is_possible(&self, id: NodeId) -> bool {
        self.least[id] != UNBOUNDED
    }

    fn least_of_node(&self, node: &Node) -> u64 {
        node.shapes
            .iter()
            .map(|shape| self.least_of(shape))
            .min()
            .unwrap_or(UNBOUNDED)
    }

    pub fn least_of(&self, shape: &Shape) -> u64 {
        match shape {
            Shape::Constant(value) => self.weights.value(value),
            Shape::Number(number) => {
                let is_empty = number
                    .low
                    .zip(number.high)
                    .is_some_and(|(low, high)| low.0 > high.0);
                if is_empty { UNBOUNDED } else { 1 }
            }
            Shape::Text(text) => {
                let shortest = text
                    .patterns
                    .iter()
                    .map(|pattern| pattern.shortest())
                    .fold(text.min, u64::max);
                if text.max.is_some_and(|max| max < shortest) {
                    UNBOUNDED
                } else {
                    sum([self.quotes, shortest])
                }
            }
            Shape::List(list) if list.max.is_some_and(|max| max < list.min) => UNBOUNDED,
            Shape::List(list) => self.of_items(list, list.min, &self.least),
            Shape::Record(record) => {
                let required = || record.members.iter().filter(|member| member.required);
                let count = required().count() as u64;
                if record.max.is_some_and(|max| max < count.max(record.min)) {
                    return UNBOUNDED;
                }
                let members = sum(required().map(|member| self.of_member(member, &self.least)));
                self.bracketed(sum([
                    members,
                    times(record.min.saturating_sub(count), self.comma),
                ]))
            }
        }
    }

    fn most_of_node(&self, graph: &Graph, node: &Node) -> u64 {
        let possible = node
            .shapes
            .iter()
            .filter(|shape| self.least_of(shape) != UNBOUNDED);
        let mut most = possible
            .map(|shape| self.most_of(graph, shape))
            .max()
            .unwrap_or(0);
        if let Some(python_type) = node.python_type().filter(|_| self.tags_python_types) {
            let tagged = self
                .weights
                .value(&python_type.tagged(python_type.longest_text().unwrap_or_default()));
            most = if python_type.longest_text().is_some() {
                most.max(tagged)
            } else {
                sum([most, tagged])
            };
        }
        node.assumed_bytes.map_or(most, |bytes| {
            most.min(self.weights.of_bytes(bytes).min(HUGE))
        })
    }

    pub fn most_of(&self, graph: &Graph, shape: &Shape) -> u64 {
        let heaviest = |values: &[Value]| {
            values
                .iter()
                .map(|value| self.weights.value(value))
                .max()
                .unwrap_or(0)
        };
        match shape {
            Shape::Constant(value) => self.weights.value(value),
            Shape::Number(number) => heaviest(&number.widest()),
            Shape::Text(text) => sum([self.quotes, self.of_characters(text)]),
            Shape::List(list) => self.of_items(
                list,
                self.most_items(graph, list).unwrap_or(UNBOUNDED),
                &self.most,
            ),
            Shape::Record(record) => self.of_record(graph, record),
        }
    }

    fn of_characters(&self, text: &Text) -> u64 {
        let weight = |c| self.weights.character(c);
        let by_format = text
            .format
            .map(|format| format.alphabet().heaviest(&weight));
        let by_pattern = text
            .patterns
            .iter()
            .filter_map(|pattern| pattern.heaviest_character(&weight));
        let each = by_pattern
            .chain(by_format)
            .fold(self.heaviest_character, u64::min);
        let whole = text
            .patterns
            .iter()
            .filter_map(|pattern| pattern.heaviest(&weight));
        let fixed = text
            .format
            .and_then(|format| format.longest_examples().first());
        let by_length = times(
            text.longest()
                .map_or(UNBOUNDED, |longest| longest.min(HUGE)),
            each,
        );
        whole
            .chain(fixed.map(|longest| self.weights.text(longest)))
            .fold(by_length, u64::min)
    }

    pub fn most_items(&self, graph: &Graph, list: &List) -> Option<u64> {
        let further = if self.is_possible(list.rest) {
            distinct(graph.node(list.rest)).filter(|_| list.unique)
        } else {
            Some(0)
        };
        further
            .map(|further| further + list.prefix.len() as u64)
            .into_iter()
            .chain(list.max)
            .min()
            .map(|most| most.min(HUGE))
    }

    /// The most undeclared members that one way of adding them can give.
    pub fn most_entries(&self, graph: &Graph, record: &Record, entry: &Entry) -> Option<u64> {
        let required = record
            .members
            .iter()
            .filter(|member| member.required)
            .count() as u64;
        let limits = [
            record.max.map(|max| max.saturating_sub(required)),
            record.assumed_entries,
            distinct(graph.node(entry.key)),
        ];
        limits
            .into_iter()
            .flatten()
            .min()
            .map(|most| most.min(HUGE))
    }

    fn of_items(&self, list: &List, count: u64, table: &[u64]) -> u64 {
        let prefix = list
            .prefix
            .iter()
            .take(count.try_into().unwrap_or(usize::MAX));
        let further = if count == UNBOUNDED {
            count
        } else {
            count.saturating_sub(list.prefix.len() as u64)
        };
        let prefix = sum(prefix.map(|item| sum([table[*item], self.comma])));
        self.bracketed(sum([
            prefix,
            times(further, sum([table[list.rest], self.comma])),
        ]))
    }

    fn of_member(&self, member: &Member, table: &[u64]) -> u64 {
        sum([self.of_name(&member.name), table[member.value]])
    }

    /// A member's name and punctuation.
    pub fn of_name(&self, name: &str) -> u64 {
        self.quotes + self.weights.text(name) + self.colon + self.comma
    }

    fn of_record(&self, graph: &Graph, record: &Record) -> u64 {
        // Each offer is a weight and how often it can be taken; the heaviest fill the free places.
        let mut offers: Vec<(u64, u64)> = Vec::new();
        let (mut total, mut places) = (0, record.max.unwrap_or(UNBOUNDED));
        for member in record
            .members
            .iter()
            .filter(|member| self.is_possible(member.value))
        {
            let weight = self.of_member(member, &self.most);
            if member.required {
                total = sum([total, weight]);
                places = record.max.map_or(places, |_| places.saturating_sub(1));
            } else {
                offers.push((weight, 1));
            }
        }
        if let Some(bytes) = record.assumed_open_bytes {
            total = sum([total, self.weights.of_bytes(bytes).min(HUGE)]);
        } else {
            let possible = record
                .entries
                .iter()
                .filter(|entry| self.is_possible(entry.value));
            offers.extend(possible.map(|entry| {
                (
                    sum([
                        self.most[entry.key],
                        self.colon,
                        self.most[entry.value],
                        self.comma,
                    ]),
                    self.most_entries(graph, record, entry).unwrap_or(UNBOUNDED),
                )
            }));
        }
        offers.sort_unstable_by(|a, b| b.cmp(a));
        for (weight, count) in offers {
            let taken = count.min(places);
            total = sum([total, times(taken, weight)]);
            places = record.max.map_or(places, |_| places - taken);
        }
        self.bracketed(total)
    }

    /// Brackets around parts that were each weighed with a comma.
    fn bracketed(&self, parts: u64) -> u64 {
        if parts >= HUGE {
            parts
        } else {
            parts.saturating_sub(self.comma) + 2
        }
    }
}

/// How many values a node has, if they are all constants.
fn distinct(node: &Node) -> Option<u64> {
    node.shapes
        .iter()
        .all(|shape| matches!(shape, Shape::Constant(_)))
        .then_some(node.shapes.len() as u64)
}

impl Graph {
    /// The pointer of the innermost schema that makes the root impossible.
    pub fn contradiction(&self, bounds: &Bounds) -> String {
        let mut path = vec![self.root];
        loop {
            let node = self.node(path[path.len() - 1]);
            let needed = node.shapes.iter().flat_map(|shape| match shape {
                Shape::Record(record) => record
                    .members
                    .iter()
                    .filter(|member| member.required)
                    .map(|member| member.value)
                    .collect(),
                Shape::List(list) if list.min > 0 => vec![list.item(0)],
                _ => Vec::new(),
            });
            let mut impossible =
                needed.filter(|id| !bounds.is_possible(*id) && !self.node(*id).schemas.is_empty());
            match impossible.find(|id| !path.contains(id)) {
                Some(id) => path.push(id),
                None => return node.schemas.first().cloned().unwrap_or_default(),
            }
        }
    }
}
