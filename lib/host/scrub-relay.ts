// Copies a server's output from stdin to stdout without the secrets that the first line lists.
// It is a process of its own, so that a talkative server cannot delay the runner's stamps.
import { createInterface } from "node:readline";
import { scrubWith } from "../plan/secrets.js";

let secrets: string[] | undefined;
process.stdout.on("error", () => {});
for await (const line of createInterface({ input: process.stdin })) {
  if (secrets) process.stdout.write(`${scrubWith(secrets, line)}\n`);
  else secrets = JSON.parse(line);
}
