//! Finding the line of a JSON document that a pointer names.

use std::collections::HashMap;

use serde_json::value::RawValue;

use crate::input;

/// The line where the value at `pointer` starts, or its nearest ancestor that exists.
pub fn of(text: &str, pointer: &str) -> usize {
    let mut found = text.trim_start();
    for segment in pointer.split('/').skip(1) {
        match step(found, &segment.replace("~1", "/").replace("~0", "~")) {
            Some(inner) => found = inner.get(),
            None => break,
        }
    }
    input::line_at(text, found.as_ptr().addr() - text.as_ptr().addr())
}

fn step<'a>(json: &'a str, key: &str) -> Option<&'a RawValue> {
    if json.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        return items.get(key.parse::<usize>().ok()?).copied();
    }
    serde_json::from_str::<HashMap<String, &RawValue>>(json)
        .ok()?
        .remove(key)
}
