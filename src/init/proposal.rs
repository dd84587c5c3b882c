//! The schemas and the scenario that a survey suggests.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::Survey;
use crate::units::grouped;

pub const SCENARIO: &str = "scenarios/capture.toml";
pub const INLINE_SCHEMA: &str = "fixtures/inline.schema.json";
const REFERENCE_SCHEMA: &str = "fixtures/reference.schema.json";
const ADDED_ID: &str = "queuelab_id";

const RATE: f64 = 200.0;
/// Fewer messages than this show no pattern in time.
const LEAST_TIMED: u64 = 50;
/// If the named fields hold less of the bytes than this, everything but the id is moved.
const LEAST_HEAVY_SHARE: f64 = 0.8;

#[derive(Serialize)]
pub struct Proposal {
    pub messages: u64,
    pub id: String,
    /// The messages have no unique id, so a replay adds one.
    pub id_is_added: bool,
    /// Empty if everything but the id is moved.
    pub heavy_fields: Vec<String>,
    pub notes: Vec<String>,
}

impl Proposal {
    pub fn of(survey: &Survey) -> Self {
        let found = survey.id();
        let id = found.clone().unwrap_or(format!("/{ADDED_ID}"));
        let mut heavy = survey.heavy_fields(&id);
        let share: f64 = heavy.iter().map(|(_, share)| share).sum();
        if share < LEAST_HEAVY_SHARE {
            heavy.clear();
        }
        let heavy_fields: Vec<String> = heavy.into_iter().map(|(path, _)| path).collect();
        let notes = [
            Some(format!("Read {} messages, as {}.", grouped(survey.outline.seen), survey.format.map_or("", |format| format.description()))),
            (survey.left_out > 0).then(|| format!("Left out {} records that are cut short, malformed or not objects.", grouped(survey.left_out))),
            (survey.tasks.len() > 1).then(|| format!("The capture mixes {} tasks; --task fits a schema to one.", survey.tasks.len())),
            Some(match found {
                Some(_) => format!("The id is {id}."),
                None => format!("The messages have no unique id, so `run` adds {id} to each and reports the added bytes."),
            }),
            Some(match heavy_fields[..] {
                [] => "No few fields hold most of the bytes, so the reference envelope keeps the id alone.".to_owned(),
                _ => format!("The heavy fields are {}, with {:.0}% of the bytes. The reference envelope leaves them out.", heavy_fields.join(", "), share * 100.0),
            }),
            Some("The schemas accept all that was seen, with bounds at twice the longest, rounded up. Tighten them to what you mean to promise.".to_owned()),
        ];
        Self {
            messages: survey.outline.seen,
            id_is_added: found.is_none(),
            id,
            heavy_fields,
            notes: notes.into_iter().flatten().collect(),
        }
    }

    /// `capture` is its path from the scenario's folder.
    pub fn files(
        &self,
        survey: &Survey,
        capture: Option<&Path>,
    ) -> Result<Vec<(&'static str, String)>> {
        let mut inline = survey.outline.schema();
        if self.id_is_added {
            inline["properties"][ADDED_ID] = json!({"type": "string", "maxLength": 64, "description": "Added to each message in a replay."});
        }
        let mut reference = inline.clone();
        self.slim(&mut reference, "");
        let document = |title: &str, schema: Value| {
            let mut document =
                json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "title": title});
            schema
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(keyword, value)| document[keyword] = value.clone());
            serde_json::to_string_pretty(&document).map(|text| text + "\n")
        };
        Ok(vec![
            (SCENARIO, self.scenario(survey, capture)),
            (INLINE_SCHEMA, document("Today's message", inline)?),
            (
                REFERENCE_SCHEMA,
                document("The same job, by reference", reference)?,
            ),
        ])
    }

    /// Takes the moved fields out of the object at `path`, and requires the id.
    fn slim(&self, schema: &mut Value, path: &str) {
        let Some(toward_id) = self.id[path.len()..].split('/').nth(1) else {
            return;
        };
        let is_kept = |key: &str| {
            key == toward_id
                || !(self.heavy_fields.is_empty()
                    || self.heavy_fields.contains(&format!("{path}/{key}")))
        };
        let required = schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let others = required.filter(|key| is_kept(key) && *key != toward_id);
        schema["required"] = std::iter::once(toward_id).chain(others).collect();
        if let Some(properties) = schema["properties"].as_object_mut() {
            properties.retain(|key, _| is_kept(key));
        }
        if let Some(keywords) = schema
            .as_object_mut()
            .filter(|_| self.heavy_fields.is_empty())
        {
            keywords.retain(|keyword, _| {
                !["maxProperties", "propertyNames"].contains(&keyword.as_str())
            });
            keywords.insert("additionalProperties".into(), false.into());
        }
        self.slim(
            &mut schema["properties"][toward_id],
            &format!("{path}/{toward_id}"),
        );
    }

    fn scenario(&self, survey: &Survey, capture: Option<&Path>) -> String {
        let quoted = |text: &str| toml::Value::from(text).to_string();
        let pace = match survey
            .rate()
            .filter(|rate| self.messages >= LEAST_TIMED && *rate < 5.0 * RATE)
        {
            Some(rate) => format!(
                "rate = \"captured\" # the captured gaps; or a number of jobs a second\nspeed = {:.1} # times as fast as captured",
                (RATE / rate).ceil()
            ),
            None => format!(
                "rate = {RATE} # jobs a second; \"captured\" keeps the timing of a capture that has times"
            ),
        };
        let wrap = if survey.is_celery {
            "wrap = [\"celery\"] # the schemas describe the task's arguments\n"
        } else {
            ""
        };
        let capture = capture.map_or(
            "# capture = \"../capture.jsonl\" # or give --capture".into(),
            |path| {
                format!(
                    "capture = {} # --capture replaces it",
                    quoted(&path.to_string_lossy())
                )
            },
        );
        let inline = match self.heavy_fields[..] {
            [] => "\"\" # all but the id; or list the heavy fields".to_owned(),
            _ => format!(
                "{} # the heavy fields",
                toml::Value::from(self.heavy_fields.clone())
            ),
        };
        let id = quoted(&self.id);
        let about_id = if self.id_is_added {
            "added: the messages have no unique id"
        } else {
            "replaced by a fresh one for each job"
        };
        format!(
            include_str!("scenario.toml.in"),
            pace = pace,
            wrap = wrap,
            capture = capture,
            inline = inline,
            id = id,
            about_id = about_id
        )
    }
}
