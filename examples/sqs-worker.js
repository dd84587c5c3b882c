// A worker for SQS, PostgreSQL and SMTP:
//   queuelab verify scenarios/reminders.toml --queue sqs: --db postgres://… --worker 'node examples/sqs-worker.js'
import { SQS } from "@aws-sdk/client-sqs";
import nodemailer from "nodemailer";
import { Permanent, handle, setting } from "./reminders.js";

const sqs = new SQS({ endpoint: setting("QUEUE_URL") });
const mail = nodemailer.createTransport(`${setting("SMTP_URL")}?pool=true`);
const QueueUrl = setting("QUEUE");

/** @type {import("./reminders.js").Send} */
const send = (key, html) =>
  mail.sendMail({ from: "app@example.invalid", to: "user@example.invalid", subject: `Reminder ${key}`, html });

/** @param {import("@aws-sdk/client-sqs").Message} message */
async function settle({ Body = "", ReceiptHandle, Attributes }) {
  const receives = Attributes?.ApproximateReceiveCount;
  try {
    await handle(Body, send);
  } catch (error) {
    if (!(error instanceof Permanent)) {
      await sqs.changeMessageVisibility({ QueueUrl, ReceiptHandle, VisibilityTimeout: Number(receives) });
      return;
    }
    // queuelab reads these two attributes of a dead letter.
    const MessageAttributes = {
      code: { DataType: "String", StringValue: error.message },
      receive_count: { DataType: "Number", StringValue: receives },
    };
    await sqs.sendMessage({ QueueUrl: setting("DLQ"), MessageBody: Body, MessageAttributes });
  }
  await sqs.deleteMessage({ QueueUrl, ReceiptHandle });
}

for (;;) {
  const { Messages = [] } = await sqs.receiveMessage({
    QueueUrl,
    MaxNumberOfMessages: 10,
    WaitTimeSeconds: 1,
    MessageSystemAttributeNames: ["ApproximateReceiveCount"],
  });
  await Promise.all(Messages.map(settle));
}
