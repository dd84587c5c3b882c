// Plays the runtime of Inngest or Trigger.dev: runs the team's function for what the stand-in was sent.
import { setTimeout as sleep } from "node:timers/promises";
import { Permanent, handle, setting } from "../../examples/reminders.js";

async function call(path, request) {
  const headers = { authorization: `Bearer ${process.env.TRIGGER_SECRET_KEY}` };
  const body = JSON.stringify({ queue: setting("QUEUE"), ...request });
  return (await fetch(setting("QUEUE_URL") + path, { method: "POST", headers, body })).json();
}

async function run({ message_id, payload }) {
  const error = await handle(JSON.stringify(payload)).catch((error) => error);
  await call(!error || error instanceof Permanent ? "/v1/queue/ack" : "/v1/queue/nack", { message_id, delay_ms: 1500 });
}

for (;;) {
  const { data } = await call("/stand-in/runs", { max_messages: 16, visibility_timeout: 5 });
  await Promise.all([...data.items.map(run), sleep(10)]);
}
