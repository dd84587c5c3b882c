//! Finding keywords that no validator acts on, such as a misspelt `maxLenght`.

use serde_json::Value;

use crate::contract::path::child;

const OF_ONE_SCHEMA: [&str; 12] = [
    "additionalItems",
    "additionalProperties",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
const OF_SEVERAL_SCHEMAS: [&str; 10] = [
    "$defs",
    "allOf",
    "anyOf",
    "definitions",
    "dependencies",
    "dependentSchemas",
    "oneOf",
    "patternProperties",
    "prefixItems",
    "properties",
];
const OF_VALUES: [&str; 46] = [
    "$anchor",
    "$comment",
    "$dynamicAnchor",
    "$dynamicRef",
    "$id",
    "$recursiveAnchor",
    "$recursiveRef",
    "$ref",
    "$schema",
    "$vocabulary",
    "const",
    "contentEncoding",
    "contentMediaType",
    "default",
    "dependentRequired",
    "deprecated",
    "description",
    "discriminator",
    "enum",
    "errorMessage",
    "example",
    "examples",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "externalDocs",
    "format",
    "id",
    "markdownDescription",
    "maxContains",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minContains",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "pattern",
    "readOnly",
    "required",
    "title",
    "type",
    "uniqueItems",
    "writeOnly",
];

/// The pointer of each such keyword. Annotations and `x-` extensions are not among them.
pub fn unknown_keywords(document: &Value) -> Vec<String> {
    let mut found = Vec::new();
    visit(document, "", &mut found);
    found
}

fn visit(schema: &Value, pointer: &str, found: &mut Vec<String>) {
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let (at, keyword) = (child(pointer, keyword), keyword.as_str());
        let has_several = OF_SEVERAL_SCHEMAS.contains(&keyword);
        match value {
            Value::Array(items) if has_several || keyword == "items" => {
                (0..).zip(items).for_each(|(index, item): (u32, _)| {
                    visit(item, &format!("{at}/{index}"), found)
                });
            }
            Value::Object(members) if has_several => {
                members
                    .iter()
                    .for_each(|(name, member)| visit(member, &child(&at, name), found));
            }
            _ if OF_ONE_SCHEMA.contains(&keyword) => visit(value, &at, found),
            _ if OF_VALUES.contains(&keyword) || keyword.starts_with("x-") => {}
            _ => found.push(at),
        }
    }
}
