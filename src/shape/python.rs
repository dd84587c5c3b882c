//! The Python objects that a schema's formats stand for, as Celery sends them.

use serde_json::Value;

use super::{Format, Graph, Node, NodeId, Shape};
use crate::size::PythonType;

impl Node {
    pub(super) fn python_type(&self) -> Option<PythonType> {
        match self.text()?.format {
            Some(Format::Uuid) => Some(PythonType::Uuid),
            Some(Format::DateTime) => Some(PythonType::DateTime),
            Some(Format::Date) => Some(PythonType::Date),
            Some(Format::Time) => Some(PythonType::Time),
            Some(Format::Decimal) => Some(PythonType::Decimal),
            // Pydantic exports a Decimal as a number or a string.
            None if !self.is_any
                && self
                    .shapes
                    .iter()
                    .any(|shape| matches!(shape, Shape::Number(n) if !n.is_integer)) =>
            {
                Some(PythonType::Decimal)
            }
            _ => None,
        }
    }
}

impl Graph {
    /// The message with its dates, UUIDs and decimals in kombu's `__type__` forms.
    pub fn with_python_types(&self, message: &Value) -> Value {
        self.tagged(Some(self.root), message)
    }

    fn tagged(&self, id: Option<NodeId>, value: &Value) -> Value {
        let Some(node) = id.map(|id| self.node(id)) else {
            return value.clone();
        };
        let inside = |key: &str| {
            node.shapes.iter().find_map(|shape| match shape {
                Shape::List(list) if value.is_array() => {
                    key.parse().ok().map(|index| list.item(index))
                }
                Shape::Record(record) if value.is_object() => {
                    let of_map = record
                        .entries
                        .iter()
                        .find(|entry| !entry.is_open)
                        .map(|entry| entry.value);
                    record.member(key).map(|member| member.value).or(of_map)
                }
                _ => None,
            })
        };
        match value {
            Value::String(text) => node
                .python_type()
                .map_or_else(|| value.clone(), |kind| kind.tagged(text)),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| self.tagged(inside(&index.to_string()), item))
                .collect(),
            Value::Object(members) => Value::Object(
                members
                    .iter()
                    .map(|(key, member)| (key.clone(), self.tagged(inside(key), member)))
                    .collect(),
            ),
            _ => value.clone(),
        }
    }
}
