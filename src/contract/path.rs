//! JSON Pointers into a message, and which of their keys an output may show.

use jsonschema::json::{Array, JsonTextNode, Node, Object};

const LONGEST_SHOWN_KEY: usize = 64;

/// A JSON Pointer, split once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    text: String,
    keys: Vec<String>,
}

impl Pointer {
    /// Takes `/a/b`, or a bare name for a top-level field.
    pub fn new(pointer_or_name: &str) -> Self {
        let text = if pointer_or_name.is_empty() || pointer_or_name.starts_with('/') {
            pointer_or_name.to_owned()
        } else {
            child("", pointer_or_name)
        };
        let keys = text.split('/').skip(1);
        let keys = keys.map(|key| key.replace("~1", "/").replace("~0", "~"));
        Self {
            keys: keys.collect(),
            text,
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    pub fn find<'a>(&self, root: JsonTextNode<'a>) -> Option<JsonTextNode<'a>> {
        self.keys.iter().try_fold(root, step)
    }
}

/// The member or item of `node` that `key` names.
pub(super) fn step<'a>(node: JsonTextNode<'a>, key: &String) -> Option<JsonTextNode<'a>> {
    match node.as_object() {
        Some(object) => object.get(key),
        None => node.as_array()?.elements().nth(key.parse().ok()?),
    }
}

/// The pointer to `key` under `parent`.
pub fn child(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// A key that no schema names may be data, such as an address, unless it is a plain identifier.
pub fn shown_unknown_key(key: &str) -> &str {
    let plain = key.len() <= LONGEST_SHOWN_KEY
        && key.starts_with(|first: char| !first.is_ascii_digit())
        && key
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if plain { key } else { "*" }
}
