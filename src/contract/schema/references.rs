//! Where a schema's references lead. Those that leave the file or never end are refused.

use std::collections::{HashMap, HashSet};

use jsonschema::Draft;
use serde_json::Value;
use url::Url;

use super::Flaw;
use crate::contract::path::child;

const FILE_BASE: &str = "schema://file/root.json";
const REFERENCE_KEYWORDS: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
/// Keywords whose subschemas judge the same value as their parent.
const IN_PLACE: [&str; 9] = [
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "dependentSchemas",
    "dependencies",
];
/// How many schemas may stand in a row, and in all, for one value.
const MOST_CHAINED: usize = 100;
const MOST_APPLIED: u64 = 100_000;

/// The target of each reference, both as JSON Pointers into the schema.
#[derive(Debug, Default)]
pub struct References {
    /// By the pointer of the reference keyword itself.
    targets: HashMap<String, String>,
}

impl References {
    pub fn target(&self, schema_pointer: &str, keyword: &str) -> Option<&str> {
        self.targets
            .get(&child(schema_pointer, keyword))
            .map(String::as_str)
    }

    pub(super) fn resolve(document: &Value, draft: Draft) -> Result<Self, Flaw> {
        let mut index = Index {
            draft,
            places: HashMap::new(),
            bases: HashMap::new(),
            dynamic_anchors: Vec::new(),
        };
        let base = Url::parse(FILE_BASE).expect("the base is a URL");
        index.places.insert(base.clone(), String::new());
        index.add(document, String::new(), &base);

        let mut references = Self::default();
        let mut reached = Vec::new();
        let mut seen = HashSet::new();
        let mut pending = vec![(String::new(), document)];
        while let Some((pointer, schema)) = pending.pop() {
            if !seen.insert(pointer.clone()) {
                continue;
            }
            for keyword in REFERENCE_KEYWORDS {
                let Some(written) = schema[keyword].as_str() else {
                    continue;
                };
                let at = child(&pointer, keyword);
                let refuse = |problem_and_fix| Flaw {
                    pointer: at.clone(),
                    problem_and_fix,
                };
                let Some(target) = index.look_up(&pointer, keyword, written).map_err(refuse)?
                else {
                    continue;
                };
                let found = document
                    .pointer(&target)
                    .filter(|found| found.is_object() || found.is_boolean());
                let found = found.ok_or_else(|| refuse(nowhere(written)))?;
                pending.push((target.clone(), found));
                references.targets.insert(at, target);
            }
            pending.extend(
                subschemas(schema, &pointer)
                    .into_iter()
                    .map(|(_, pointer, inner)| (pointer, inner)),
            );
            reached.push(pointer);
        }
        let mut applied = HashMap::new();
        for pointer in &reached {
            references.count_applied(document, pointer, &mut Vec::new(), &mut applied)?;
        }
        Ok(references)
    }

    /// How many schemas judge a value on behalf of the one at `pointer`, and their longest chain.
    fn count_applied(
        &self,
        document: &Value,
        pointer: &str,
        chain: &mut Vec<String>,
        known: &mut HashMap<String, (u64, usize)>,
    ) -> Result<(u64, usize), Flaw> {
        if let Some(&counted) = known.get(pointer) {
            return Ok(counted);
        }
        let refuse = |at: &str, problem: String| {
            Err(Flaw {
                pointer: at.into(),
                problem_and_fix: problem,
            })
        };
        let too_long = || {
            format!(
                "more than {MOST_CHAINED} references follow one another here; point at the last directly"
            )
        };
        if chain.iter().any(|earlier| earlier == pointer) {
            let problem = format!(
                "this $ref leads back to #{pointer} without entering a property or an item, so checking would never end; \
                 break the cycle"
            );
            return refuse(&child(&chain[chain.len() - 1], "$ref"), problem);
        }
        if chain.len() > MOST_CHAINED {
            return refuse(pointer, too_long());
        }
        let schema = document.pointer(pointer).unwrap_or(&Value::Null);
        let in_place = subschemas(schema, pointer)
            .into_iter()
            .filter(|(keyword, ..)| IN_PLACE.contains(keyword));
        let referred = REFERENCE_KEYWORDS
            .iter()
            .filter_map(|keyword| self.target(pointer, keyword));
        let (mut count, mut depth) = (1, 0);
        chain.push(pointer.into());
        for next in in_place
            .map(|(_, pointer, _)| pointer)
            .chain(referred.map(String::from))
        {
            let (more, deeper) = self.count_applied(document, &next, chain, known)?;
            (count, depth) = (count + more, depth.max(deeper + 1));
        }
        chain.pop();
        if depth > MOST_CHAINED {
            return refuse(pointer, too_long());
        }
        if count > MOST_APPLIED {
            return refuse(
                pointer,
                format!(
                    "references multiply to more than {MOST_APPLIED} checks of one value; remove the repeats"
                ),
            );
        }
        known.insert(pointer.into(), (count, depth));
        Ok((count, depth))
    }
}

