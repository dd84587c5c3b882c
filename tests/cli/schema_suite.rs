//! The library against the JSON Schema Test Suite, which is not kept in this repository.

use std::path::Path;

use queuelab::Schema;
use serde_json::Value;

use crate::support::*;

#[derive(Debug, Default)]
struct Counts {
    agreed: u64,
    asserted_formats: u64,
    remote: u64,
    satisfiable: u64,
    generated: u64,
}

fn judge_group(file: &str, group: &Value, draft: &str, counts: &mut Counts) {
    let (tests, name) = (
        list(&group["tests"]),
        format!("{file}: {}", group["description"]),
    );
    let mut document = group["schema"].clone();
    if let Some(keywords) = document.as_object_mut() {
        keywords.entry("$schema").or_insert(draft.into());
    }
    let schema = match Schema::new(document) {
        Ok(schema) => schema,
        Err(error) => {
            assert!(
                format!("{error:#}").contains("remote references are never fetched"),
                "{name}: {error:#}"
            );
            counts.remote += tests.len() as u64;
            return;
        }
    };
    for test in tests {
        if schema.is_valid(&test["data"]) == test["valid"] {
            counts.agreed += 1;
        } else {
            assert!(
                file.ends_with("format.json") && test["valid"] == true,
                "{name}: {}",
                test["description"]
            );
            counts.asserted_formats += 1;
        }
    }
    if tests.iter().any(|test| test["valid"] == true) {
        counts.satisfiable += 1;
        match (0..5)
            .map(|seed| schema.example(seed))
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(examples) => {
                assert!(
                    examples.iter().all(|example| schema.is_valid(example)),
                    "{name}"
                );
                counts.generated += 1;
            }
            Err(error) => println!("refused {name}: {error:#}"),
        }
    }
}

#[test]
#[ignore = "needs a copy of the JSON Schema Test Suite"]
fn validation_agrees_and_nearly_every_schema_gets_valid_messages() {
    for (folder, draft) in [
        ("draft7", "http://json-schema.org/draft-07/schema#"),
        (
            "draft2020-12",
            "https://json-schema.org/draft/2020-12/schema",
        ),
    ] {
        let mut counts = Counts::default();
        let files = files_in(&Path::new(&variable("SCHEMA_SUITE")).join(folder));
        for file in files
            .iter()
            .filter(|file| file.parent().unwrap().ends_with(folder))
        {
            let groups: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
            list(&groups).iter().for_each(|group| {
                judge_group(&file.display().to_string(), group, draft, &mut counts)
            });
        }
        println!("{folder}: {counts:?}");
        assert!(
            counts.agreed > 800 && counts.generated * 100 >= counts.satisfiable * 95,
            "{counts:?}"
        );
    }
}
