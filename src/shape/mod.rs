//! A schema as the shapes that its values can take, for bounding and generating them.
//!
//! The shapes allow every valid value, and may allow more: keywords that only rule values out, such
//! as `not`, are left to the validator. So a bound on the shapes is sound, and anything generated
//! from them must still be validated.

mod assume;
mod bound;
mod format;
mod keywords;
mod number;
mod pattern;
mod python;
mod read;
mod unbounded;

use std::sync::Arc;

use serde_json::Value;

pub use assume::Assumption;
pub use bound::{Bounds, UNBOUNDED};
pub use format::Format;
pub use keywords::unknown_keywords;
pub use number::Number;
pub use pattern::{Alphabet, Pattern};
pub use unbounded::Growth;

pub type NodeId = usize;

#[derive(Clone, Debug)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub root: NodeId,
}

/// The values allowed at one place in a message.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// Empty if nothing is allowed.
    pub shapes: Vec<Shape>,
    /// Pointers of the schemas that all apply here. Empty where any value will do.
    pub schemas: Vec<String>,
    /// The first keyword here that the shapes do not capture, and its pointer.
    pub unmodelled: Option<String>,
    /// No keyword limits the value.
    pub is_any: bool,
    /// The user's promise about the value's encoded size.
    pub assumed_bytes: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Shape {
    Constant(Value),
    Number(Number),
    Text(Text),
    List(List),
    Record(Record),
}

#[derive(Clone, Debug, Default)]
pub struct Text {
    pub min: u64,
    pub max: Option<u64>,
    pub format: Option<Format>,
    pub patterns: Vec<Arc<Pattern>>,
}

#[derive(Clone, Debug)]
pub struct List {
    pub prefix: Vec<NodeId>,
    pub rest: NodeId,
    pub min: u64,
    pub max: Option<u64>,
    pub unique: bool,
    /// Items that `contains` asks for, and how many.
    pub wanted: Vec<(NodeId, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub members: Vec<Member>,
    /// The ways in which undeclared members can be added.
    pub entries: Vec<Entry>,
    pub min: u64,
    pub max: Option<u64>,
    /// The user's promise about the number of undeclared members.
    pub assumed_entries: Option<u64>,
    /// The user's promise about the bytes of all undeclared members together.
    pub assumed_open_bytes: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub value: NodeId,
    pub required: bool,
    /// Members that must be present if this one is.
    pub needs: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: NodeId,
    pub value: NodeId,
    /// Allowed only because nothing forbids it, as opposed to a declared map.
    pub is_open: bool,
}

impl Graph {
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }

    /// The names declared at the top of a message.
    pub fn member_names(&self) -> impl Iterator<Item = &str> {
        let members = self
            .node(self.root)
            .shapes
            .iter()
            .flat_map(|shape| match shape {
                Shape::Record(record) => record.members.as_slice(),
                _ => &[],
            });
        members.map(|member| member.name.as_str())
    }

    /// Whether a member at `keys` is declared, and its node in the first shape that has it.
    pub fn declared_at(&self, keys: &[String]) -> Option<NodeId> {
        keys.iter().try_fold(self.root, |id, key| {
            self.node(id).shapes.iter().find_map(|shape| match shape {
                Shape::Record(record) => record.member(key).map(|member| member.value),
                Shape::List(list) => key.parse().ok().map(|index| list.item(index)),
                _ => None,
            })
        })
    }
}

impl Node {
    pub fn text(&self) -> Option<&Text> {
        self.shapes.iter().find_map(|shape| match shape {
            Shape::Text(text) => Some(text),
            _ => None,
        })
    }
}

impl Text {
    /// The most characters, from the length, the format and the patterns together.
    pub fn longest(&self) -> Option<u64> {
        let patterns = self.patterns.iter().filter_map(|pattern| pattern.longest());
        let format = self.format.and_then(Format::longest);
        patterns.chain(format).chain(self.max).min()
    }
}

impl List {
    pub fn item(&self, index: u64) -> NodeId {
        let declared = usize::try_from(index)
            .ok()
            .and_then(|index| self.prefix.get(index));
        declared.copied().unwrap_or(self.rest)
    }
}

impl Record {
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }
}
