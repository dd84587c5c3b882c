//! The one admission function, shared by producer, consumer, `shadow` and `gate`.

mod code;
mod schema;

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

pub use code::Code;
pub use schema::Schema;

const USUAL_VERSION_FIELD: &str = "schema_version";

/// A size limit, and a schema for each accepted version of a message.
#[derive(Clone, Debug)]
pub struct Contract {
    limit: u64,
    /// A JSON Pointer.
    version_field: Option<String>,
    versions: BTreeMap<i64, Schema>,
    unversioned: Option<Schema>,
}

/// A message that passed admission.
#[derive(Debug)]
#[non_exhaustive]
pub struct Admitted {
    /// The parsed message.
    pub value: Value,
    /// Its schema version, if it has one.
    pub version: Option<i64>,
}

/// Why a message failed admission. It never holds a value from the message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    /// The first step that failed.
    pub code: Code,
    /// A JSON Pointer to the fault, with `*` for any item; empty for the whole message.
    pub path: String,
    /// The message's schema version, if it could be read.
    pub version: Option<i64>,
}

impl Contract {
    /// A contract with one schema.
    pub fn new(schema: Schema, limit: u64) -> Result<Self> {
        Self::accepting(vec![schema], None, limit)
    }

    /// A contract that accepts each schema at the versions that its `const` or `enum` declares.
    /// A schema that declares none is the one for unversioned messages.
    pub(crate) fn accepting(
        schemas: Vec<Schema>,
        version_field: Option<&str>,
        limit: u64,
    ) -> Result<Self> {
        let name = version_field
            .unwrap_or(USUAL_VERSION_FIELD)
            .trim_start_matches('/');
        let mut contract = Self {
            limit,
            version_field: None,
            versions: BTreeMap::new(),
            unversioned: None,
        };
        for schema in schemas {
            let declared = &schema.document()["properties"][name];
            let listed = declared["enum"].as_array().into_iter().flatten();
            let versions: Vec<i64> = listed
                .chain([&declared["const"]])
                .filter_map(Value::as_i64)
                .collect();
            if versions.is_empty() {
                contract.unversioned = Some(schema);
            } else {
                contract.version_field = Some(format!("/{name}"));
                contract.versions.extend(
                    versions
                        .into_iter()
                        .map(|version| (version, schema.clone())),
                );
            }
        }
        Ok(contract)
    }

    /// The most bytes that a message may have.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Judges a message body exactly as it is.
    pub fn admit(&self, body: &[u8]) -> Result<Admitted, Rejection> {
        self.admit_travelling(body, body.len() as u64)
    }

    /// Judges a body that grows to `travelling_bytes` inside its wrappers.
    pub(crate) fn admit_travelling(
        &self,
        body: &[u8],
        travelling_bytes: u64,
    ) -> Result<Admitted, Rejection> {
        let reject = |code, path: &str, version| Rejection {
            code,
            path: path.to_owned(),
            version,
        };
        if travelling_bytes > self.limit {
            return Err(reject(Code::PayloadTooLarge, "", None));
        }
        let value: Value =
            serde_json::from_slice(body).map_err(|_| reject(Code::MalformedJson, "", None))?;
        if !value.is_object() {
            return Err(reject(Code::SchemaObject, "", None));
        }
        let field = self.version_field.as_deref().unwrap_or("");
        let (version, schema) = match self
            .version_field
            .as_ref()
            .and_then(|field| value.pointer(field))
        {
            None => (
                None,
                self.unversioned
                    .as_ref()
                    .ok_or_else(|| reject(Code::SchemaField, field, None))?,
            ),
            Some(written) => {
                let version = written
                    .as_i64()
                    .ok_or_else(|| reject(Code::SchemaField, field, None))?;
                let schema = self.versions.get(&version);
                (
                    Some(version),
                    schema.ok_or_else(|| reject(Code::SchemaVersion, field, Some(version)))?,
                )
            }
        };
        if !schema.validator().is_valid(&value) {
            return Err(reject(Code::SchemaField, "", version));
        }
        Ok(Admitted { value, version })
    }
}
