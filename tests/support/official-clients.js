// Sends one job through a maker's own npm client:  official-clients.js SYSTEM URL NAME KEY JSON
const [system, url, name, key, json] = process.argv.slice(2);
const data = JSON.parse(json);

if (system === "inngest") {
  const { Inngest } = await import("inngest");
  await new Inngest({ id: "peer", baseUrl: url, isDev: false }).send({ name, id: key, data });
} else if (system === "triggerdev") {
  const { configure, tasks } = await import("@trigger.dev/sdk");
  configure({ baseURL: url });
  await tasks.trigger(name, data, { idempotencyKey: key });
} else {
  const { Queue } = await import("bullmq");
  const queue = new Queue(name, { connection: { url } });
  await queue.add("reminder", data, { jobId: key });
  await queue.close();
}
