//! A checked, compiled JSON Schema.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde_json::Value;

use crate::input;

/// A JSON Schema, ready to validate. Remote references are never fetched.
#[derive(Clone, Debug)]
pub struct Schema {
    document: Value,
    validator: jsonschema::Validator,
}

impl Schema {
    /// Reads and compiles a schema file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = input::read_text(path)?;
        let document = serde_json::from_str(&text).map_err(|error| {
            input::mistake(
                path,
                error.line(),
                format!("{error}; a schema must be JSON"),
            )
        })?;
        Self::new(document).map_err(|error| anyhow!("{}: {error}", path.display()))
    }

    /// Compiles a schema.
    pub fn new(document: Value) -> Result<Self> {
        let validator = jsonschema::options()
            .offline()
            .should_validate_formats(true)
            .build(&document)
            .map_err(|error| anyhow!("not a valid schema: {error}"))?;
        Ok(Self {
            document,
            validator,
        })
    }

    /// Whether the schema accepts `value`.
    pub fn is_valid(&self, value: &Value) -> bool {
        self.validator.is_valid(value)
    }

    pub(crate) fn document(&self) -> &Value {
        &self.document
    }

    pub(crate) fn validator(&self) -> &jsonschema::Validator {
        &self.validator
    }
}
