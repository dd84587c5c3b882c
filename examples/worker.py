"""A worker for the embedded queue and database.

queuelab verify scenarios/reminders.toml --worker 'python3 examples/worker.py'
"""

import json
import os
import sqlite3
import time
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from jsonschema import Draft202012Validator

# Shorter than the queue's visibility timeout, so that a dead worker's job is free when it returns.
LEASE_SECONDS = 4
CLAIM = """INSERT INTO ledger VALUES (:job, 0, :until) ON CONFLICT (job)
    DO UPDATE SET lease_until = :until WHERE done = 0 AND lease_until < :now"""

schema_name = "reminder-inline" if os.environ["QUEUELAB_ARM"] == "inline" else "reminder"
schema_file = Path(__file__).parent.parent / "fixtures" / f"{schema_name}.schema.json"
validator = Draft202012Validator(json.loads(schema_file.read_bytes()))
http = build_opener(ProxyHandler({}))


class PermanentError(Exception):
    """A message that no retry can mend."""


def call(route: str, **request: object) -> Any:
    body = json.dumps({"queue": os.environ["QUEUELAB_QUEUE"], **request}).encode()
    with http.open(f"{os.environ['QUEUELAB_QUEUE_URL']}/v1/queue/{route}", body) as reply:
        return json.load(reply)


def admit(body: str) -> Any:
    try:
        message = json.loads(body)
    except ValueError:
        raise PermanentError("MALFORMED_JSON") from None
    if not validator.is_valid(message):
        raise PermanentError("SCHEMA_FIELD")
    return message


def send(database: sqlite3.Connection, reminder: dict[str, Any], key: str) -> None:
    html = reminder.get("html")
    if html is None:
        sql = "SELECT body FROM content WHERE ref = ?"
        [(html,)] = database.execute(sql, [reminder["reminder_id"]])
    headers = {"Idempotency-Key": key, "Content-Type": "text/html"}
    http.open(Request(os.environ["QUEUELAB_SINK_URL"], html.encode(), headers)).close()


def handle(database: sqlite3.Connection, body: str) -> None:
    """Returns once the message may be acknowledged."""
    reminder = admit(body)
    key = f"{reminder['reminder_id']}:{reminder['template_version']}"
    lease = {"job": key, "now": time.time(), "until": time.time() + LEASE_SECONDS}
    if not database.execute(CLAIM, lease).rowcount:
        [(done,)] = database.execute("SELECT done FROM ledger WHERE job = ?", [key])
        if done:
            return
        raise TimeoutError("another worker holds the job")
    try:
        send(database, reminder, key)
    except Exception:
        database.execute("UPDATE ledger SET lease_until = 0 WHERE job = ?", [key])
        raise
    database.execute("UPDATE ledger SET done = 1 WHERE job = ?", [key])


def settle(database: sqlite3.Connection, message: dict[str, Any]) -> None:
    receipt = message["receipt"]
    try:
        # A body that is not UTF-8 comes as body_base64, and is rejected as empty.
        handle(database, message.get("body", ""))
    except PermanentError as error:
        call("nack", receipt=receipt, dead_letter=True, code=str(error))
    except (OSError, ValueError, sqlite3.Error):
        call("nack", receipt=receipt, delay_ms=500 * 2 ** (message["receive_count"] - 1))
    else:
        call("ack", receipt=receipt)


def work() -> None:
    path = os.environ["QUEUELAB_DB_URL"].removeprefix("sqlite:")
    database = sqlite3.connect(path, isolation_level=None)
    database.execute("PRAGMA synchronous = OFF")
    database.execute("CREATE TABLE IF NOT EXISTS ledger (job TEXT PRIMARY KEY, done, lease_until)")
    while True:
        try:
            for message in call("consume", max=1, wait_ms=1000)["messages"]:
                settle(database, message)
        except OSError:
            time.sleep(0.05)  # Such as 409 for a stale receipt: the message comes again.


for _ in range(int(os.environ["QUEUELAB_CONCURRENCY"])):
    Thread(target=work).start()
