//! Listing the places where a message can grow without end.

use std::collections::HashSet;

use super::{Bounds, Graph, NodeId, Record, Shape, UNBOUNDED};
use crate::contract::path::child;

/// Shared definitions can multiply paths without end. Past this many visits, each is listed once.
const MOST_VISITS: usize = 5000;
const DEEPEST: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unbounded {
    pub path: String,
    pub growth: Growth,
    /// The pointer of the schema to change.
    pub schema: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    Characters,
    Items,
    Entries,
    KeyCharacters,
    UndeclaredMembers,
    AnyValue,
    Recursion,
}

struct Search<'a> {
    graph: &'a Graph,
    bounds: &'a Bounds,
    found: Vec<Unbounded>,
    ancestors: Vec<NodeId>,
    visited: HashSet<NodeId>,
    visits: usize,
}

impl Unbounded {
    /// The path of an assumption that does what the keyword for this growth would.
    pub fn keyword_path(&self) -> String {
        match (self.growth, self.path.strip_suffix("/additionalProperties")) {
            (Growth::KeyCharacters, Some(map)) => format!("{map}/propertyNames"),
            _ => self.path.clone(),
        }
    }
}

impl Graph {
    pub fn unbounded(&self, bounds: &Bounds) -> Vec<Unbounded> {
        let mut search = Search {
            graph: self,
            bounds,
            found: Vec::new(),
            ancestors: Vec::new(),
            visited: HashSet::new(),
            visits: 0,
        };
        search.visit(self.root, "", "");
        let mut seen = HashSet::new();
        search.found.retain(|place| seen.insert(place.path.clone()));
        search.found
    }
}

impl Search<'_> {
    fn add(&mut self, path: &str, growth: Growth, schema: &str) {
        self.found.push(Unbounded {
            path: path.to_owned(),
            growth,
            schema: schema.to_owned(),
        });
    }

    fn visit(&mut self, id: NodeId, path: &str, parent_schema: &str) {
        if self.bounds.most(id) != UNBOUNDED {
            return;
        }
        let node = self.graph.node(id);
        let schema = node.schemas.first().map_or(parent_schema, String::as_str);
        if node.is_any && !path.is_empty() {
            return self.add(path, Growth::AnyValue, schema);
        }
        if self.ancestors.contains(&id) || self.ancestors.len() > DEEPEST {
            return self.add(path, Growth::Recursion, schema);
        }
        self.visits += 1;
        if !self.visited.insert(id) && self.visits > MOST_VISITS {
            return;
        }
        self.ancestors.push(id);
        for shape in &node.shapes {
            if self.bounds.least_of(shape) == UNBOUNDED
                || self.bounds.most_of(self.graph, shape) != UNBOUNDED
            {
                continue;
            }
            match shape {
                Shape::Text(_) => self.add(path, Growth::Characters, schema),
                Shape::List(list) => {
                    let most = self.bounds.most_items(self.graph, list);
                    if most.is_none() {
                        self.add(path, Growth::Items, schema);
                    }
                    for (index, item) in list.prefix.iter().enumerate() {
                        self.visit(*item, &format!("{path}/{index}"), schema);
                    }
                    if most.is_none_or(|most| most > list.prefix.len() as u64) {
                        self.visit(list.rest, &format!("{path}/*"), schema);
                    }
                }
                Shape::Record(record) => self.visit_record(record, path, schema),
                Shape::Constant(_) | Shape::Number(_) => {}
            }
        }
        self.ancestors.pop();
    }

    fn visit_record(&mut self, record: &Record, path: &str, schema: &str) {
        for member in &record.members {
            self.visit(member.value, &child(path, &member.name), schema);
        }
        for entry in &record.entries {
            let count = self.bounds.most_entries(self.graph, record, entry);
            if count == Some(0) || record.assumed_open_bytes.is_some() {
                continue;
            }
            let undeclared = format!("{path}/additionalProperties");
            if entry.is_open {
                self.add(&undeclared, Growth::UndeclaredMembers, schema);
                continue;
            }
            if count.is_none() {
                self.add(path, Growth::Entries, schema);
            }
            if self.bounds.most(entry.key) == UNBOUNDED {
                self.add(&undeclared, Growth::KeyCharacters, schema);
            }
            self.visit(entry.value, &format!("{path}/*"), schema);
        }
    }
}
