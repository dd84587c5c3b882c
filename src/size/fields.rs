//! Which fields a message's bytes go to, by paths that give none of its data away.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::Value;

use super::Encoder;
use crate::contract::path::{child, shown_unknown_key};

/// The bytes that all the values at a path take, with their keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FieldCost {
    /// A JSON Pointer, with `*` for any item and for a key that may be data.
    pub path: String,
    pub bytes: u64,
}

/// The `count` costliest leaves of `message`, largest first. `declared` keys are always shown.
pub fn costliest_fields(
    message: &Value,
    encoder: Encoder,
    declared: &HashSet<String>,
    count: usize,
) -> Vec<FieldCost> {
    let mut tally = Tally {
        encoder,
        declared,
        path: String::new(),
        bytes: HashMap::new(),
    };
    tally.add(message, 0);
    let mut fields: Vec<FieldCost> = tally
        .bytes
        .into_iter()
        .map(|(path, bytes)| FieldCost { path, bytes })
        .collect();
    fields.sort_by(|a, b| b.bytes.cmp(&a.bytes).then_with(|| a.path.cmp(&b.path)));
    fields.truncate(count);
    fields
}

/// Every property name that a schema declares, at any depth.
pub fn declared_keys(schema: &Value) -> HashSet<String> {
    let mut keys = HashSet::new();
    let mut pending = vec![schema];
    while let Some(value) = pending.pop() {
        keys.extend(
            value["properties"]
                .as_object()
                .into_iter()
                .flat_map(|properties| properties.keys().cloned()),
        );
        pending.extend(
            value
                .as_object()
                .into_iter()
                .flat_map(|members| members.values()),
        );
        pending.extend(value.as_array().into_iter().flatten());
    }
    keys
}

struct Tally<'a> {
    encoder: Encoder,
    declared: &'a HashSet<String>,
    path: String,
    bytes: HashMap<String, u64>,
}

impl Tally<'_> {
    fn add(&mut self, value: &Value, key_bytes: u64) {
        match value {
            Value::Array(items) if !items.is_empty() => {
                items.iter().for_each(|item| self.descend("*", item, 0))
            }
            Value::Object(members) if !members.is_empty() => {
                let colon = self.encoder.separators().1.len() as u64;
                for (key, member) in members {
                    if !(member.is_null() && self.encoder.drops_null_members()) {
                        let shown = if self.declared.contains(key) {
                            key
                        } else {
                            shown_unknown_key(key)
                        };
                        self.descend(shown, member, self.encoder.escaped_len(key) + 2 + colon);
                    }
                }
            }
            leaf => {
                let bytes = key_bytes + self.encoder.len(leaf);
                match self.bytes.get_mut(&self.path) {
                    Some(total) => *total += bytes,
                    None => drop(self.bytes.insert(self.path.clone(), bytes)),
                }
            }
        }
    }

    fn descend(&mut self, segment: &str, value: &Value, key_bytes: u64) {
        let parent = self.path.len();
        self.path += &child("", segment);
        self.add(value, key_bytes);
        self.path.truncate(parent);
    }
}
