use serde_json::json;

use crate::support::*;

const MARKER: &str = "zq7marker";

#[test]
fn payload_values_and_keys_that_are_data_reach_no_output() {
    let lab = Lab::new();
    let message = |index: usize| {
        json!({
            "reminder_id": format!("r-{index:012}"), "user_id": MARKER, "template_version": if index == 3 { json!(MARKER) } else { json!(1) },
            "html": MARKER.repeat(500 + index), "metadata": {format!("{MARKER}@example.invalid"): MARKER.repeat(900)}, format!("{MARKER}@example.invalid"): 1,
        })
    };
    lab.write_lines("whole.jsonl", (0..20).map(message));
    lab.write(
        "capture.jsonl",
        lab.read("whole.jsonl") + &format!("{{\"{MARKER}\": {MARKER}\n\"{MARKER}\"\n"),
    );
    let commands = [
        format!("shadow capture.jsonl --schema {REMINDER} --against fixtures/reminder-inline.schema.json --out out/shadow"),
        "gate --capture capture.jsonl --limit 1KiB --out out/gate --junit out/junit.xml --markdown out/gate.md --write-baseline out/sizes.json --github".into(),
        "size whole.jsonl --out out/size".into(),
        "init --from capture.jsonl --out out/project".into(),
        "run out/project/scenarios/capture.toml --capture capture.jsonl --messages 30 --pairs 1 --out out/replay".into(),
        "verify out/project/scenarios/capture.toml --capture capture.jsonl --count 60 --faults poison,duplicate --out out/verify".into(),
        format!("run {REMINDERS} --content whole.jsonl --messages 30 --pairs 1 --out out/content"),
    ];
    for command in commands {
        let ran = lab.run(&command);
        assert_ne!(ran.status, Some(2), "{ran}");
        assert!(
            !ran.stdout.contains(MARKER) && !ran.stderr.contains(MARKER),
            "{ran}"
        );
    }
    let refused = lab.run("size capture.jsonl").exits(2);
    assert!(!refused.stderr.contains(MARKER), "{refused}");
    let files = files_in(&lab.path("out"));
    assert!(files.len() > 30);
    for file in files {
        assert!(
            !std::fs::read_to_string(&file).unwrap().contains(MARKER),
            "{}",
            file.display()
        );
    }
}

#[test]
fn real_data_and_remote_servers_need_their_flags() {
    let lab = Lab::new();
    lab.write("content.txt", "hello\n");
    lab.run(&format!(
        "run {REMINDERS} --content content.txt --worker true"
    ))
    .exits(2)
    .says("--allow-real-data");
    for server in ["--queue amqp", "--db postgres"] {
        let refused = lab
            .run(&format!(
                "run {REMINDERS} {server}://me:{MARKER}@server.invalid/a"
            ))
            .exits(2)
            .says("--allow-remote");
        assert!(!refused.stderr.contains(MARKER), "{refused}");
    }
}
