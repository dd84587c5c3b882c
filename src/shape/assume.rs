//! Narrowing a graph by what the user promises about the producer.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use super::{Graph, NodeId, Shape};
use crate::contract::path::Pointer;

/// `PATH=N`: at most N characters, items or entries there, or N bytes where any value can stand.
#[derive(Clone, Debug)]
pub struct Assumption {
    pub path: String,
    pub most: u64,
    /// N counts encoded bytes whatever stands there: `PATH=NB`, or a size such as `4KiB`.
    pub in_bytes: bool,
}

impl FromStr for Assumption {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (path, most) = text
            .rsplit_once('=')
            .ok_or("write PATH=N, such as /tags=20")?;
        Ok(Self {
            path: path.to_owned(),
            most: most.parse().or_else(|_| crate::units::parse_bytes(most))?,
            in_bytes: most.parse::<u64>().is_err(),
        })
    }
}

impl fmt::Display for Assumption {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}={}{}",
            self.path,
            self.most,
            if self.in_bytes { "B" } else { "" }
        )
    }
}

impl Graph {
    /// The producer writes no member that the schema leaves undescribed. An object that declares
    /// nothing at all is a free-form map, and stays open.
    pub fn close(&mut self) {
        for shape in self.nodes.iter_mut().flat_map(|node| &mut node.shapes) {
            if let Shape::Record(record) = shape
                && (!record.members.is_empty() || record.entries.len() > 1)
            {
                record.entries.retain(|entry| !entry.is_open);
            }
        }
    }

    /// Messages are objects, whatever else the schema would allow.
    pub fn keep_only_objects(&mut self) {
        let mut root = self.node(self.root).clone();
        root.shapes.retain(|shape| {
            matches!(
                shape,
                Shape::Record(_) | Shape::Constant(serde_json::Value::Object(_))
            )
        });
        self.nodes.push(root);
        self.root = self.nodes.len() - 1;
    }

    /// Applies an assumption, and gives the units that it counts: none if its path names nothing.
    pub fn assume(&mut self, assumption: &Assumption) -> BTreeSet<&'static str> {
        let mut units = BTreeSet::new();
        self.root = self.narrowed(
            self.root,
            Pointer::new(&assumption.path).keys(),
            assumption,
            &mut units,
        );
        units
    }

    /// A narrowed copy of a node: the original may be shared with other paths.
    fn narrowed(
        &mut self,
        id: NodeId,
        keys: &[String],
        assumption: &Assumption,
        units: &mut BTreeSet<&'static str>,
    ) -> NodeId {
        let mut node = self.node(id).clone();
        let most = assumption.most;
        let cap = |max: &mut Option<u64>| *max = Some(max.map_or(most, |max| max.min(most)));
        if keys.is_empty() && (assumption.in_bytes || node.is_any) {
            node.assumed_bytes = Some(most);
            units.insert("bytes");
        }
        for shape in node
            .shapes
            .iter_mut()
            .filter(|_| !keys.is_empty() || node.assumed_bytes.is_none())
        {
            match (shape, keys) {
                (Shape::Text(text), []) => {
                    cap(&mut text.max);
                    units.insert("characters");
                }
                (Shape::List(list), []) => {
                    cap(&mut list.max);
                    units.insert("items");
                }
                (Shape::Record(record), []) if !record.entries.is_empty() => {
                    cap(&mut record.assumed_entries);
                    units.insert("entries");
                }
                (Shape::List(list), [key, rest @ ..]) => {
                    let declared = key
                        .parse()
                        .ok()
                        .and_then(|index: usize| list.prefix.get_mut(index));
                    if let Some(item) = declared.or((key == "*").then_some(&mut list.rest)) {
                        *item = self.narrowed(*item, rest, assumption, units);
                    }
                }
                (Shape::Record(record), [key, rest @ ..]) => {
                    if let Some(member) =
                        record.members.iter_mut().find(|member| member.name == *key)
                    {
                        member.value = self.narrowed(member.value, rest, assumption, units);
                        continue;
                    }
                    for entry in &mut record.entries {
                        match key.as_str() {
                            "additionalProperties" if rest.is_empty() => {
                                cap(&mut record.assumed_open_bytes);
                                units.insert("bytes");
                            }
                            "propertyNames" => {
                                entry.key = self.narrowed(entry.key, rest, assumption, units)
                            }
                            "*" if !entry.is_open => {
                                entry.value = self.narrowed(entry.value, rest, assumption, units)
                            }
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        self.nodes.push(node);
        self.nodes.len() - 1
    }
}
