//! Agreement with other people's validators, serialisers and proxies.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;
use crate::{generate, shadow};

#[test]
#[ignore = "needs the npm and Python packages"]
fn ajv_and_python_agree_on_which_generated_messages_are_valid() {
    let lab = Lab::new();
    for schema in generate::schemas(&lab) {
        for seed in seeds() {
            lab.run(&format!("generate --schema {schema} --count 300 --limit 16KiB --seed {seed} > generated.jsonl")).exits(0);
            for validator in [
                "node tests/support/validate.js",
                "python3 tests/support/validate.py",
            ] {
                lab.shell(&format!("{validator} {schema} < generated.jsonl"))
                    .exits(0);
            }
        }
    }
    lab.write_json(
        "planted.jsonl",
        &json!({"kind": "typical", "expect": null, "body": "{}"}),
    );
    for validator in [
        "node tests/support/validate.js",
        "python3 tests/support/validate.py",
    ] {
        lab.shell(&format!("{validator} {REMINDER} < planted.jsonl"))
            .exits(1);
    }
}

#[test]
#[ignore = "needs Celery"]
fn celery_wrappers_match_the_real_package() {
    let lab = Lab::new();
    lab.write_json("schema.json", &json!({"type": "object", "properties": {
        "due": {"type": "string", "format": "date-time"}, "day": {"type": "string", "format": "date"}, "key": {"type": "string", "format": "uuid"},
        "amount": {"type": "string", "format": "decimal"},
    }}));
    let calls = lab
        .shell("python3 tests/support/celery_messages.py sizes")
        .exits(0)
        .json_lines();
    assert!(calls.len() > 5);
    for call in calls {
        lab.write_json("call.json", &call["kwargs"]);
        for (wrapper, real) in [
            ("celery", "body"),
            (call["wrapper"].as_str().unwrap(), "on_sqs"),
        ] {
            assert_eq!(
                lab.json(&format!(
                    "size call.json --schema schema.json --wrap {wrapper}"
                ))["messages"][0]["bytes"],
                call[real],
                "{wrapper}: {:.200}",
                call["kwargs"].to_string()
            );
        }
    }
}

#[test]
#[ignore = "needs nginx"]
fn publishes_mirrored_by_nginx_are_judged() {
    let lab = Lab::new();
    let (listener, address) = shadow::listen(&lab);
    let proxy = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let temporary: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    lab.write(
        "nginx.conf",
        format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; client_body_buffer_size 1m; {temporary} server {{
            listen {proxy};
            location /publish {{ mirror /shadow; proxy_pass http://{proxy}/queue; }}
            location = /queue {{ return 201; }}
            location = /shadow {{ internal; proxy_pass http://{address}; }}
        }} }}"
        ),
    );
    let nginx = lab.start_shell("exec /usr/sbin/nginx -e stderr -p . -c nginx.conf");
    wait_until(|| std::net::TcpStream::connect(&proxy).is_ok());
    for body in [
        reminder("a"),
        json!({}),
        json!({"html": "a".repeat(300_000)}),
    ] {
        assert_eq!(shadow::post(&proxy, &body.to_string()), "201");
    }
    listener.wait_for_note("3 messages so far");
    nginx.signal(Signal::SIGTERM).finish();
    assert_eq!(
        listener.signal(Signal::SIGINT).finish().summary()["codes"],
        json!({"PAYLOAD_TOO_LARGE": 1, "SCHEMA_FIELD": 1})
    );
}
