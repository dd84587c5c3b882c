use serde_json::{Value, json};

use crate::support::*;

fn size(lab: &Lab, text: &str, flags: &str) -> Value {
    lab.write_json("message.json", &json!({"t": text}));
    lab.json(&format!("size message.json {flags}"))
}

fn bytes_and_code(lab: &Lab, text: &str, flags: &str) -> Value {
    let message = &size(lab, text, flags)["messages"][0];
    json!([message["bytes"], message["code"]])
}

/// Text that makes a body of this many bytes.
fn filling(bytes: usize) -> String {
    "a".repeat(bytes - r#"{"t":""}"#.len())
}

#[test]
fn every_vector_of_every_encoder_matches() {
    let lab = Lab::new();
    let measured = ["vectors", "floats"]
        .map(|name| lab.read(&format!("tests/fixtures/encoders/{name}.jsonl")));
    let vectors: Vec<Value> = measured
        .concat()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    lab.write_lines(
        "values.jsonl",
        vectors.iter().map(|vector| &vector["value"]),
    );
    let encoders = vectors[0]["bytes"].as_object().unwrap();
    assert_eq!(encoders.len(), 11);
    for encoder in encoders.keys() {
        let summary = lab.json(&format!("size values.jsonl --encoder {encoder}"));
        assert_eq!(list(&summary["messages"]).len(), vectors.len());
        for (message, vector) in list(&summary["messages"]).iter().zip(&vectors) {
            assert_eq!(
                message["bytes"], vector["bytes"][encoder],
                "{encoder}: {}",
                vector["value"]
            );
        }
    }
}

#[test]
fn the_encoder_and_the_wrappers_decide_the_size() {
    let lab = Lab::new();
    let too_large = Some("PAYLOAD_TOO_LARGE");
    for (character, count, flags, bytes, code) in [
        ("漢", 90_000, "--encoder node", 270_008, too_large),
        ("漢", 90_000, "--encoder python", 540_009, too_large),
        ("a", 200_000, "", 200_008, None),
        ("a", 200_000, "--wrap base64", 266_680, too_large),
        ("\"", 70_000, "", 140_008, None),
        ("\"", 70_000, "--wrap json-string", 280_014, too_large),
        ("<", 50_000, "--encoder node", 50_008, None),
        ("<", 50_000, "--encoder go", 300_008, too_large),
    ] {
        assert_eq!(
            bytes_and_code(&lab, &character.repeat(count), flags),
            json!([bytes, code]),
            "{character} {flags}"
        );
    }
}

#[test]
fn the_layer_that_overflows_and_the_costliest_field_are_named() {
    let message = &size(
        &Lab::new(),
        &"a".repeat(200_000),
        "--wrap json-string,base64",
    )["messages"][0];
    assert_eq!(message["over_at"], "base64");
    assert_eq!(message["fields"][0]["path"], "/t");
}

#[test]
fn attributes_and_the_reserve_count() {
    let lab = Lab::new();
    for (bytes, flags, verdict) in [
        (262_144, "", "pass"),
        (262_145, "", "fail"),
        (262_144, "--attribute a=b", "fail"),
        (262_136, "--attribute a=b", "pass"),
        (262_137, "--attribute a=b", "fail"),
        (262_100, "--reserve 200", "fail"),
    ] {
        assert_verdict(
            &size(
                &lab,
                &filling(bytes),
                &format!("--limit sqs=262144 {flags}"),
            ),
            verdict,
        );
    }
}

#[test]
fn reserved_attributes_count_toward_the_most_allowed() {
    let lab = Lab::new();
    let nine: String = (0..9)
        .map(|index| format!(" --attribute a{index}=b"))
        .collect();
    assert_verdict(
        &size(
            &lab,
            "",
            &format!("--limit sqs{nine} --reserve-attributes 1"),
        ),
        "pass",
    );
    assert_verdict(
        &size(
            &lab,
            "",
            &format!("--limit sqs{nine} --reserve-attributes 2"),
        ),
        "fail",
    );
}

#[test]
fn messages_can_fit_where_their_batch_does_not() {
    let lab = Lab::new();
    lab.write_lines("two.jsonl", [0; 2].map(|_| json!({"t": filling(200_000)})));
    assert_verdict(&lab.json("size two.jsonl"), "pass");
    assert_verdict(&lab.json("size two.jsonl --batch-limit 262144"), "fail");
}

#[test]
fn a_forbidden_character_matters_only_if_it_travels_raw() {
    let lab = Lab::new();
    assert_eq!(
        bytes_and_code(&lab, "\u{ffff}", "--limit sqs --encoder node")[1],
        "FORBIDDEN_CHARACTER"
    );
    assert_eq!(
        bytes_and_code(&lab, "\u{ffff}", "--limit sqs --encoder python")[1],
        Value::Null
    );
}

#[test]
fn the_output_says_which_limit_it_used() {
    let lab = Lab::new();
    assert_verdict(&size(&lab, &filling(300_000), "--limit sqs"), "pass");
    lab.run("size message.json --limit sqs").says("1,048,576");
    lab.run("size message.json --limit sqs=262144")
        .exits(1)
        .says("262,144");
}

#[test]
fn every_listed_limit_has_a_source_and_can_be_named() {
    let lab = Lab::new();
    let limits = lab.json("limits");
    assert!(list(&limits["limits"]).len() > 10);
    for limit in list(&limits["limits"]) {
        assert!(
            limit["source"].is_string() && limit["date"].is_string(),
            "{limit}"
        );
        assert_eq!(
            size(&lab, "", &format!("--limit {}", limit["name"]))["limit"],
            limit["bytes"]
        );
    }
}
