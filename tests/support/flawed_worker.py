"""A worker for the reference arm of reminders.toml, with the one bug that its argument names."""

import http.client
import json
import os
import sqlite3
import sys
import threading
import time
import uuid

BUG = sys.argv[1]
DB_URL = os.environ["QUEUELAB_DB_URL"]
LEASE_SECONDS = 10**6 if BUG == "no-lease" else 4
TYPES = {"reminder_id": str, "user_id": str, "template_version": int}


class Worker:
    def __init__(self):
        self.queue, self.sink = (
            http.client.HTTPConnection(os.environ[name].removeprefix("http://"))
            for name in ("QUEUELAB_QUEUE_URL", "QUEUELAB_SINK_URL")
        )
        if DB_URL.startswith("sqlite:"):
            self.database = sqlite3.connect(
                DB_URL.removeprefix("sqlite:"), isolation_level=None, check_same_thread=False
            )
            self.database.execute("PRAGMA synchronous = OFF")
        else:
            import psycopg

            self.database = psycopg.connect(DB_URL, autocommit=True)

    def sql(self, text, *values):
        marker = "?" if DB_URL.startswith("sqlite:") else "%s"
        return self.database.execute(text.replace("?", marker), values)

    def call(self, route, **request):
        body = json.dumps({"queue": os.environ["QUEUELAB_QUEUE"], **request}).encode()
        self.queue.request("POST", f"/v1/queue/{route}", body)
        return json.load(self.queue.getresponse())

    def claim(self, job):
        """Whether the job is still to be sent. Raises if another worker holds it."""
        if BUG in ("no-claim", "random-key"):
            return True
        if BUG == "check-then-set":
            return not self.sql("SELECT 1 FROM ledger WHERE job = ? AND done = 1", job).fetchall()
        now = int(time.time() * 1000)
        claim = """INSERT INTO ledger VALUES (?, 0, ?) ON CONFLICT (job) DO UPDATE
            SET until = excluded.until WHERE ledger.done = 0 AND ledger.until < ?"""
        if self.sql(claim, job, now + LEASE_SECONDS * 1000, now).rowcount:
            return True
        if (
            BUG == "no-lease"
            or self.sql("SELECT done FROM ledger WHERE job = ?", job).fetchone()[0]
        ):
            return False
        raise TimeoutError

    def send(self, job):
        rows = self.sql("SELECT body FROM content WHERE ref = ?", job).fetchall()
        if not rows and BUG == "drops-missing":
            return
        keys = {"no-claim": "", "check-then-set": "", "random-key": str(uuid.uuid4())}
        headers = {"Idempotency-Key": keys.get(BUG, job)}
        self.sink.request("POST", "/", f"{job} {rows[0][0]}".encode(), headers)
        reply = self.sink.getresponse()
        reply.read()
        if reply.status != 200:
            raise ConnectionError

    def handle(self, job):
        if not self.claim(job):
            return
        try:
            self.send(job)
        except Exception:
            self.sql("UPDATE ledger SET until = 0 WHERE job = ?", job)
            raise
        self.sql(
            "INSERT INTO ledger VALUES (?, 1, 0) ON CONFLICT (job) DO UPDATE SET done = 1", job
        )

    def settle(self, message):
        receipt = message["receipt"]
        if BUG == "acks-first":
            self.call("ack", receipt=receipt)
        if BUG == "reads-first":
            self.sql("SELECT 1 FROM content WHERE ref = ?", message["message_id"])
        job = admit(message.get("body", ""))
        if job is None and BUG == "stalls-on-poison":
            time.sleep(1.3)
        if job is None and BUG == "drops-poison":
            self.call("ack", receipt=receipt)
        elif job is None:
            self.call("nack", receipt=receipt, dead_letter=BUG != "retries-poison", code="INVALID")
        else:
            self.handle(job)
            if BUG != "never-acks":
                self.call("ack", receipt=receipt)

    def work(self):
        while True:
            for message in self.call("consume", max=1, wait_ms=1000)["messages"]:
                try:
                    self.settle(message)
                except Exception:
                    delay_ms = 300 * 2 ** (message["receive_count"] - 1)
                    self.call("nack", receipt=message["receipt"], delay_ms=delay_ms)


def admit(body):
    try:
        message = json.loads(body)
    except ValueError:
        return None
    if not isinstance(message, dict) or not isinstance(message.pop("metadata", {}), dict):
        return None
    is_valid = {name: type(value) for name, value in message.items()} == TYPES
    return message["reminder_id"] if is_valid else None


workers = [Worker() for _ in range(1 if BUG == "stalls-on-poison" else 8)]
for _ in range(2):
    # Two processes can race to create it.
    try:
        workers[0].sql(
            "CREATE TABLE IF NOT EXISTS ledger (job TEXT PRIMARY KEY, done INT, until BIGINT)"
        )
    except Exception:
        time.sleep(0.1)
for worker in workers:
    threading.Thread(target=worker.work).start()
