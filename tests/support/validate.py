"""Exits 1 if jsonschema disagrees with a label from `queuelab generate`:  validate.py SCHEMA"""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator, validators

schema = json.loads(Path(sys.argv[1]).read_bytes())
draft = validators.validator_for(schema, Draft202012Validator)
assert {"date-time", "uri", "email"} <= set(draft.FORMAT_CHECKER.checkers)
validator = draft(schema, format_checker=draft.FORMAT_CHECKER)

for line in map(json.loads, sys.stdin.buffer):
    if line["expect"] != "MALFORMED_JSON":
        error = next(validator.iter_errors(json.loads(line["body"])), None)
        if (error is None) != (line["expect"] in (None, "PAYLOAD_TOO_LARGE")):
            sys.exit(f"{line['kind']}: {error}"[:800])
