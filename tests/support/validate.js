// Exits 1 if Ajv disagrees with a label in the output of `queuelab generate`:  validate.js SCHEMA
import { readFileSync } from "node:fs";
import { Ajv } from "ajv";
import { Ajv2020 } from "ajv/dist/2020.js";
import addFormats from "ajv-formats";

const schema = JSON.parse(readFileSync(process.argv[2], "utf8"));
const ajv = new (schema.$schema?.includes("draft-07") ? Ajv : Ajv2020)({ strict: false });
const isValid = addFormats(ajv).compile(schema);

for (const line of readFileSync(0, "utf8").trim().split("\n")) {
  const { kind, expect, body } = JSON.parse(line);
  if (expect === "MALFORMED_JSON") continue;
  if (isValid(JSON.parse(body)) !== (expect === null || expect === "PAYLOAD_TOO_LARGE")) {
    console.error(kind, isValid.errors, body.slice(0, 500));
    process.exitCode = 1;
  }
}
