//! The types, lengths and field names seen at one place in many messages. It keeps no value.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

/// An object with more names than this is a map.
const MOST_NAMES: usize = 256;
/// Below this depth, content is described as free-form.
const DEEPEST: usize = 24;

#[derive(Clone, Default)]
pub struct Outline {
    /// Values seen here.
    pub seen: u64,
    has_null: bool,
    has_boolean: bool,
    has_integer: bool,
    has_fraction: bool,
    is_free_form: bool,
    longest_text: Option<usize>,
    array: Option<Box<Items>>,
    pub object: Option<Box<Members>>,
}

#[derive(Clone, Default)]
struct Items {
    most: usize,
    outline: Outline,
}

#[derive(Clone, Default)]
pub struct Members {
    seen: u64,
    most: usize,
    pub named: IndexMap<String, Outline>,
    /// The values under keys that may be data.
    unnamed: Outline,
    longest_key: usize,
}

/// Keys such as addresses and `cus_84f2a91` are data, and must not reach a schema.
pub fn is_name(key: &str) -> bool {
    crate::contract::path::shown_unknown_key(key) == key
        && key != "*"
        && key.bytes().filter(u8::is_ascii_digit).count() < 4
}

impl Outline {
    pub fn add(&mut self, value: &Value, depth: usize) {
        self.seen += 1;
        match value {
            Value::Null => self.has_null = true,
            Value::Bool(_) => self.has_boolean = true,
            Value::Number(number) if number.is_f64() => self.has_fraction = true,
            Value::Number(_) => self.has_integer = true,
            Value::String(text) => {
                self.longest_text = self.longest_text.max(Some(text.chars().count()))
            }
            _ if depth == DEEPEST => self.is_free_form = true,
            Value::Array(items) => {
                let array = self.array.get_or_insert_default();
                array.most = array.most.max(items.len());
                items
                    .iter()
                    .for_each(|item| array.outline.add(item, depth + 1));
            }
            Value::Object(members) => {
                let object = self.object.get_or_insert_default();
                object.seen += 1;
                object.most = object.most.max(members.len());
                members
                    .iter()
                    .for_each(|(key, member)| object.member(key).add(member, depth + 1));
            }
        }
    }

    /// Treats as maps the inner objects whose names hardly recur, such as one keyed by user name.
    pub fn find_maps(&mut self) {
        let members = self
            .object
            .iter_mut()
            .flat_map(|object| object.named.values_mut().chain([&mut object.unnamed]));
        for inner in members.chain(self.array.iter_mut().map(|array| &mut array.outline)) {
            if let Some(object) = inner.object.as_mut().filter(|object| object.is_map()) {
                std::mem::take(&mut object.named)
                    .into_values()
                    .for_each(|member| object.unnamed.merge(member));
            }
            inner.find_maps();
        }
    }

    fn merge(&mut self, other: Self) {
        self.seen += other.seen;
        self.has_null |= other.has_null;
        self.has_boolean |= other.has_boolean;
        self.has_integer |= other.has_integer;
        self.has_fraction |= other.has_fraction;
        self.is_free_form |= other.is_free_form;
        self.longest_text = self.longest_text.max(other.longest_text);
        if let Some(theirs) = other.array {
            let ours = self.array.get_or_insert_default();
            ours.most = ours.most.max(theirs.most);
            ours.outline.merge(theirs.outline);
        }
        if let Some(theirs) = other.object {
            let ours = self.object.get_or_insert_default();
            ours.seen += theirs.seen;
            ours.most = ours.most.max(theirs.most);
            ours.longest_key = ours.longest_key.max(theirs.longest_key);
            // A name on one side may have overflowed into the other side's unnamed values.
            if theirs.unnamed.seen > 0 && theirs.named.len() == MOST_NAMES {
                self.is_free_form = true;
            }
            ours.unnamed.merge(theirs.unnamed);
            theirs
                .named
                .into_iter()
                .for_each(|(key, member)| ours.member(&key).merge(member));
        }
    }

    /// A schema that every value seen passes, with bounds at twice the most seen, rounded up.
    pub fn schema(&self) -> Value {
        if self.is_free_form {
            return json!({});
        }
        let kinds = [
            (self.object.is_some(), "object"),
            (self.array.is_some(), "array"),
            (self.longest_text.is_some(), "string"),
            (self.has_integer && !self.has_fraction, "integer"),
            (self.has_fraction, "number"),
            (self.has_boolean, "boolean"),
            (self.has_null, "null"),
        ];
        let types: Vec<&str> = kinds
            .iter()
            .filter(|(is_seen, _)| *is_seen)
            .map(|(_, name)| *name)
            .collect();
        let mut schema = match types[..] {
            // Only ever null or absent, so most likely an optional text.
            [] | ["null"] => return json!({"type": ["string", "null"], "maxLength": 256}),
            [only] => json!({"type": only}),
            _ => json!({"type": types}),
        };
        if let Some(longest) = self.longest_text {
            schema["maxLength"] = with_room(longest, 64).into();
        }
        if let Some(array) = &self.array {
            schema["maxItems"] = with_room(array.most, 4).into();
            schema["items"] = array.outline.schema();
        }
        if let Some(object) = &self.object {
            object.describe(&mut schema);
        }
        schema
    }
}

impl Members {
    fn member(&mut self, key: &str) -> &mut Outline {
        self.longest_key = self.longest_key.max(key.chars().count());
        match self.named.get_index_of(key) {
            Some(index) => &mut self.named[index],
            None if is_name(key) && self.named.len() < MOST_NAMES => {
                self.named.entry(key.to_owned()).or_default()
            }
            None => &mut self.unnamed,
        }
    }

    fn is_map(&self) -> bool {
        let are_rare = self
            .named
            .values()
            .all(|member| member.seen * 4 <= self.seen);
        self.named.len() == MOST_NAMES || (are_rare && self.named.len() >= 8)
    }

    fn describe(&self, schema: &mut Value) {
        let required: Vec<&String> = self
            .named
            .iter()
            .filter(|(_, member)| member.seen == self.seen)
            .map(|(key, _)| key)
            .collect();
        if !required.is_empty() {
            schema["required"] = json!(required);
        }
        schema["properties"] = self
            .named
            .iter()
            .map(|(key, member)| (key.clone(), member.schema()))
            .collect::<Map<_, _>>()
            .into();
        schema["additionalProperties"] = false.into();
        if self.unnamed.seen > 0 {
            schema["maxProperties"] = with_room(self.most, 8).into();
            schema["propertyNames"] = json!({"maxLength": with_room(self.longest_key, 64)});
            schema["additionalProperties"] = self.unnamed.schema();
        }
    }
}

fn with_room(most: usize, least: usize) -> usize {
    (most * 2).next_power_of_two().max(least)
}