fn nowhere(written: &str) -> String {
    format!(
        "the reference `{written}` names no schema in this file; correct it, or add the definition"
    )
}

/// The identifiers and anchors in a schema.
struct Index {
    draft: Draft,
    places: HashMap<Url, String>,
    bases: HashMap<String, Url>,
    dynamic_anchors: Vec<String>,
}

impl Index {
    fn add(&mut self, schema: &Value, pointer: String, base: &Url) {
        let mut base = base.clone();
        let is_hidden_by_ref = self.draft <= Draft::Draft7 && schema.get("$ref").is_some();
        let id = schema[self.draft.id_keyword()]
            .as_str()
            .filter(|_| !is_hidden_by_ref);
        if let Some(mut named) = id.and_then(|id| base.join(id).ok()) {
            if named.fragment() == Some("") {
                named.set_fragment(None);
            }
            self.places
                .entry(named.clone())
                .or_insert_with(|| pointer.clone());
            named.set_fragment(None);
            base = named;
        }
        for anchor in ["$anchor", "$dynamicAnchor"]
            .iter()
            .filter_map(|keyword| schema[keyword].as_str())
        {
            let mut named = base.clone();
            named.set_fragment(Some(anchor));
            self.places.insert(named, pointer.clone());
        }
        self.dynamic_anchors
            .extend(schema["$dynamicAnchor"].as_str().map(String::from));
        if schema["$recursiveAnchor"] == true {
            self.dynamic_anchors.push(String::new());
        }
        for (_, pointer, inner) in subschemas(schema, &pointer) {
            self.add(inner, pointer, &base);
        }
        self.bases.insert(pointer, base);
    }

    fn look_up(&self, from: &str, keyword: &str, written: &str) -> Result<Option<String>, String> {
        // A schema under an unknown keyword has the base of the nearest known one above it.
        let mut ancestors =
            std::iter::successors(Some(from), |pointer| Some(pointer.rsplit_once('/')?.0));
        let base = ancestors
            .find_map(|pointer| self.bases.get(pointer))
            .expect("the root has a base");
        let address = base.join(written).map_err(|_| nowhere(written))?;
        let fragment = address.fragment().unwrap_or_default();
        let mut resource = address.clone();
        resource.set_fragment(None);
        let Some(root) = self.places.get(&resource) else {
            if Draft::from_schema_uri(resource.as_str()) != Draft::Unknown {
                return Ok(None);
            }
            return Err(format!(
                "the reference `{written}` is not in this file, and remote references are never fetched; \
                 copy that schema into $defs and refer to it there"
            ));
        };
        if keyword != "$ref"
            && self
                .dynamic_anchors
                .iter()
                .filter(|anchor| *anchor == fragment)
                .count()
                > 1
        {
            return Ok(None);
        }
        let decoded = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
        if decoded.is_empty() || decoded.starts_with('/') {
            return Ok(Some(format!("{root}{decoded}")));
        }
        self.places
            .get(&address)
            .cloned()
            .map(Some)
            .ok_or_else(|| nowhere(written))
    }
}

/// Whether the schema has a tuple in draft-07's form, which is an error in 2020-12.
pub(super) fn needs_draft_7(schema: &Value) -> bool {
    schema["items"].is_array()
        || subschemas(schema, "")
            .iter()
            .any(|(.., inner)| needs_draft_7(inner))
}

/// The schemas directly inside one: each with its keyword and pointer.
fn subschemas<'a>(schema: &'a Value, pointer: &str) -> Vec<(&'a str, String, &'a Value)> {
    let mut found = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let keyword = keyword.as_str();
        let at = || child(pointer, keyword);
        match (keyword, value) {
            (
                "properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas"
                | "dependencies",
                Value::Object(members),
            ) => found.extend(
                members
                    .iter()
                    .map(|(key, inner)| (keyword, child(&at(), key), inner)),
            ),
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(items)) => {
                found.extend(
                    items
                        .iter()
                        .enumerate()
                        .map(|(index, inner)| (keyword, format!("{}/{index}", at()), inner)),
                );
            }
            (
                "items"
                | "additionalItems"
                | "unevaluatedItems"
                | "contains"
                | "additionalProperties"
                | "unevaluatedProperties"
                | "propertyNames"
                | "not"
                | "if"
                | "then"
                | "else"
                | "contentSchema",
                _,
            ) => found.push((keyword, at(), value)),
            _ => {}
        }
    }
    found.retain(|(.., inner)| inner.is_object() || inner.is_boolean());
    found
}
