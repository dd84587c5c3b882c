// The job itself, for scenarios/reminders.toml: admit, claim, load, send, record.
// worker.js, sqs-worker.js and bullmq-worker.js each feed it from a different queue.
import { readFileSync } from "node:fs";
import { Ajv2020 } from "ajv/dist/2020.js";

/** @typedef {{reminder_id: string, template_version: number, html?: string}} Reminder */
/** @typedef {(key: string, html: string) => Promise<unknown>} Send */

// Shorter than the queue's visibility timeout, so that a dead worker's job is free when it returns.
const LEASE_MS = 4000;

/** @param {string} name */
export const setting = (name) => process.env[`QUEUELAB_${name}`] ?? "";

/** A message that no retry can mend. */
export class Permanent extends Error {}

const schemaFile = setting("ARM") === "inline" ? "reminder-inline" : "reminder";
const schema = readFileSync(new URL(`../fixtures/${schemaFile}.schema.json`, import.meta.url), "utf8");
const isValid = new Ajv2020({ allowUnionTypes: true }).compile(JSON.parse(schema));

/** @returns {Promise<(sql: string, ...values: unknown[]) => Promise<Record<string, any>[]>>} */
async function connect(url = setting("DB_URL")) {
  if (url.startsWith("sqlite:")) {
    const database = new (await import("libsql")).default(url.slice("sqlite:".length));
    database.exec("PRAGMA busy_timeout = 3000; PRAGMA synchronous = OFF");
    return async (sql, ...values) => /** @type {{}[]} */ (database.prepare(sql.replaceAll("$", "?")).all(values));
  }
  const pool = new (await import("pg")).Pool({ connectionString: url, max: 8 });
  pool.on("error", () => {}); // A lost idle connection is replaced on the next query.
  return async (sql, ...values) => (await pool.query(sql, values)).rows;
}

const query = await connect();
const createLedger = () =>
  query("CREATE TABLE IF NOT EXISTS ledger (job TEXT PRIMARY KEY, done INTEGER, lease_until BIGINT)");
await createLedger().catch(createLedger); // Two processes can race to create it.

/** @param {string} body */
function admit(body) {
  let message;
  try {
    message = JSON.parse(body);
  } catch {
    throw new Permanent("MALFORMED_JSON");
  }
  if (!isValid(message)) throw new Permanent("SCHEMA_FIELD");
  return /** @type {Reminder} */ (message);
}

/**
 * @param {string} key
 * @param {string} html
 */
async function post(key, html) {
  const reply = await fetch(setting("SINK_URL"), { method: "POST", headers: { "Idempotency-Key": key }, body: html });
  await reply.arrayBuffer();
  if (!reply.ok) throw new Error(`the provider answered ${reply.status}`);
}

/**
 * Resolves once the message may be acknowledged.
 * @param {string} body
 * @param {Send} send
 */
export async function handle(body, send = post) {
  const reminder = admit(body);
  const key = `${reminder.reminder_id}:${reminder.template_version}`;
  const claim = `INSERT INTO ledger VALUES ($1, 0, $2) ON CONFLICT (job) DO UPDATE SET lease_until = $2
    WHERE ledger.done = 0 AND ledger.lease_until < $3 RETURNING job`;
  if ((await query(claim, key, Date.now() + LEASE_MS, Date.now())).length === 0) {
    const [job] = await query("SELECT done FROM ledger WHERE job = $1", key);
    if (job.done) return;
    throw new Error("another worker holds the job");
  }
  try {
    const load = () => query("SELECT body FROM content WHERE ref = $1", reminder.reminder_id);
    const html = reminder.html ?? (await load())[0]?.body;
    if (html === undefined) throw new Error("the content is not there yet");
    await send(key, html);
  } catch (error) {
    await query("UPDATE ledger SET lease_until = 0 WHERE job = $1", key);
    throw error;
  }
  await query("UPDATE ledger SET done = 1 WHERE job = $1", key);
}
