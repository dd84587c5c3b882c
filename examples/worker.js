// A worker for the embedded queue:
//   queuelab verify scenarios/reminders.toml --worker 'node examples/worker.js'
import { Permanent, handle, setting } from "./reminders.js";

/**
 * @param {string} route
 * @param {object} request
 * @returns {Promise<any>}
 */
async function call(route, request) {
  const body = JSON.stringify({ queue: setting("QUEUE"), ...request });
  return (await fetch(`${setting("QUEUE_URL")}/v1/queue/${route}`, { method: "POST", body })).json();
}

async function work() {
  for (;;) {
    const { messages } = await call("consume", { max: 1, wait_ms: 1000 });
    // A body that is not UTF-8 comes as body_base64, and is rejected as empty.
    for (const { body = "", receipt, receive_count } of messages) {
      try {
        await handle(body);
        await call("ack", { receipt });
      } catch (error) {
        const rejection = error instanceof Permanent && { dead_letter: true, code: error.message };
        await call("nack", { receipt, ...(rejection || { delay_ms: 500 * 2 ** (receive_count - 1) }) });
      }
    }
  }
}

await Promise.all(Array.from({ length: Number(setting("CONCURRENCY")) }, work));
