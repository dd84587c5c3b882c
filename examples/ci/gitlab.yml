# For an application whose messages are Pydantic models. Set the variable QUEUELAB_GIT to the URL
# of queuelab's repository.
export-schema:
  image: python:3.13
  script:
    - pip install .
    - python -c 'import json, app.messages as m; print(json.dumps(m.Reminder.model_json_schema(mode="serialization"), indent=2))' > reminder.schema.json
  artifacts:
    paths: [reminder.schema.json]

message-size:
  image: rust:1
  needs: [export-schema]
  cache:
    key: queuelab-0.1.0
    paths: [.tools]
  script:
    - test -x .tools/bin/queuelab || cargo install --locked --git "$QUEUELAB_GIT" --root .tools queuelab
    - .tools/bin/queuelab gate --schema reminder.schema.json --closed --encoder python --limit sqs=256KiB --baseline sizes.json --junit gate.xml
  artifacts:
    when: always
    reports:
      junit: gate.xml
