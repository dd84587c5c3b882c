//! What a release wrote must open, whole, in every later one.

use serde_json::Value;

use crate::support::*;

const FORMAT_1: &str = "tests/fixtures/format-1";

/// Later versions may add fields and reword sentences, but every figure and verdict stays.
fn assert_keeps(then: &Value, now: &Value, path: &str) {
    match then {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, value)| assert_keeps(value, &now[key], &format!("{path}/{key}"))),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| assert_keeps(item, &now[index], &format!("{path}/{index}"))),
        Value::String(text) if text.contains(' ') => assert!(now.is_string(), "{path}"),
        _ => assert_eq!(then, now, "{path}"),
    }
}

#[test]
fn run_folders_of_format_1_open() {
    let lab = Lab::new();
    for folder in ["run", "verify"] {
        let now = lab.json(&format!("report {FORMAT_1}/{folder} --out {folder}"));
        assert_keeps(
            &lab.read_json(&format!("{FORMAT_1}/{folder}/summary.json")),
            &now,
            "",
        );
    }
}

#[test]
fn a_gate_baseline_of_format_1_opens() {
    let gate = format!(
        "gate --schema tests/fixtures/schemas/zod3-digest.json --capture tests/fixtures/captures/plain.jsonl --encoder node --baseline {FORMAT_1}/baseline.json"
    );
    assert_check(&Lab::new().json(&gate), "growth", "pass");
}
