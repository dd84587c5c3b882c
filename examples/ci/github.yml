# For an application whose messages are Zod 4 schemas. Set the variable QUEUELAB_GIT to the URL
# of queuelab's repository.
name: Message size

on: pull_request

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/queuelab
          key: queuelab-0.1.0
      - if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked --git "$QUEUELAB_GIT" queuelab
        env:
          QUEUELAB_GIT: ${{ vars.QUEUELAB_GIT }}
      - name: Export the schema from the application's code
        run: |
          npm ci
          node --input-type=module > reminder.schema.json <<'JS'
          import { z } from "zod";
          import { Reminder } from "./src/messages.js";
          console.log(JSON.stringify(z.toJSONSchema(Reminder), null, 2));
          JS
      - run: queuelab gate --schema reminder.schema.json --encoder node --limit sqs=256KiB --baseline sizes.json --github
