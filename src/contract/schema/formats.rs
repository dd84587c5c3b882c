//! Formats that are checked here as Ajv and Python's jsonschema check them, where the
//! `jsonschema` crate alone would differ.

use std::sync::LazyLock;

use jsonschema::Validator;
use jsonschema::json::Json;
use serde_json::{Value, json};

use super::Options;

pub fn register<F: Json>(options: Options<F>) -> Options<F> {
    static EMAIL: LazyLock<Validator> = LazyLock::new(|| built_in("email"));
    static DURATION: LazyLock<Validator> = LazyLock::new(|| built_in("duration"));
    options
        // Draft-07 has neither of these, but Zod exports them in it.
        .with_format("uuid", is_uuid)
        .with_format("duration", |text| DURATION.is_valid(&Value::from(text)))
        // Producers do not limit an address's length, so a long one must not look invalid.
        .with_format("email", |text| {
            is_plain_address(text) || EMAIL.is_valid(&Value::from(text))
        })
}

fn built_in(format: &str) -> Validator {
    let options = jsonschema::options().should_validate_formats(true);
    options
        .build(&json!({"format": format}))
        .expect("a lone format is a valid schema")
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36
        && text.bytes().enumerate().all(|(index, byte)| match index {
            8 | 13 | 18 | 23 => byte == b'-',
            _ => byte.is_ascii_hexdigit(),
        })
}

fn is_plain_address(text: &str) -> bool {
    let is_made_of = |part: &str, symbols: &[u8]| {
        !part.is_empty()
            && part
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || symbols.contains(&byte))
    };
    text.split_once('@').is_some_and(|(local, domain)| {
        local
            .split('.')
            .all(|atom| is_made_of(atom, b"!#$%&'*+/=?^_`{|}~-"))
            && domain.split('.').all(|label| {
                is_made_of(label, b"-") && !label.starts_with('-') && !label.ends_with('-')
            })
    })
}
