"""What real Celery publishes, with no broker.

celery_messages.py sizes           the bytes of some hard calls, as JSON Lines
celery_messages.py fixtures DIR    three calls, laid out as dumps of RabbitMQ and of SQS
"""

import base64
import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from unittest.mock import MagicMock, patch
from uuid import UUID

from celery import Celery
from kombu.transport import SQS

app = Celery(broker="sqs://test:test@127.0.0.1:1")
app.conf.broker_transport_options = {"predefined_queues": {"celery": {"url": "unused"}}}


def never_run(**_):
    pass


def publish(task, kwargs):
    """The MessageBody that kombu hands to the SQS client, and the envelope inside it."""
    client = MagicMock()
    with patch.object(SQS.Channel, "sqs", return_value=client):
        with patch("celery.app.amqp.anon_nodename", return_value="gen1@app"):
            app.task(never_run, name=task).delay(**kwargs)
    on_sqs = client.send_message.call_args.kwargs["MessageBody"]
    return on_sqs, json.loads(base64.b64decode(on_sqs))


def print_sizes():
    for kwargs in [
        {},
        {"id": "r-1", "count": 3, "ratio": 0.25, "on": True, "none": None},
        {"html": '<p class="a">é 漢 😀\\\n</p>'},
        {"html": 'it\'s "long" é' * 3000, "after": 1},
        {"rows": [{"a": [1, 2, {"b": "c"}]}] * 300},
        {"due": datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC), "day": date(2026, 1, 2)},
        {"key": UUID(int=7**40), "amount": Decimal("1250.50")},
    ]:
        on_sqs, envelope = publish("tasks.send", kwargs)
        sizes = {"body": len(base64.b64decode(envelope["body"])), "on_sqs": len(on_sqs)}
        line = {"kwargs": kwargs, "wrapper": "celery-sqs=tasks.send:celery:gen1@app", **sizes}
        print(json.dumps(line, default=lambda value: getattr(value, "isoformat", value.__str__)()))


def write_fixtures(folder):
    rabbitmq, sqs = [], []
    for index, (task, version) in enumerate(
        [("mail.send", 1), ("mail.send", 2), ("mail.retry", 0)]
    ):
        kwargs = {"reminder_id": f"r-{index}", "user_id": "zoë", "template_version": version}
        on_sqs, envelope = publish(task, kwargs)
        body = base64.b64decode(envelope["body"])
        sqs.append({"MessageId": f"m-{index}", "ReceiptHandle": "r", "Body": on_sqs})
        rabbitmq.append(
            {
                "payload_bytes": len(body),
                "routing_key": "celery",
                "properties": {"headers": envelope["headers"], "content_type": "application/json"},
                "payload": body.decode(),
                "payload_encoding": "string",
            }
        )
    (folder / "rabbitmq.json").write_text(json.dumps(rabbitmq, indent=1) + "\n")
    (folder / "sqs.json").write_text(json.dumps({"Messages": sqs}, indent=1) + "\n")


if sys.argv[1] == "sizes":
    print_sizes()
else:
    write_fixtures(Path(sys.argv[2]))
