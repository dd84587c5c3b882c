// A worker for BullMQ:
//   queuelab verify scenarios/reminders.toml --queue bullmq://localhost --worker 'node examples/bullmq-worker.js'
import { UnrecoverableError, Worker } from "bullmq";
import { Permanent, handle, setting } from "./reminders.js";

/** @param {import("bullmq").Job} job */
async function work(job) {
  try {
    await handle(JSON.stringify(job.data));
  } catch (error) {
    // queuelab reads a failed job's reason as its code.
    throw error instanceof Permanent ? new UnrecoverableError(error.message) : error;
  }
}

new Worker(setting("QUEUE"), work, {
  connection: { url: setting("QUEUE_URL") },
  concurrency: Number(setting("CONCURRENCY")),
  // With the defaults, a killed worker's jobs come back after up to a minute, and only once.
  lockDuration: 5000,
  stalledInterval: 500,
  maxStalledCount: 5,
});
